import os
import subprocess
import sys

import pytest

from tests.support.postgres import run, value


@pytest.fixture
def command():
    """Starts `onemoment race` with only the variables given."""

    def start(*arguments, **env):
        inherited = {name: text for name, text in os.environ.items() if not name.endswith("_URL")}
        line = [sys.executable, "-m", "onemoment", "race", *map(str, arguments)]
        return subprocess.Popen(
            line, env=inherited | env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    return start


@pytest.fixture
def marked(databases):
    def make(sql="", url=None):
        url = url or databases.empty()
        run(
            url,
            f"{sql}; COMMENT ON DATABASE {value(url, 'SELECT current_database()')} IS 'onemoment scratch'",
        )
        return url

    return make
