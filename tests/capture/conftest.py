import pytest

from tests.capture.rig import Rig


@pytest.fixture
def rig(databases):
    with Rig(databases.empty(), databases.store()) as made:
        yield made
