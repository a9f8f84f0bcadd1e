"""The listening socket, and who answers on it until the service has started."""

import contextlib
import json
import resource
import socket
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from onemoment.errors import OnemomentError

BACKLOG = 4_096
_OPEN_FILES = 10_240  # The most that macOS grants.
_DRAINED_BYTES_MAX = 1024 * 1024
_STARTING = {
    "type": "urn:onemoment:error:not_ready",
    "title": "Service Unavailable",
    "status": 503,
    "code": "not_ready",
    "detail": "The service is starting.",
    "hint": "Ask again after Retry-After.",
}


def allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files, or 256, is less than the requests that we admit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def listen(host: str, port: int) -> socket.socket:
    allow_many_connections()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise OnemomentError(
            "cannot_listen",
            f"Cannot listen on {host}, port {port}: {error.strerror}.",
            "Choose another --port or --host.",
        ) from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Starting(BaseHTTPRequestHandler):
    timeout = 5

    def _answer(self) -> None:
        # Closing with a body unread would reset the connection, and lose the reply.
        length = self.headers.get("Content-Length", "")
        self.rfile.read(min(int(length), _DRAINED_BYTES_MAX) if length.isdecimal() else 0)
        alive = self.path == "/healthz"
        body = json.dumps({"status": "alive"} if alive else _STARTING).encode()
        self.send_response_only(200 if alive else 503)
        self.send_header("Content-Type", "application/json" if alive else "application/problem+json")
        self.send_header("Content-Length", str(len(body)))
        if not alive:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = _answer

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _StandIn(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # A caller hung up.


@contextlib.contextmanager
def answering_not_ready(listener: socket.socket) -> Iterator[Callable[[], None]]:
    """Answer "alive, not ready" from a thread, however long the start blocks this one.

    Yields a function that stops it. Connections made after that wait for the real server.
    """
    stand_in = _StandIn(("", 0), _Starting, bind_and_activate=False)
    stand_in.socket.close()
    stand_in.socket = listener
    threading.Thread(target=stand_in.serve_forever, args=(0.02,), name="starting", daemon=True).start()
    try:
        yield stand_in.shutdown
    finally:
        stand_in.shutdown()
