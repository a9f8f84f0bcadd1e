"""A project that searches case records."""

from tests.support.projects import write_project

SOURCE = """
CREATE TABLE cases (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'open', body text);
CREATE TABLE notes (id bigint PRIMARY KEY);
INSERT INTO cases (id, body) VALUES
    (1, 'card stolen abroad'), (2, 'card lost at home'), (3, 'refund never arrived'), (4, 'limit too low');
"""
SETTINGS = """
[sources.bank]
url = "${UNSET_SOURCE_URL}"
tables = ["cases", "notes"]

[search.cases]
table = "bank.cases"
text = "body"

[state.marks]
sql = "marks.sql"
subject = { mark = "id" }

[contexts.similar]
params = { question = "text" }
sql = "similar.sql"

[contexts.blended]
params = { question = "text" }
sql = "blended.sql"

[contexts.notes]
sql = "notes.sql"

[actions.mark]
context = "similar"
params = { id = "bigint" }
subjects = { mark = "id" }
depends_on = { hits = "all" }
sql = "mark.sql"
"""
OPEN_CASES = "SELECT id, body FROM bank.cases WHERE status = 'open';"
FILES = {
    "marks.sql": "CREATE TABLE state.marks (id bigint PRIMARY KEY);",
    "similar.sql": f"-- section: hits search cases for :question top 3\n{OPEN_CASES}",
    "blended.sql": f"-- section: hits search cases for :question top 3 hybrid\n{OPEN_CASES}",
    "notes.sql": "-- section: notes\nSELECT id FROM bank.notes ORDER BY id;",
    "mark.sql": "-- write: mark\nINSERT INTO state.marks (id) VALUES (:id);",
}


def cases_project(folder, endpoint=None, model="small", settings=SETTINGS, **files):
    if endpoint:
        settings += f'[embeddings]\nurl = "{endpoint.url}"\nmodel = "{model}"\napi_key = "test-key"\n'
    return write_project(folder, FILES | {"onemoment.toml": settings} | files)


async def ask(project, question, context="similar", embedded=True):
    return await project.read(context, {"question": question}, now=True, embedded=embedded)


def ids(context):
    return [int(hit["id"]) for hit in context["sections"]["hits"]]


def stamp(context):
    return context["stamp"]["search"]["cases"]
