"""A real MySQL server: a container where Docker runs, otherwise conda-forge's build."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from onemoment.embedded.binaries import conda_prefix
from onemoment.embedded.server import free_port, server_user
from tests.support.kafka import docker_runs, stopped_with_us
from tests.support.waiting import until

SETTINGS = [
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=64M",
    "--innodb-redo-log-capacity=16M",
    "--innodb-flush-log-at-trx-commit=0",  # Tests kill processes, never the machine.
    "--innodb-doublewrite=OFF",
    "--sync-binlog=0",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
]


def connect(url):
    import pymysql

    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user=parts.username,
        password=parts.password or "",
        database=parts.path[1:] or None,
        autocommit=True,
        client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
    )


def run(url, statements, params=None):
    """Run SQL on a new connection and return the last statement's rows."""
    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(statements, params)
        while cursor.nextset():
            pass
        return list(cursor.fetchall())


def new_database(server_url):
    name = f"test_{uuid.uuid4().hex[:12]}"
    run(server_url, f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@contextlib.contextmanager
def mysql_server():
    """Yields the server's URL, without a database."""
    pytest.importorskip("pymysql")
    with _container() if docker_runs() else _local() as url:
        until(lambda: _answers(url), "MySQL to start", timeout_s=180)
        yield url


def _answers(url):
    import pymysql

    with contextlib.suppress(pymysql.OperationalError):
        return run(url, "SELECT 1")


@contextlib.contextmanager
def _container():
    from testcontainers.core.container import DockerContainer

    container = DockerContainer("mysql:9").with_env("MYSQL_ALLOW_EMPTY_PASSWORD", "yes")
    with container.with_command(" ".join(SETTINGS)).with_exposed_ports(3306):
        yield f"mysql://root@{container.get_container_host_ip()}:{container.get_exposed_port(3306)}"


@contextlib.contextmanager
def _local():
    mysqld = conda_prefix("mysql", ["mysql-server"]) / "bin" / "mysqld"
    folder = Path(tempfile.mkdtemp(prefix="onemoment-mysql-"))
    user = server_user()
    try:
        if "user" in user:
            os.chown(folder, user["user"], user["group"])
        command = [mysqld, "--no-defaults", f"--datadir={folder}/data", *SETTINGS]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True, **user)
        port = free_port()
        listen = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", "--mysqlx=OFF"]
        with stopped_with_us([*command, *listen], folder / "mysql.log", **user):
            yield f"mysql://root@127.0.0.1:{port}"
    finally:
        shutil.rmtree(folder, ignore_errors=True)
