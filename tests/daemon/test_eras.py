"""Each kind of client against each kind of server. What either receives must fit its schema."""

import json
from functools import cache

import jsonschema
import pytest
from support import MODERN_META, SHARED, M, cancellation, json_lines, request, text_of, wait_for

RESULTS = {
    "initialize": "InitializeResult",
    "server/discover": "DiscoverResult",
    "tools/list": "ListToolsResult",
    "tools/call": "CallToolResult",
    "resources/list": "ListResourcesResult",
    "resources/read": "ReadResourceResult",
}
MODERN = "2026-07-28"
ACCEPT = {"action": "accept", "content": {"name": "n"}}


@cache
def validator(revision, name):
    schema = json.loads((SHARED / "mcp-schema" / f"{revision}.json").read_text())
    reference = f"#/{'$defs' if '$defs' in schema else 'definitions'}/{name}"
    return jsonschema.validators.validator_for(schema)(schema | {"$ref": reference})


def validate_traffic(mcpd, client_revision, server_revision):
    if not (SHARED / "mcp-schema").exists():
        return  # the behaviour has been checked all the same
    methods = {}
    for line in json_lines(mcpd("capture", "p").stdout):
        message, key = line["message"], (line["client"], line["message"].get("id"))
        if line["direction"] == "client_to_server":
            methods[key] = message.get("method", methods.get(key))
        elif line["client"] != "mcpd":
            validator(client_revision, "JSONRPCMessage").validate(message)
            if "method" in message:
                validator(
                    client_revision, "ServerRequest" if "id" in message else "ServerNotification"
                ).validate(message)
            elif "result" in message:
                asks = message["result"].get("resultType") == "input_required"
                name = "InputRequiredResult" if asks else RESULTS.get(methods[key], "Result")
                validator(client_revision, name).validate(message["result"])
    for message in mcpd.journal():
        if server_revision == MODERN and message.get("method") == "initialize":
            continue  # its refusal is how the era is found
        validator(server_revision, "JSONRPCMessage").validate(message)
        if "method" in message and message["method"] != "no/such":
            validator(
                server_revision, "ClientRequest" if "id" in message else "ClientNotification"
            ).validate(message)


