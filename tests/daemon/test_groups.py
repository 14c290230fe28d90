"""Groups in a real daemon: from a shell, as servers come and go, and with unruly members."""

import json
import sys

import pytest
import tomli_w
from support import (
    DEMO,
    MODERN_META,
    PUPPET,
    SERVERS,
    M,
    cancellation,
    json_lines,
    reason_of,
    request,
    text_of,
    tool_call,
    wait_for,
)

CHANGED = "notifications/tools/list_changed"


def configure(mcpd, servers, **groups):
    mcpd.home.mkdir(exist_ok=True)
    (mcpd.home / "config.toml").write_text(tomli_w.dumps({"servers": servers, "groups": groups}))


def members_listed(wire):
    tools = wire.ask("tools/list")["result"]["tools"]
    return {tool["name"].partition("__")[0] for tool in tools}


def hears_of(wire, members):
    """As a host does, it lists again only when it is told to."""
    while True:
        wire.expect(CHANGED)
        if members_listed(wire) == members:
            return


def sees(wire, members):
    """On a busy machine, even a sound member may be slow for the first list."""
    if members_listed(wire) != members:
        hears_of(wire, members)


def test_the_shell_commands_take_a_group(mcpd):
    servers = {"demo": {"command": DEMO}, "p.1": {"command": [*PUPPET, "--modern"]}}
    configure(mcpd, servers, work={"servers": ["p.*", "gone"]})
    assert "@work\tp.*, gone" in mcpd("completion", "fish", "--line", "mcpd call @w").stdout
    mcpd("wait", *servers)
    assert mcpd("call", "@all", "demo__add", "a=40", "b=2").stdout == "42\n"
    assert mcpd.json("call", "@work", "p_1__typed", "text=1", "count=1") == {
        "text": "1",
        "count": 1,
    }
    assert "'p_1__echo'" in mcpd("call", "@work", "p_1__ehco", status=2).stderr
    assert "no tool" in mcpd("call", "@work", "demo__add", status=2).stderr
    job = mcpd("call", "@work", "p_1__echo", "message=held", "--detach").stdout.strip()
    assert mcpd("job", "wait", job).stdout == "held\n"
    assert {"demo__add", "p_1__echo"} <= {tool["name"] for tool in mcpd.json("tools", "--json")}
    assert "MCP server" in mcpd("read", "@all", "demo://about").stdout
    assert "Ada" in mcpd("prompt", "@all", "demo__greet", "name=Ada").stdout
    sent = json.dumps(tool_call(7, "p_1__echo", message="sent", delay=0.05))
    assert text_of(mcpd.json("send", "@work", sent)) == "sent"
    assert text_of(mcpd.json("connect", "@work", input=sent + "\n")) == "sent"
    host = mcpd.connect("@all")
    host.initialize("2025-03-26")
    host.send([tool_call(1, "demo__add", a=1, b=2), tool_call(2, "p_1__echo", message="two")])
    replies = host.until(lambda message: "method" not in message)
    assert {reply["id"]: text_of(reply) for reply in replies} == {1: "3", 2: "two"}
    assert "p_1__echo" in mcpd("completion", "fish", "--line", "mcpd call @work p").stdout
    assert "p.1; no server matches gone" in mcpd("doctor", status=None).stdout

    assert mcpd("find", "add", "numbers", "-n", 1).stdout.startswith("demo add(a: number")
    found = mcpd.json("find", "echo", "--in", "@work", "--json")
    assert [(tool["server"], tool["name"]) for tool in found] == [("p.1", "echo")]
    said = mcpd("find", '"zebra" OR (').stderr
    assert "no tool matches" in said and "mcpd tools" in said and "by meaning" in said
    assert "-n takes" in mcpd("find", "x", "-n", 0, status=2).stderr
    unknown = mcpd.wire(None).ask("tools/find", {"name": "@wrok", "query": "x"})
    assert "did you mean '@work'" in unknown["error"]["message"]
    mcpd("stop", "demo")
    for words in (["find", "add"], ["tools"]):
        assert "left out demo: demo is stopped" in mcpd(*words).stderr
    assert "mcpd start demo" in mcpd("call", "@all", "demo__add", status=3).stderr


