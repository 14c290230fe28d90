"""Servers on the official SDKs and FastMCP, reached over HTTP by clients of both eras."""

import http.client
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from support import (
    MODERN_META,
    SERVERS,
    cancellation,
    everything,
    outside,
    request,
    text_of,
    tool_call,
    wait_for,
)
from web_support import BROWSER, Handler, Listener, Proxy, listening

pytestmark = pytest.mark.slow

WEB_SERVER = str(SERVERS / "web_server.py")
ANSWER = {"action": "accept", "content": {"name": "Ada"}}


class Legacy:
    meta = {}

    def __init__(self, mcpd, name):
        self.wire = mcpd.wire(name)
        self.wire.initialize(elicitation={})

    def call(self, tool, **arguments):
        self.wire.send(tool_call("call", tool, self.meta, **arguments))
        return self.wire.reply("call")

    def call_and_answer(self, tool):
        self.wire.send(tool_call("asks", tool))
        question = self.wire.expect("elicitation/create")
        self.wire.send({"jsonrpc": "2.0", "id": question["id"], "result": ANSWER})
        return self.wire.reply("asks")

    def subscribe(self, uri):
        assert "result" in self.wire.ask("resources/subscribe", {"uri": uri})

    def start(self, tool, **arguments):
        """Returns when the call has reported progress."""
        self.wire.send(tool_call("long", tool, self.meta | {"progressToken": "t"}, **arguments))
        assert self.wire.expect("notifications/progress")["params"]["progressToken"] == "t"


class Modern(Legacy):
    meta = MODERN_META

    def __init__(self, mcpd, name):
        self.wire = mcpd.wire(name)

    def call_and_answer(self, tool):
        asked = self.call(tool)["result"]
        params = {"name": tool, "arguments": {}, "_meta": self.meta}
        params["inputResponses"] = dict.fromkeys(asked["inputRequests"], ANSWER)
        return self.wire.ask("tools/call", params | {"requestState": asked["requestState"]})

    def subscribe(self, uri):
        params = {"notifications": {"resourceSubscriptions": [uri]}, "_meta": self.meta}
        self.wire.send(request("listen", "subscriptions/listen", params))
        self.wire.expect("notifications/subscriptions/acknowledged")


def check_calls_questions_progress_and_cancellation(mcpd, name):
    for era in (Legacy, Modern):
        client = era(mcpd, name)
        assert text_of(client.call("route", region=" Zürich ")) == "to  Zürich "
        assert text_of(client.call_and_answer("greet")) == "hello Ada"
        naps = int(text_of(client.call("count_naps")))
        client.start("nap")
        client.wire.send(cancellation("long"))
        wait_for(lambda: text_of(client.call("count_naps")) == str(naps + 1))  # noqa: B023
    first, second = Legacy(mcpd, name).wire, Legacy(mcpd, name).wire
    questions = {}
    for wire in (first, second):
        wire.send(tool_call("asks", "greet"))
        questions[wire] = wire.expect("elicitation/create")["id"]
    for wire, person in ((second, "Bo"), (first, "Al")):
        answer = {"action": "accept", "content": {"name": person}}
        wire.send({"jsonrpc": "2.0", "id": questions[wire], "result": answer})
        assert text_of(wire.reply("asks")) == f"hello {person}"
    status = mcpd.status(name)
    assert (status["state"], status["restarts"], status["pid"]) == ("ready", 0, None)


def check_subscriptions(mcpd, name):
    for era in (Legacy, Modern):
        client = era(mcpd, name)
        client.subscribe("note://a")
        client.call("touch")
        update = client.wire.expect("notifications/resources/updated")
        assert update["params"]["uri"] == "note://a"


