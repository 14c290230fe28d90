"""A server that speaks only the modern era, behind a gateway that cuts its streams."""

import json

from support import M, text_of, wait_for
from web_support import Handler, Listener


def tool(name, header):
    schema = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": header}}}
    return {"name": name, "inputSchema": schema}


class Modern(Handler):
    def serve(self, path):
        message = json.loads(self.body)
        self.id, method, header = message["id"], message["method"], self.server.header
        if not header:
            self.answer(502)
        elif self.headers["Mcp-Method"] != method:
            self.refuse(-32022)
        elif method == "server/discover":
            capabilities = {"tools": {"listChanged": True}}
            self.finish_with(supportedVersions=["2026-07-28"], capabilities=capabilities)
        elif method == "subscriptions/listen":
            params = {"_meta": {M + "subscriptionId": self.id}, "notifications": {}}
            told = {"method": "notifications/subscriptions/acknowledged", "params": params}
            self.stream(f"data: {json.dumps({'jsonrpc': '2.0', **told})}\n\n")
            self.server.listens.append(self.id)
        elif method == "tools/list" and "cursor" in message["params"]:
            self.finish_with(tools=[tool("valid", header)])
        elif method == "tools/list":
            # An empty cursor is a cursor like any other.
            self.finish_with(tools=[tool("invalid", "two words")], nextCursor="")
        elif value := self.headers[f"Mcp-Param-{header}"]:
            self.finish_with(content=[{"type": "text", "text": f"{header}: {value}"}])
        else:
            self.refuse(-32020)

    def refuse(self, code):
        self.answer(400, {"jsonrpc": "2.0", "id": self.id, "error": {"code": code, "message": ""}})

    def finish_with(self, **result):
        result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        self.answer(200, {"jsonrpc": "2.0", "id": self.id, "result": result})


def test_it_is_found_out_and_gets_its_headers(mcpd):
    with Listener(Modern) as server:
        server.header, server.listens = "Old", []
        mcpd("new", "r", "--url", server.origin)
        assert [tool["name"] for tool in mcpd.json("tools", "r", "--json")] == ["valid"]
        assert "left out the tool invalid" in mcpd("logs", "r").stdout

        wire = mcpd.wire("r")
        assert text_of(wire.call("valid", a="é")) == "Old: =?base64?w6k=?="
        server.header = "New"
        assert text_of(wire.call("valid", a="b")) == "New: b"
        assert wire.call("valid")["error"]["code"] == -32020
        assert "has an invalid tool" in wire.call("invalid")["error"]["message"]

        wait_for(lambda: len(server.listens) > 1)
        assert len(set(server.listens)) == 1


def test_a_server_that_fails_its_probes_is_greeted_anew(mcpd):
    with Listener(Modern) as server:
        server.header, server.listens = "A", []
        mcpd("new", "r", "--url", server.origin, "--set", "probe_interval=0.05")
        server.header = None
        wait_for(lambda: "has failed its probes: it answered HTTP 502" in mcpd("logs", "r").stdout)
        server.header = "A"
        wait_for(lambda: mcpd("call", "r", "valid", "a=b", status=None).stdout == "A: b\n")
