import pytest

from tests.views.rig import Rig


@pytest.fixture
def rig(databases):
    made = Rig(databases.store())
    with made.store:
        yield made
