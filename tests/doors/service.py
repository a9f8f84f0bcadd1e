"""The real `onemoment serve`, on a small bank."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2

from onemoment.access.keys import create_key
from onemoment.project.load import load_project
from tests.support.postgres import connect, run, value
from tests.support.waiting import until

FOLDER = Path(__file__).parent / "bank"
COMMAND = [sys.executable, "-m", "onemoment"]
LARGE_ID = 9007199254740993
CARD = "6f1c2a9e-0000-4000-8000-000000000001"
_SOURCE = f"""
    CREATE TABLE accounts (id bigint PRIMARY KEY, customer_id bigint NOT NULL, card uuid DEFAULT '{CARD}',
                           status text DEFAULT 'open', credit_limit numeric DEFAULT 5000.10);
    CREATE TABLE customer_flags (id bigserial PRIMARY KEY, customer_id bigint NOT NULL, kind text NOT NULL);
    INSERT INTO accounts (id, customer_id) SELECT n, n FROM generate_series(1, 300) n;
    INSERT INTO accounts (id, customer_id) VALUES ({LARGE_ID}, {LARGE_ID});
"""


class Bank:
    """A source and a store. Each account has a customer of the same id."""

    def __init__(self, databases):
        self.server = databases.server
        self.source_url = databases.empty()
        self.store_url = databases.store()
        self.env = {"BANK_URL": self.source_url, "ONEMOMENT_STORE_URL": self.store_url}
        self._numbers = itertools.count(100)
        run(self.source_url, _SOURCE)

    def unused_account(self):
        return next(self._numbers)

    def flag(self, account):
        run(
            self.source_url, "INSERT INTO customer_flags (customer_id, kind) VALUES (%s, 'stolen')", [account]
        )

    def clear_flags(self, account):
        run(self.source_url, "DELETE FROM customer_flags WHERE customer_id = %s", [account])

    def commits(self, account):
        query = "SELECT count(*) FROM onemoment.ledger WHERE outcome = 'committed' AND %s = ANY(subjects)"
        return value(self.store_url, query, [f"customer:{account}"])

    def key(self, role="agent", name=None, **grant):
        os.environ["BANK_URL"] = self.source_url
        try:
            project = load_project(FOLDER)
        finally:
            del os.environ["BANK_URL"]
        with connect(self.store_url) as store:
            return create_key(store, project, name or f"{role}-{next(self._numbers)}", role, **grant)

    @contextlib.contextmanager
    def holding_reads(self):
        """Every read of credit_limit waits in the store until this block ends."""
        with connect(self.store_url) as store, store.transaction():
            store.execute("LOCK TABLE state.limits")
            yield

    def held_reads(self):
        query = "SELECT count(*) FROM pg_locks WHERE relation = 'state.limits'::regclass AND NOT granted"
        return value(self.store_url, query)


class Service:
    def __init__(self, bank, *options, port=0, **env):
        self.bank = bank
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*COMMAND, "serve", FOLDER, "--port", str(port), *options],
            env=os.environ | bank.env | env,
            stdout=self._log,
            stderr=self._log,
        )
        self.port = int(self.logged("starting")["url"].rsplit(":", 1)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        try:
            self.stop()
        finally:
            self.process.kill()
            self._log.close()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def log(self):
        return Path(self._log.name).read_text()

    def events(self):
        return [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]

    def logged(self, message):
        def found():
            ended = self.process.poll() is not None
            event = next((event for event in self.events() if event["message"] == message), None)
            assert event or not ended, self.log()
            return event

        return until(found, f'"{message}" in the log')

    def ready(self):
        self.logged("serving")
        try:
            until(lambda: self.http.get("/readyz").status_code == 200, "/readyz")
        except AssertionError as error:
            error.add_note(self.log()[-2_000:])
            raise
        return self

    def post_read(self, account, headers=None, **body):
        body = {"params": {"account_id": account}, **body}
        return self.http.post("/v1/contexts/credit_limit", json=body, headers=headers)

    def receipt(self, account, headers=None):
        response = self.post_read(account, headers, freshness="now")
        assert response.status_code == 200, response.text
        return response.json()["receipt"]

    def post_act(self, receipt, new_limit="6000", headers=None, path="raise_limit", **body):
        body = {"receipt": receipt, "params": {"new_limit": new_limit}, **body}
        return self.http.post(f"/v1/actions/{path}", json=body, headers=headers)

    def send_raw(self, path, body, length=None, headers=""):
        """Send a POST and return its socket, with the reply unread."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        headers += f"Host: localhost\r\nContent-Length: {length or len(body)}\r\n"
        head = f"POST {path} HTTP/1.1\r\n{headers}\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def send_read(self, account, headers=""):
        return self.send_raw(
            "/v1/contexts/credit_limit", {"params": {"account_id": account}}, headers=headers
        )


def status_of(connection):
    with connection, connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def problem(response):
    """The status and code of an error, once its shape is checked."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert set(body) == {"type", "title", "status", "code", "detail", "hint"}
    assert body["status"] == response.status_code
    assert body["detail"] and body["hint"]
    return response.status_code, body["code"]
