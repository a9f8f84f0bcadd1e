"""A real streaming standby, and a real PgBouncer."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from onemoment.embedded.server import EmbeddedPostgres, free_port, server_user
from tests.support.waiting import until


@contextlib.contextmanager
def _folder_for_a_server():
    with tempfile.TemporaryDirectory(prefix="onemoment-test-") as name:
        if "user" in (user := server_user()):
            os.chown(name, user["user"], user["group"])
        yield Path(name)


@contextlib.contextmanager
def standby_of(primary):
    with _folder_for_a_server() as folder:
        copy = [primary.bin / "pg_basebackup", "-d", primary.url(), "-D", folder / "data"]
        subprocess.run(
            [*copy, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"], check=True, **server_user()
        )
        shutil.copy(primary.folder / "password", folder)
        with EmbeddedPostgres(folder, primary.settings) as standby:
            yield standby


@contextlib.contextmanager
def pgbouncer(url, pool_size):
    """Gives a URL that reaches the same database in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed: apt-get install pgbouncer")
    target, port = psycopg.conninfo.conninfo_to_dict(url), free_port()
    with _folder_for_a_server() as folder:
        (folder / "users").write_text(f'"{target["user"]}" "{target["password"]}"\n')
        (folder / "pgbouncer.ini").write_text(f"""
[databases]
{target["dbname"]} = host={target["host"]} port={target["port"]}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder / "users"}
pool_mode = transaction
default_pool_size = {pool_size}
max_client_conn = 200
server_round_robin = 1
""")
        pooled = url.replace(f":{target['port']}/", f":{port}/")

        def answers():
            assert process.poll() is None, "PgBouncer did not start."
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(pooled):
                return True

        with subprocess.Popen([program, "--quiet", folder / "pgbouncer.ini"], **server_user()) as process:
            try:
                until(answers, "PgBouncer to answer")
                yield pooled
            finally:
                process.kill()