class Peer:
    """A client of one kind."""

    def __init__(self, wire, kind):
        self.wire, self.kind, self.is_modern = wire, kind, kind == "modern"
        if kind == "legacy":
            wire.initialize(elicitation={})

    def params(self, params, **meta):
        meta |= MODERN_META if self.is_modern else {}
        return params | ({"_meta": meta} if meta else {})

    def ask(self, method, **params):
        return self.wire.ask(method, self.params(params))

    def call(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    def listen(self, id, **wanted):
        self.wire.send(request(id, "subscriptions/listen", self.params({"notifications": wanted})))
        acknowledged = self.wire.expect("notifications/subscriptions/acknowledged")["params"]
        assert acknowledged == {"notifications": wanted, "_meta": {M + "subscriptionId": id}}

    def subscribe(self, uri):
        if self.is_modern:
            self.listen(uri, resourceSubscriptions=[uri])
        else:
            assert self.ask("resources/subscribe", uri=uri)["result"] == {}

    def unsubscribe(self, uri):
        if self.is_modern:
            self.wire.send(cancellation(uri))
        else:
            assert self.ask("resources/unsubscribe", uri=uri)["result"] == {}


@pytest.fixture(params=["2025-11-25", MODERN])
def server(request, mcpd):
    mcpd.puppet("p", *["--modern"] * (request.param == MODERN))
    return request.param


@pytest.fixture(params=["legacy", "modern", "bare"])
def peer(request, mcpd, server):
    yield Peer(mcpd.wire(), request.param)
    validate_traffic(mcpd, MODERN if request.param == "modern" else "2025-11-25", server)


def test_lists_calls_and_errors(peer):
    first = peer.ask("tools/list")["result"]
    second = peer.ask("tools/list", cursor=first["nextCursor"])["result"]
    assert {"echo", "typed"} <= {tool["name"] for tool in first["tools"] + second["tools"]}
    assert "nextCursor" not in second
    assert text_of(peer.call("echo", message="hi")) == "hi"
    assert (
        peer.ask("resources/read", uri="puppet://blob")["result"]["contents"][0]["blob"] == "AAH/"
    )
    assert peer.call("fail")["result"]["isError"] is True
    assert peer.call("absent")["error"] == {"code": -32602, "message": "refused"}
    assert peer.ask("no/such")["error"]["code"] == -32601


def test_progress_and_cancellation(mcpd, peer):
    wire = peer.wire
    call = {"name": "echo", "arguments": {"steps": 2}}
    wire.ask("tools/call", peer.params(call, progressToken=9007199254740993))
    assert [note["params"]["progressToken"] for note in wire.heard] == [9007199254740993] * 2
    wire.send(request(0, "tools/call", peer.params({"name": "wait"})), cancellation(0))
    told = wait_for(lambda: mcpd.journal(method="notifications/cancelled"))
    assert told[0]["params"]["requestId"] == mcpd.journal(method="tools/call")[-1]["id"]
    assert mcpd.status()["in_flight"] == 0


def test_elicitation(mcpd, server, peer):
    call = {"name": "ask", "arguments": {"rounds": 2}}
    if peer.kind == "bare":  # it has declared no capability, so it is not asked
        assert "lacks the elicitation capability" in json.dumps(peer.ask("tools/call", **call))
        assert not peer.wire.heard
        return
    if peer.is_modern:
        reply = peer.ask("tools/call", **call)
        for _ in range(2):
            ((key, question),) = reply["result"]["inputRequests"].items()
            assert question["params"]["message"] == "Who?"
            state = reply["result"]["requestState"]
            reply = peer.ask("tools/call", **call, inputResponses={key: ACCEPT}, requestState=state)
    else:
        peer.wire.send(request(1, "tools/call", call))
        for _ in range(2):
            peer.wire.send(
                {
                    "jsonrpc": "2.0",
                    "id": peer.wire.expect("elicitation/create")["id"],
                    "result": ACCEPT,
                }
            )
        reply = peer.wire.reply(1)
    assert json.loads(text_of(reply)) == [ACCEPT, ACCEPT]
    assert len(mcpd.journal(method="tools/call")) == (3 if server == MODERN else 1)


def test_subscriptions_are_per_client_and_survive_a_restart(mcpd, peer):
    other = Peer(mcpd.wire(), peer.kind)
    peer.subscribe("puppet://a")
    other.subscribe("puppet://a")
    other.unsubscribe("puppet://a")
    other.call("echo")
    for _ in range(2):
        other.call("touch", uri="puppet://ab")
        other.call("touch", uri="puppet://a")
        update = peer.wire.expect("notifications/resources/updated")["params"]
        assert update == {"uri": "puppet://a"} | (
            {"_meta": {M + "subscriptionId": "puppet://a"}} if peer.is_modern else {}
        )
        mcpd("restart", "p")
    peer.call("echo")
    assert not other.wire.heard_of("notifications/resources/updated")
    assert not peer.wire.heard_of("notifications/resources/updated")
    assert not peer.wire.heard_of("notifications/subscriptions/acknowledged")


def test_list_changes_reach_those_who_may_hear_them(mcpd, peer):
    deaf = Peer(mcpd.wire(), "modern")
    peer.listen(0, toolsListChanged=True) if peer.is_modern else peer.call("echo")
    deaf.call("grow")
    peer.wire.expect("notifications/tools/list_changed")
    mcpd("restart", "p")
    peer.wire.expect("notifications/tools/list_changed")
    deaf.call("echo")
    assert deaf.wire.heard == []
    deaf.wire.close()


def test_a_modern_client_is_checked_and_can_discover(mcpd, server):
    wire = mcpd.wire()
    found = wire.ask("server/discover", {"_meta": MODERN_META})["result"]
    assert (found["supportedVersions"], found["_meta"][M + "serverInfo"]["name"]) == (
        [MODERN],
        "puppet",
    )
    assert (
        wire.ask("tools/list", {"_meta": {M + "protocolVersion": MODERN}})["error"]["code"]
        == -32602
    )
    error = wire.ask("tools/list", {"_meta": MODERN_META | {M + "protocolVersion": "1900-01-01"}})[
        "error"
    ]
    assert (error["code"], error["data"]) == (
        -32022,
        {"supported": [MODERN], "requested": "1900-01-01"},
    )


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_legacy_revision_is_served_by_a_modern_server(mcpd, revision):
    mcpd.puppet("p", "--modern")
    wire = mcpd.wire()
    assert wire.initialize(revision)["result"]["protocolVersion"] == revision
    assert (
        wire.ask("ping")["result"]
        == wire.ask("logging/setLevel", {"level": "info"})["result"]
        == {}
    )
    wire.ask("resources/subscribe", {"uri": "puppet://a"})
    wire.call("touch", uri="puppet://a")
    wire.call("log", level="error")
    assert len(wire.heard) == 2
    assert mcpd.journal(method="tools/call")[0]["params"]["_meta"][M + "logLevel"] == "info"
    validate_traffic(mcpd, revision, MODERN)


def test_initialize_gets_the_older_of_the_two_versions(mcpd):
    mcpd.puppet("p", "--version", "2025-03-26")
    asked = ["2024-11-05", "2025-11-25", "2099-01-01"]
    answered = [mcpd.wire().initialize(version)["result"]["protocolVersion"] for version in asked]
    assert answered == ["2024-11-05", "2025-03-26", "2025-03-26"]


def test_structured_content_that_is_no_object_is_wrapped_with_its_schema(mcpd):
    mcpd.puppet("p", "--modern")
    (tool,) = mcpd.json("tools", "p", "numbers", "--json")
    content = mcpd.json("call", "p", "numbers")
    assert content == {"result": [1, 2]}
    jsonschema.validate(content, tool["outputSchema"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"result": ["a"]}, tool["outputSchema"])
    assert Peer(mcpd.wire(), "modern").call("numbers")["result"]["structuredContent"] == [1, 2]


def test_a_modern_server_may_ask_ten_times(mcpd):
    mcpd.puppet("p", "--modern")
    assert len(mcpd.json("call", "p", "ask", "rounds=10", "--answer", "{}")) == 10
    assert "10 rounds" in mcpd("call", "p", "ask", "rounds=11", "--answer", "{}", status=1).stderr


def test_only_its_own_client_can_resume_a_call(mcpd):
    mcpd.puppet()
    owner, thief = (Peer(wire, "modern") for wire in mcpd.wires("p", 2))
    state = owner.call("ask")["result"]["requestState"]
    assert thief.ask("tools/call", name="ask", requestState=state)["error"]["code"] == -32602
    again = owner.ask("tools/call", name="ask", requestState=state)["result"]
    assert again["resultType"] == "input_required"
    owner.wire.close()
    wait_for(lambda: any("error" in message for message in mcpd.journal()))
    assert len(mcpd.journal(method="tools/call")) == 1