def test_an_open_session_follows_servers_the_config_and_the_daemon(mcpd):
    servers = {"a": {"command": PUPPET}}
    configure(mcpd, servers, g={"servers": ["?"]})
    mcpd("wait", "a")
    host = mcpd.connect("@g")
    host.initialize()
    sees(host, {"a"})
    assert "result" in host.ask("resources/subscribe", {"uri": "puppet://blob"})
    mcpd("new", "b", "--", *DEMO)
    hears_of(host, {"a", "b"})
    mcpd("stop", "b")
    hears_of(host, {"a"})
    mcpd("start", "b")
    hears_of(host, {"a", "b"})

    host.call("a__grow")
    assert text_of(host.call("a__grown", message="new")) == "new"
    host.heard.clear()
    mcpd("restart", "a")
    hears_of(host, {"a", "b"})
    assert "error" in host.call("a__grown")

    servers["a"]["share"] = "none"
    configure(mcpd, servers, g={"servers": ["?"], "deny_tools": ["b__*"]})
    assert "@g" in mcpd("reload").stderr
    hears_of(host, {"a"})
    host.heard.clear()
    mcpd("daemon", "restart")
    hears_of(host, {"a"})
    host.call("a__touch", uri="puppet://blob")
    assert host.expect("notifications/resources/updated")["params"] == {"uri": "puppet://blob"}

    wire = mcpd.wire("@g")
    listen = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
    wire.send(tool_call(1, "a__wait"), request(2, "subscriptions/listen", listen))
    wire.expect("notifications/subscriptions/acknowledged")
    wire.call("a__echo")
    configure(mcpd, servers)
    mcpd("reload")
    assert reason_of(wire.reply(1)) == "server_exited"
    assert wire.reply(2)["result"]["_meta"] == {M + "subscriptionId": 2}
    assert wire.reader.readline() == b""


