"""Views on a plain table, with no service running, so that a test decides when each is refreshed."""

from pathlib import Path

from onemoment.project.model import Embeddings, Project, Statement, View
from onemoment.project.problems import Place, Problems
from onemoment.project.sql_text import fill
from onemoment.store.schema import install_functions
from onemoment.views.install import install_views
from tests.support.postgres import connect

PAYMENTS = """
CREATE TABLE payments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, account int, category text, amount numeric, units int,
    took interval, day date, at timestamptz DEFAULT now())
"""
SPEND = "SELECT account, count(*) AS n, sum(amount) AS total, max(amount) FROM payments GROUP BY account"
RECENT = SPEND.replace("GROUP", "WHERE at > :clock - interval '30 days' GROUP")


def project_of(views, refresh="1 seconds"):
    declared = {
        n: View(n, Statement(name=n, sql=sql, place=Place(f"{n}.sql")), refresh) for n, sql in views.items()
    }
    return Project(Path(), {}, {}, (), declared, {}, Embeddings(), {}, {})


class Rig:
    def __init__(self, url, tables=PAYMENTS):
        self.url = url
        self.store = connect(url)
        self.views = {}
        install_functions(self.store)
        self.store.execute(tables)

    def try_install(self, refresh="1 seconds", **views):
        problems = Problems()
        with self.store.transaction():
            install_views(self.store, project_of(views, refresh), problems, lambda sql: sql)
        self.views = views
        return problems

    def install(self, refresh="1 seconds", **views):
        self.try_install(refresh, **views).raise_errors()
        for name in views:
            self.refresh(name)

    def rows(self, statement, params=None):
        cursor = self.store.execute(statement, params)
        return cursor.fetchall() if cursor.description else None

    def refresh(self, name):
        return self.rows("SELECT onemoment.refresh_view(%s)", [name])[0][0]

    def is_stored(self, name):
        return self.rows("SELECT onemoment.watch_holds(watch) FROM onemoment.views WHERE name = %s", [name])[
            0
        ][0]

    def unfolded(self, name):
        return self.rows(f"SELECT count(*) FROM onemoment_views.{name}__changes")[0][0]

    def both(self, name, clock="now()", where="true", reader=None):
        """The view's rows and its plain query's, as text, from one snapshot."""
        sql = self.views[name]
        listing = "ARRAY(SELECT r::text FROM {} r WHERE " + where + " ORDER BY 1)"
        view = f"views.{name}({clock})" if ":clock" in sql else f"views.{name}"
        plain = f"({fill(sql, lambda _: f'({clock})')})"
        query = f"SELECT {listing.format(view)}, {listing.format(plain)}"
        return (reader or self.store).execute(query).fetchone()

    def assert_exact(self, name, *, stored=True, **options):
        view, plain = self.both(name, **options)
        assert view == plain, name
        assert self.is_stored(name) == stored
