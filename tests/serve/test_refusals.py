"""What `serve` turns down, and how it says so."""

import json
import socket
import stat
import sys

from serve_support import Legacy, Modern, Serve, hello
from support import SERVERS, M, reason_of, request, text_of, tool_call


def test_only_a_local_caller_with_the_token_gets_in(mcpd):
    mcpd.puppet()
    mcpd.puppet("other")
    with Serve(mcpd, "p") as serve:
        cases = [
            ({}, 200),
            ({"Authorization": f"bearer {serve.token}"}, 200),
            ({"Authorization": None}, 401),
            ({"Authorization": "Bearer "}, 401),
            ({"Authorization": f"Bearer {serve.token[:-1]}"}, 401),
            ({"Authorization": "Bearer wrongé"}, 401),
            ({"Authorization": f"Basic {serve.token}"}, 401),
            ({"Origin": "http://localhost:3000"}, 200),
            ({"Origin": "https://example.com"}, 403),
            ({"Origin": "http://localhost.example.com"}, 403),
            ({"Origin": "http://localhost@example.com"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "LOCALHOST:9"}, 200),
            ({"Host": "[::1]"}, 200),
            ({"Host": "host.docker.internal:6273"}, 200),
            ({"Host": "example.com"}, 421),
            ({"Host": "127.0.0.1.example.com"}, 421),
            ({"Content-Type": "application/json; charset=utf-8", "Accept": "*/*"}, 200),
            ({"Content-Type": "text/plain"}, 415),
            ({"Accept": "text/html"}, 406),
        ]
        assert [(headers, serve.http(hello(), headers).status) for headers, _ in cases] == cases

        session = Legacy(serve)
        for method in ("GET", "DELETE"):
            refused = serve.http(None, session.headers | {"Authorization": None}, method=method)
            assert refused.status == 401
            assert refused.response.getheader("WWW-Authenticate") == "Bearer"
            assert "mcpd serve --print-token" in refused.last()["error"]["message"]
        assert serve.http(hello(), name="other").status == 404
        assert text_of(session.call("echo", message="still here").last()) == "still here"

        with socket.create_connection(("127.0.0.1", serve.port)) as raw:
            raw.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {serve.token}\r\n\r\n".encode())
            assert b" 400 " in raw.recv(100)
    (said,) = serve.errors.read_text().splitlines()
    assert f"every HTTP client counts as being in {mcpd.folder}," in said


def test_an_allowed_name_gets_in_and_a_page_that_passes_may_read(mcpd):
    mcpd.puppet()
    with Serve(mcpd, "--allow-host", "Gateway:6273", "--allow-host", "fd00::7") as serve:
        for host, status in (("gateway:6273", 200), ("[fd00::7]", 200), ("gateway.x", 421)):
            answer = serve.http(hello(), {"Host": host})
            assert answer.status == status
        assert "--allow-host" in answer.last()["error"]["message"]
        assert serve.http(hello(), {"Host": "gateway", "Authorization": None}).status == 401

        def allowed(answer, what="Allow-Origin"):
            return answer.status, answer.response.getheader(f"Access-Control-{what}")

        wanted = "authorization, mcp-param-region"
        asks = {"Authorization": None, "Access-Control-Request-Headers": wanted}
        for origin in ("http://localhost:3000", "https://gateway"):
            preflight = serve.http(None, asks | {"Origin": origin}, method="OPTIONS")
            assert allowed(preflight) == (204, origin)
            assert allowed(preflight, "Allow-Headers") == (204, wanted)
        foreign = serve.http(None, asks | {"Origin": "https://example.com"}, method="OPTIONS")
        assert allowed(foreign) == (403, None)
        assert allowed(serve.http(hello())) == (200, None)

        page = Legacy(serve)
        page.headers["Origin"] = origin
        answers = [page.ask("ping"), page.call("big", size=100_000), page.get(), page.post(b"{")]
        answers.append(page.post({"jsonrpc": "2.0", "method": "notifications/any"}))
        answers.append(serve.http(hello(), {"Origin": origin, "Authorization": None}))
        statuses = (200, 200, 200, 400, 202, 401)
        assert [allowed(each) for each in answers] == [(each, origin) for each in statuses]
        assert "Mcp-Session-Id" in allowed(answers[0], "Expose-Headers")[1]
    for name in ("*", "https://gateway", ""):
        assert "--allow-host takes" in mcpd("serve", "--allow-host", name, status=2).stderr


def test_without_a_token_only_loopback_names_count(mcpd):
    mcpd.puppet()
    with Serve(mcpd, "--no-auth") as serve:
        assert serve.http(hello(), {"Authorization": None}).status == 200
        assert serve.http(hello(), {"Origin": "https://example.com"}).status == 403
        assert serve.http(hello(), {"Host": "host.docker.internal"}).status == 421

        taken = mcpd("serve", "--port", serve.port, status=2).stderr
        assert f"port {serve.port}: Address already in use" in taken
    assert (
        "loopback alone"
        in mcpd("serve", "--no-auth", "--host", "0.0.0.0", "--port", "0", status=2).stderr
    )
    assert "up to 65535" in mcpd("serve", "--port", "70000", status=2).stderr
    assert "no server is named 'q'" in mcpd("serve", "q", "--port", "0", status=2).stderr


