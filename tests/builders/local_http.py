"""An HTTP server on loopback, on which the stand-ins for upstream, Wikimedia and the Hub are built."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    fields: dict
    headers: dict
    body: bytes


@dataclass
class Reply:
    """A body that is not bytes is sent as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@contextmanager
def serving(answer):
    """Serves `answer(request) -> Reply`, and gives the server's address."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            form = body.decode() if "urlencoded" in self.headers.get("Content-Type", "") else url.query
            reply = answer(
                Request(self.command, unquote(url.path), dict(parse_qsl(form)), self.headers, body)
            )
            raw = isinstance(reply.body, bytes)
            data = reply.body if raw else json.dumps(reply.body).encode()
            headers = {"Content-Type": "application/octet-stream" if raw else "application/json"}
            with suppress(ConnectionError):  # a client may have given up
                self.send_response(reply.status)
                for name, value in (headers | {"Content-Length": len(data)} | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_POST = do_PUT = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