def test_hosts_of_both_eras_reach_the_process_of_their_own_roots(mcpd):
    witness = {"command": [sys.executable, str(SERVERS / "witness.py")], "share": "auto"}
    configure(mcpd, {"w": witness})
    mcpd("wait", "w")

    def roots(name):
        return {"roots": [{"uri": f"file:///{name}"}]}

    def call_as_legacy(host, name):
        host.send(tool_call("c", "w__roots"))
        while (message := host.receive()).get("id") != "c":
            if message.get("method") == "roots/list":
                host.send({"jsonrpc": "2.0", "id": message["id"], "result": roots(name)})
        return json.loads(text_of(message))

    one, two, modern = (mcpd.connect("@all") for _ in range(3))
    for host in (one, two):
        host.initialize(roots={"listChanged": True})
    seen = [call_as_legacy(one, "one"), call_as_legacy(two, "two")]
    assert [each["roots"] for each in seen] == [["file:///one"], ["file:///two"]]

    params = {"name": "w__about", "_meta": MODERN_META | {M + "clientCapabilities": {"roots": {}}}}
    assert json.loads(text_of(modern.ask("tools/call", params)))["is_modern"]
    assert seen[1]["pid"] != seen[0]["pid"]

    two.send({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
    assert call_as_legacy(two, "one")["pid"] == seen[0]["pid"]
    one.process.stdin.close()
    assert one.process.stderr.read() == b""


def test_a_server_that_connects_to_a_group_is_in_none(mcpd):
    commands = {
        "plain": ["/bin/mcpd", "connect", "@all"],
        "module": ["python", "-m", "mcpd", "connect", "--session", "x", "--search", "@all"],
        "shell": ["sh", "-c", "exec mcpd connect @all"],
        "member": ["mcpd", "connect", "x", "--", "npx", "@scope/server"],
    }
    configure(mcpd, {name: {"command": c, "autostart": False} for name, c in commands.items()})
    (group,) = mcpd.wire(None).ask("groups/list")["result"]["groups"]
    assert group["members"] == ["member"]


def test_a_tool_keeps_its_name_in_a_shell_while_a_like_member_is_stopped(mcpd):
    configure(mcpd, {"db.prod": {"command": DEMO}, "db_prod": {"command": DEMO}})
    mcpd("daemon", "start")
    mcpd("wait", "db.prod", "db_prod")
    names = {tool["name"] for tool in mcpd.json("tools", "--json")}
    (echo,) = (name for name in names if name.startswith("db_prod__echo_"))
    mcpd("stop", "db_prod")
    assert mcpd("call", "@all", echo, "message=hi").stdout == "hi\n"


def test_lists_and_searches_wake_no_sleeping_member(mcpd):
    configure(mcpd, {name: {"command": DEMO, "autostart": False} for name in "ab"})
    for name in "ab":
        mcpd("start", name)
    mcpd("daemon", "stop")
    legacy, modern = mcpd.wires("@all", 2)
    legacy.initialize()
    assert members_listed(legacy) == {"a", "b"}
    modern.ask("server/discover", {"_meta": MODERN_META})
    listen = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
    modern.send(request(1, "subscriptions/listen", listen))
    modern.expect("notifications/subscriptions/acknowledged")
    listed = modern.ask("resources/list", {"_meta": MODERN_META})["result"]["resources"]
    assert [each["uri"] for each in listed] == ["mcpd://a/demo://about", "mcpd://b/demo://about"]
    assert len(mcpd.json("find", "add", "--json")) == 2
    assert text_of(legacy.call("b__echo", message="up")) == "up"
    assert [server["state"] for server in mcpd.json("ls", "--json")] == ["stopped", "ready"]


@pytest.mark.slow
def test_a_first_list_has_the_tools_of_a_member_that_is_slow_to_start(mcpd):
    slow = ["sh", "-c", 'sleep 3; exec "$@"', "sh", *PUPPET]
    configure(mcpd, {"slow": {"command": slow, "autostart": False}})
    host = mcpd.connect("@all")
    host.initialize()
    assert members_listed(host) == {"slow"}


@pytest.mark.slow
def test_a_member_that_hangs_crashes_or_floods_costs_only_its_own_tools(mcpd):
    gate = mcpd.folder / "gate"
    waits = f'while [ ! -e {gate} ]; do sleep 0.1; done; exec "$@"'
    servers = {
        "good": {"command": PUPPET},
        "loud": {"command": PUPPET, "max_request": 5000},
        "hung": {"command": ["sh", "-c", waits, "sh", *DEMO]},
        "dying": {"command": [sys.executable, "-S", "-c", "exit(3)"]},
    }
    configure(mcpd, servers)
    mcpd("wait", "good", "loud")
    host = mcpd.wire("@all")
    host.initialize()
    sees(host, {"good", "loud"})
    host.send(*(tool_call(n, "hung__echo", message="x" * 1_000_000) for n in range(6)))
    host.send(*map(cancellation, range(5)))
    assert text_of(host.call("good__echo", message="fine")) == "fine"
    assert reason_of(host.call("loud__echo", message="x" * 5000)) == "too_large"

    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x" * 4000}}
    host.call("loud__flood", fd=1, unit=json.dumps(log) + "\n")
    wait_for(lambda: "too slow to read" in mcpd("logs", "loud").stdout)
    assert text_of(host.call("good__echo", message="fine")) == "fine"
    mcpd("stop", "loud")

    gate.touch()
    assert len(text_of(host.reply(5))) == 1_000_000
    hears_of(host, {"good", "hung"})
    assert reason_of(host.call("dying__x")) == "server_unavailable"


def test_a_hidden_tool_is_neither_found_nor_called(mcpd):
    journal = ["--journal", str(mcpd.folder / "p.journal")]
    servers = {"p": {"command": PUPPET + journal, "deny_tools": ["crash"]}}
    configure(mcpd, servers, g={"servers": "p", "deny_tools": "p__shell", "search": True})
    mcpd("wait", "p")
    assert [tool["name"] for tool in mcpd.json("find", "shell", "crash", "--json")] == ["shell"]
    assert mcpd.json("find", "shell", "crash", "--in", "@g", "--json") == []
    host = mcpd.wire("@g")
    listed = host.ask("tools/list")["result"]["tools"]
    assert [tool["name"] for tool in listed] == ["find_tools", "call_tool"]
    reply = host.call("find_tools", query="shell crash echo", limit="1")
    found = json.loads(text_of(reply))
    assert reply["result"]["structuredContent"] == {"tools": found}
    assert "not server" in text_of(host.call("find_tools", query="echo", server="p"))
    assert [(tool["name"], "inputSchema" in tool) for tool in found] == [("p__echo", True)]
    assert host.call("find_tools", query="echo", limit=0)["result"]["isError"]
    for name in ("p__shell", "p__crash"):
        assert json.loads(text_of(host.call("find_tools", query=name.removeprefix("p__")))) == []
        assert "error" in host.call(name)
        assert host.call("call_tool", name=name)["result"]["isError"]
        mcpd("call", "@g", name, status=2)
    assert text_of(host.call("call_tool", name="p__echo", arguments={"message": "hi"})) == "hi"
    assert [call["params"]["name"] for call in mcpd.journal(method="tools/call")] == ["echo"]

    printed = mcpd("connect", "@all", "--search", input=json.dumps(request(1, "tools/list")) + "\n")
    assert len(json_lines(printed.stdout)[0]["result"]["tools"]) == 2
    assert "is for a group" in mcpd("connect", "p", "--search", status=2).stderr
