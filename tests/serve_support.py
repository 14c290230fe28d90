"""A running `mcpd serve`, and raw HTTP clients of both eras."""

import http.client
import itertools
import json
import subprocess
import sys
from contextlib import suppress

import fork_server
import support
from support import MODERN_META, PATIENCE, M, request

_WITH_LIMITS = """
import importlib, json, sys
from mcpd.cli import main
for name, value in json.loads(sys.argv.pop(1)).items():
    module, constant = name.split(".")
    setattr(importlib.import_module(f"mcpd.serve.{module}"), constant, value)
main()
"""


class Answer:
    """An HTTP response, which is read message by message."""

    def __init__(self, connection):
        self.connection = connection
        self._response = None

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    def __iter__(self):
        if self.response.getheader("Content-Type") == "application/json":
            yield json.loads(self.response.read())
        for line in self.response:
            if line.startswith(b"data: "):
                yield json.loads(line[6:])

    def next(self):
        return next(iter(self))

    def last(self):
        return list(self)[-1]

    def close(self):
        with suppress(OSError):
            if self._response:
                self._response.close()
            self.connection.close()


class Serve:
    def __init__(self, mcpd, *words, limits=None):
        """`limits` replaces constants of the package, such as `gateway.SESSION_TIMEOUT`."""
        self.token = mcpd("serve", "--print-token").stdout.strip()
        self.errors = mcpd.folder / "serve.err"
        command = [support.MCPD, "serve"]
        if limits:
            command = [sys.executable, "-c", _WITH_LIMITS, json.dumps(limits), "serve"]
        with self.errors.open("wb") as errors:
            self.process = fork_server.start(
                [*command, "--port", "0", *words],
                env=mcpd.env,
                cwd=mcpd.folder,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        self.url = self.process.stdout.readline().decode().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.errors.read_text()
        self.port = int(self.url.rpartition(":")[2])
        self._answers = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        with self.process:
            for answer in self._answers:
                answer.close()
        assert self.process.returncode == 0
        assert "Traceback" not in self.errors.read_text(), self.errors.read_text()

    def http(self, body=None, headers=None, *, name="p", method="POST"):
        """Sends a request. A header whose value is None is left out."""
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        } | (headers or {})
        headers = {key: value for key, value in headers.items() if value is not None}
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, f"/mcp/{name}", body, headers)
        self._answers.append(Answer(connection))
        return self._answers[-1]


def hello(version="2025-11-25", **capabilities):
    info = {"name": "test", "version": "1"}
    params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}
    return request(0, "initialize", params)


class Legacy:
    def __init__(self, serve, name="p", version="2025-11-25", **capabilities):
        self.serve, self.name = serve, name
        self._ids = itertools.count(1)
        answer = serve.http(hello(version, **capabilities), name=name)
        assert "result" in answer.last()
        self.headers = {"Mcp-Session-Id": answer.response.getheader("Mcp-Session-Id")}
        assert self.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202

    def post(self, message):
        return self.serve.http(message, self.headers, name=self.name)

    def ask(self, method, params=None):
        return self.post(request(next(self._ids), method, params))

    def call(self, tool, meta=None, **arguments):
        params = {"name": tool, "arguments": arguments}
        return self.ask("tools/call", params | ({"_meta": meta} if meta else {}))

    def get(self):
        answer = self.serve.http(None, self.headers, name=self.name, method="GET")
        assert answer.status == 200
        return answer


class Modern:
    """All of its requests have the id "same"."""

    def __init__(self, serve, name="p", caller="test"):
        self.serve, self.name = serve, name
        self.meta = MODERN_META | {M + "clientInfo": {"name": caller, "version": "1"}}

    def ask(self, method, params=None, meta=None, headers=None):
        params = (params or {}) | {"_meta": self.meta | (meta or {})}
        standard = {
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": method,
            "Mcp-Name": params.get("name"),
        }
        message = request("same", method, params)
        return self.serve.http(message, standard | (headers or {}), name=self.name)

    def call(self, tool, meta=None, **arguments):
        return self.ask("tools/call", {"name": tool, "arguments": arguments}, meta)
