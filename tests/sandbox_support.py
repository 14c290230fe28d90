"""What the tests of the sandbox share: the skip, and web sites of their own on loopback."""

import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcpd.daemon.sandbox import bubblewrap


@cache
def _fault():
    try:
        bubblewrap.probe()
    except bubblewrap.Unavailable as error:
        return error.cause
    return None


def need_bubblewrap():
    if _fault():
        pytest.skip(_fault())


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(b"<title>decoy site</title><h1>hello from outside</h1>")

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def do_CONNECT(self):
        self.answer(b"")

    def answer(self, body):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *words):
        pass


@contextmanager
def site():
    """A site with its `address`, and the `requests` that it has had."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as server:
        server.requests = []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