@pytest.fixture
def certificates(tmp_path):
    """A private authority, and what it has issued for loopback."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for words in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(f"{make} {words}".split(), cwd=tmp_path, check=True, capture_output=True)
    return [str(tmp_path / name) for name in ("ca.pem", "cert.pem", "key.pem")]


def test_the_python_sdk_1_over_tls_and_through_a_proxy(mcpd, certificates):
    authority, *identity = certificates
    python = outside("sdk-1.30/bin/python")
    with listening(python, WEB_SERVER, *identity) as port, Listener(Proxy) as proxy:
        url = f"https://127.0.0.1:{port}/mcp"
        refusal = mcpd("new", "s", "--url", url, status=3).stderr
        assert "certificate is not trusted" in refusal and "SSL_CERT_FILE" in refusal

        variables = {"NODE_EXTRA_CA_CERTS": authority, "https_proxy": proxy.origin}
        mcpd("new", "direct", "--url", url, env=variables | {"NO_PROXY": "127.0.0.1"})
        assert proxy.requests == []

        (mcpd.folder / "ca.pem").symlink_to(authority)
        mcpd("new", "s", "--url", url, env={"SSL_CERT_FILE": "ca.pem", "HTTPS_PROXY": proxy.origin})
        assert {asked[:2] for asked in proxy.requests} == {("CONNECT", f"127.0.0.1:{port}")}
        check_calls_questions_progress_and_cancellation(mcpd, "s")
        check_subscriptions(mcpd, "s")


def test_the_python_sdk_2_in_both_eras(mcpd):
    with listening(sys.executable, WEB_SERVER) as port:
        for name, protocol in (("old", "auto"), ("new", "2026-07-28")):
            url = f"http://127.0.0.1:{port}/mcp"
            mcpd("new", name, "--url", url, "--set", f"protocol={protocol}")
            check_calls_questions_progress_and_cancellation(mcpd, name)
        check_subscriptions(mcpd, "new")


def test_fastmcp_behind_its_own_authorization_server(mcpd):
    with listening(outside("fastmcp/bin/python"), WEB_SERVER, "oauth") as port:
        # Its tool asks by `ctx.elicit()`, which works only in the legacy era.
        options = ("--url", f"http://127.0.0.1:{port}/mcp", "--set", "protocol=2025-11-25")
        assert "mcpd login s" in mcpd("new", "s", *options).stderr
        mcpd("login", "s", env={"BROWSER": BROWSER})
        check_calls_questions_progress_and_cancellation(mcpd, "s")
        check_subscriptions(mcpd, "s")

        # This server wants the client's id in the body even beside Basic authentication.
        mcpd("set", "s", "oauth.auth_method=client_secret_basic")
        mcpd("login", "s", env={"BROWSER": BROWSER})
        assert "client_secret_basic" in (mcpd.home / "state" / "logins" / "s.json").read_text()
        assert mcpd("call", "s", "route", "region=x").stdout == "to x\n"


class Forgetful(Handler):
    """Stands before a real server, and ends the session there just before each `tools/call`."""

    def serve(self, path):
        def forward(method, body):
            connection = http.client.HTTPConnection("127.0.0.1", self.server.real_port)
            connection.request(method, self.path, body, headers)
            return connection.getresponse()

        headers = {name: self.headers[name] for name in self.headers if name.lower() != "host"}
        if b"tools/call" in self.body and self.body not in self.server.calls:
            self.server.calls.add(self.body)
            headers, whole = headers | {"Content-Length": "0"}, headers
            assert forward("DELETE", None).status == 200
            headers = whole
        response = forward(self.command, self.body)
        self.send_response(response.status)
        for name in ("Content-Type", "Mcp-Session-Id"):
            if response.headers[name]:
                self.send_header(name, response.headers[name])
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(http.client.IncompleteRead):  # The real server is killed at the end.
            while chunk := response.read1():
                self.wfile.write(chunk)


@pytest.mark.parametrize("sdk", ["python-1", "python-2", "typescript"])
def test_each_sdks_refusal_of_a_session_is_understood(mcpd, sdk):
    command, call = [sys.executable, WEB_SERVER], ("route", "region=x")
    if sdk == "python-1":
        command[0] = outside("sdk-1.30/bin/python")
    elif sdk == "typescript":
        preload = ("node", "--require", str(SERVERS / "on_loopback.cjs"))
        command, call = [*preload, *everything(), "streamableHttp"], ("echo", "message=x")
    with listening(*command) as port, Listener(Forgetful) as front:
        front.real_port, front.calls = port, set()
        mcpd("new", "s", "--url", f"{front.origin}/mcp")
        for _ in range(3):
            assert mcpd("call", "s", *call).stdout.endswith(" x\n")
        assert mcpd("logs", "s").stdout.count("a new one has begun") == 3
        assert mcpd.status("s")["restarts"] == 0


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_server_everything(mcpd, transport, path):
    preload = ("node", "--require", str(SERVERS / "on_loopback.cjs"))
    with listening(*preload, *everything(), transport, env={"PATH": os.environ["PATH"]}) as port:
        for era in (Legacy, Modern):
            mcpd("new", "s", "--replace", "--url", f"http://127.0.0.1:{port}/{path}")
            client = era(mcpd, "s")
            assert text_of(client.call("echo", message="é\n")) == "Echo: é\n"
            assert "Ada" in str(client.call_and_answer("trigger-elicitation-request"))
            client.subscribe(uri := "demo://resource/dynamic/text/1")
            client.call("toggle-subscriber-updates")
            assert client.wire.expect("notifications/resources/updated")["params"]["uri"] == uri
            client.start("trigger-long-running-operation", duration=60, steps=600)
            client.wire.send(cancellation("long"))
            wait_for(lambda: "notifications/cancelled" in mcpd("capture", "s").stdout)
            assert text_of(client.call("echo", message="still")) == "Echo: still"
            mcpd("kill", "s")
