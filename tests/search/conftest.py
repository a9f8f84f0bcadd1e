import pytest

from tests.search.cases import SOURCE, cases_project
from tests.support.embeddings import embeddings_endpoint
from tests.support.projects import live


@pytest.fixture
def endpoint():
    with embeddings_endpoint() as server:
        yield server


@pytest.fixture
async def cases(databases, tmp_path, endpoint):
    async with live(databases, cases_project(tmp_path, endpoint), SOURCE, in_place=True) as project:
        yield project
