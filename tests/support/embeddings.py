"""An OpenAI-compatible embeddings endpoint on loopback, whose vectors count a text's words."""

import contextlib
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DIMENSIONS = {"small": 64, "large": 96}


class Endpoint(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen = []  # (model, text)
        self.keys = set()
        self.status = 200
        self.rejected = set()
        self.answers = {}  # Text -> vector, in place of its word counts.
        self._hold = None

    def times_embedded(self, text):
        return sum(seen == text for _, seen in self.seen)

    @contextlib.contextmanager
    def holding(self, applies):
        """Delays requests in which `applies(model, text)`. Yields an event that is set when one waits."""
        reached, released = threading.Event(), threading.Event()
        self._hold = (applies, reached, released)
        try:
            yield reached
        finally:
            self._hold = None
            released.set()

    def answer(self, model, texts):
        if (hold := self._hold) and any(hold[0](model, text) for text in texts):
            hold[1].set()
            hold[2].wait(120)
        if self.status != 200 or self.rejected & set(texts) or "" in texts:
            return (400 if self.status == 200 else self.status), {"error": {"message": "no"}}
        self.seen += [(model, text) for text in texts]
        data = [{"index": n, "embedding": self._vector(model, text)} for n, text in enumerate(texts)]
        return 200, {"data": data[::-1]}

    def _vector(self, model, text):
        vector = [0] * DIMENSIONS[model]
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % len(vector)] += 1
        return self.answers.get(text, vector)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.add(self.headers["Authorization"])
        status, reply = self.server.answer(asked["model"], asked["input"])
        body = json.dumps(reply).encode()
        self.send_response(status if self.path == "/v1/embeddings" else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def embeddings_endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
