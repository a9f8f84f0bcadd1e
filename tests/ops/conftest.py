import pytest
import pytest_asyncio

from tests.ops.support import an_analyst, open_desk


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def desk(module_databases):
    async with open_desk(module_databases) as opened:
        yield opened


@pytest.fixture(scope="module")
def analyst(desk):
    with an_analyst(desk.store_url) as url:
        yield url