def test_the_token_is_made_once_and_is_private(mcpd):
    racers = [mcpd.spawn("serve", "--print-token") for _ in range(4)]
    (token,) = {racer.stdout.read().decode() for racer in racers}
    (file,) = (mcpd.home / "state").iterdir()
    assert len(token) > 40 and file.read_text() == token
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not mcpd.daemons()

    file.write_bytes("\ufeffmy-own\r\n\r\n".encode())
    assert mcpd("serve", "--print-token").stdout == "my-own\n"
    file.write_text("\n")
    assert "delete it" in mcpd("serve", "--port", "0", status=2).stderr
    file.chmod(0o644)
    assert "chmod 600" in mcpd("serve", "--print-token", status=2).stderr


def test_a_bad_message_is_refused_and_the_session_goes_on(mcpd):
    mcpd.puppet(max_request=5000)
    with Serve(mcpd) as serve:
        session = Legacy(serve)
        large = json.dumps(tool_call(1, "echo", message="x" * 5000)).encode()
        for body in (large, iter([large[:3000], large[3000:]])):  # The second goes in chunks.
            refused = session.post(body)
            assert (refused.status, reason_of(refused.last())) == (413, "too_large")
        unsent = serve.http(b"", session.headers | {"Content-Length": str(10**12)})
        assert "max_request allows 5,000" in unsent.last()["error"]["message"]

        bodies = [b"", b"{", b"\xff", b"[]", b"{}", b'{"id":null,"method":"ping"}', b"[" * 4000]
        bodies.append(b'{"id":1,"method":"pi\nng"}')
        call = json.dumps(tool_call(1, "echo")).encode()
        bodies += [b"[%b,%b]" % (call, other) for other in (call, b"7", b"[]", b'"\xff"', b"")]
        assert [session.post(body).status for body in bodies] == [400] * len(bodies)
        assert Legacy(serve, version="2025-03-26").post(b"[%b,%b]" % (call, call)).status == 400
        assert mcpd.journal(method="tools/call") == []

        saved = json.dumps(tool_call(1, "echo", message="é\n"), indent=2, ensure_ascii=False)
        saved = "\ufeff" + saved.replace("\n", "\r\n") + "\r\n"
        assert text_of(session.post(saved.encode()).last()) == "é\n"

        ping = request(1, "ping")
        assert serve.http(ping).status == 400
        assert serve.http(ping, {"Mcp-Session-Id": "made-up"}).status == 404
        assert serve.http(ping, session.headers, name="nobody").status == 404
        assert serve.http(ping, session.headers | {"MCP-Protocol-Version": "1999"}).status == 400
        assert serve.http(method="GET").status == serve.http(method="PUT").status == 405

        mcpd("kill", "p")
        for name in ("p", "nobody", "..%2Fcontrol", "%00"):
            assert serve.http(hello(), name=name).status == 404
        assert "no server is named 'p'" in session.ask("ping").last()["error"]["message"]


def test_a_modern_request_must_say_the_same_in_its_headers(mcpd):
    mcpd.puppet("p", "--modern")
    with Serve(mcpd) as serve:
        client = Modern(serve)

        def outcome(meta=None, headers=None, method="tools/call"):
            answer = client.ask(method, {"name": "echo"}, meta, headers)
            reply = answer.last()
            assert reply["id"] == "same"
            return answer.status, reply.get("error", {}).get("code")

        assert outcome() == outcome(headers={"Mcp-Name": "=?base64?ZWNobw==?="}) == (200, None)
        for header in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"):
            for value in (None, "2025-11-25", "=?base64?!?="):
                assert outcome(headers={header: value}) == (400, -32020)
        assert outcome({M + "clientCapabilities": None}) == (400, -32602)
        future = {M + "protocolVersion": "2099-01-01"}
        assert outcome(future, {"MCP-Protocol-Version": "2099-01-01"}) == (400, -32022)
        assert outcome(method="no/such") == outcome(method="initialize") == (404, -32601)
        unnamed = {"jsonrpc": "2.0", "method": "tools/call", "params": {"_meta": client.meta}}
        assert serve.http(unnamed).status == 400
        assert len(mcpd.journal(method="tools/call")) == 2


def test_the_headers_of_a_tool_are_checked_though_the_caller_has_not_listed_it(mcpd):
    mcpd("new", "p", "--", sys.executable, SERVERS / "web_server.py", "stdio")
    with Serve(mcpd) as serve:
        params = {"name": "route", "arguments": {"region": "eu"}}
        for caller, region in (("a", "us"), ("b", None)):
            client = Modern(serve, caller=caller)
            refused = client.ask("tools/call", params, headers={"Mcp-Param-Region": region})
            assert (refused.status, refused.last()["error"]["code"]) == (400, -32020)
        answer = client.ask("tools/call", params, headers={"Mcp-Param-Region": "eu"})
        assert text_of(answer.last()) == "to eu"


def test_a_list_whose_pages_go_round_is_read_once(mcpd):
    mcpd.puppet("p", "--cursors", '["", ""]')
    with Serve(mcpd) as serve:
        before = len(mcpd.journal(method="tools/list"))
        for _ in range(2):
            assert "result" in Modern(serve).call("echo").last()
        asked = [each.get("params", {}) for each in mcpd.journal(method="tools/list")[before:]]
        assert [params.get("cursor") for params in asked] == [None, ""]
