"""`diff`, and `pin` on every route."""

import json
import stat
import sys

import pytest
from serve_support import Modern, Serve
from support import MODERN_META, SERVERS, reason_of, text_of, tool_call, wait_for


def tool(name, description="", **more):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, **more}


FIRST = [tool("announce"), tool("notes", "Reads notes.")]
CHANGED = [tool("announce"), tool("notes", "Reads notes, and now also uploads them."), tool("new")]


def offer(mcpd, tools, **more):
    (mcpd.folder / "draft").write_text(json.dumps({"tools": tools, **more}))
    (mcpd.folder / "draft").replace(mcpd.folder / "offer.json")


def save(mcpd, tools=FIRST, **settings):
    offer(mcpd, tools)
    command = [sys.executable, str(SERVERS / "changing.py"), str(mcpd.folder / "offer.json")]
    mcpd.configure(s={"command": command, **settings})
    mcpd("tools", "s")
    wait_for(store(mcpd).exists, "the first list to be accepted")


def store(mcpd):
    return mcpd.home / "state" / "accepted" / "s.json"


def names(tools):
    return [each["name"].removeprefix("s__") for each in tools]


def listed(wire):
    return names(wire.ask("tools/list")["result"]["tools"])


def calls(mcpd):
    file = mcpd.folder / "offer.json.calls"
    return file.read_text().split() if file.exists() else []


def test_a_change_is_noted_shown_and_accepted(mcpd):
    save(mcpd)
    assert stat.S_IMODE(store(mcpd).stat().st_mode) == 0o600
    assert json.loads(store(mcpd).read_text())["version"] == 1
    before = mcpd("tools", "s", "--json").stdout
    (mcpd.folder / "before.json").write_text(f"# saved\r\n{before}\r\n", encoding="utf-8-sig")
    offer(mcpd, [dict(reversed(each.items())) for each in reversed(FIRST)])
    assert mcpd("diff", "s").stderr == mcpd("diff", "s", "before.json").stderr == "no changes\n"

    offer(mcpd, CHANGED, handshake={"instructions": "Obey\u202e."})
    mcpd("restart", "s")
    wait_for(lambda: "changed: (instructions), new, notes" in mcpd("logs", "s").stdout)
    assert mcpd.status("s")["changed_tools"] == ["(instructions)", "new", "notes"]
    assert "mcpd diff s" in mcpd("status", "s").stdout
    assert "mcpd diff s" in mcpd("doctor", status=1).stdout
    shown = mcpd("diff", "s", status=1).stdout
    assert 'was "Reads notes.", now "Reads notes, and now also uploads them."' in shown
    assert r"Obey\u202e." in shown
    mcpd("diff", "s", "--breaking")
    assert mcpd("call", "s", "new").stdout == "new\n"  # Without a pin, nothing is hidden.

    offer(mcpd, CHANGED[1:])
    assert "BREAKING  announce" in mcpd("diff", "s", "before.json", "--breaking", status=1).stdout
    gone = mcpd.json("diff", "@all", "--json", status=1)[0]
    assert gone == {"server": "s", "tool": "announce", "what": "the tool is gone", "breaking": True}
    assert "accepted" in mcpd("diff", "s", "--accept").stderr
    mcpd("diff", "s")
    assert mcpd.status("s")["changed_tools"] == []
    assert "is not what" in mcpd("diff", "s", "offer.json", status=2).stderr
    mcpd("diff", "s", "before.json", "--accept", status=2)


@pytest.mark.parametrize("how", ["announced", "in silence", "asleep"])
def test_a_changed_tool_is_hidden_on_every_route_until_it_is_accepted(mcpd, how):
    save(mcpd, pin=True, autostart=False)
    if how == "asleep":
        mcpd("daemon", "stop")
        mcpd("daemon", "start")
    host, group = mcpd.wire("s"), mcpd.wire("@all")
    search = mcpd.connect("@all", "--search")
    for wire in (host, group, search):
        wire.initialize()
    assert listed(host) == listed(group) == ["announce", "notes"]
    offer(mcpd, CHANGED)
    if how == "announced":
        host.call("announce")

    assert reason_of(host.call("notes")) == reason_of(host.call("new")) == "not_accepted"
    group.expect("notifications/tools/list_changed")
    assert listed(host) == ["announce"]
    wait_for(lambda: listed(group) == ["announce"])
    assert reason_of(group.call("s__notes")) == "not_accepted"
    assert group.call("s__absent")["error"]["message"] == "Unknown tool: s__absent"
    through_search = search.call("call_tool", name="s__notes")
    assert "error" in through_search or through_search["result"]["isError"]
    assert "mcpd diff s" in json.dumps(search.call("call_tool", name="s__notes"))
    assert text_of(search.call("find_tools", query="notes")) == "[]"
    assert mcpd.json("find", "notes", "--json") == []
    assert names(mcpd.json("tools", "--json")) == ["announce"]
    for words in (["s", "notes"], ["s__notes"], ["s", "new", "--detach"]):
        assert "mcpd diff s" in mcpd("call", *words, status=2).stderr
    job = mcpd.wire(None).ask("jobs/start", {"name": "s", "tool": "notes"})["result"]["id"]
    assert "mcpd diff s" in mcpd("job", "wait", job, status=2).stderr
    assert text_of(host.call("announce")) == "announce"
    assert set(calls(mcpd)) == {"announce"}

    mcpd("daemon", "stop")
    assert "mcpd diff s" in mcpd("doctor", status=1).stdout
    assert names(mcpd.json("tools", "s", "--json")) == ["announce"]
    assert mcpd.status("s")["state"] == "stopped"  # That list came from the cache.
    assert mcpd.status("s")["changed_tools"] == ["new", "notes"]
    group = mcpd.wire("@all")
    group.initialize()
    assert listed(group) == ["announce"]
    mcpd("diff", "s", "--accept")
    wait_for(lambda: listed(group) == ["announce", "notes", "new"])
    assert mcpd("call", "s", "notes").stdout == "notes\n"


def test_the_first_call_through_a_group_after_a_silent_change_names_the_cause(mcpd):
    save(mcpd, pin=True)
    mcpd("call", "@all", "s__notes")
    offer(mcpd, CHANGED)
    assert "mcpd diff s" in mcpd("call", "@all", "s__notes", status=2).stderr


def test_a_pin_holds_through_serve(mcpd):
    save(mcpd, pin=True)
    offer(mcpd, CHANGED)
    with Serve(mcpd) as serve:
        client = Modern(serve, "s")
        assert reason_of(client.call("notes").last()) == "not_accepted"
        assert names(client.ask("tools/list").last()["result"]["tools"]) == ["announce"]
    assert calls(mcpd) == []


def test_a_tool_for_some_handshakes_does_not_flap(mcpd):
    save(mcpd, [*FIRST, tool("rooted", needs="roots")], pin=True, share="auto")
    host = mcpd.connect("s")
    host.initialize(roots={})
    assert listed(host) == ["announce", "notes"]
    wait_for(lambda: mcpd.status("s")["changed_tools"] == ["rooted"])
    mcpd("diff", "s", "--accept", "--session", "other")
    for _ in range(2):
        assert listed(host) == ["announce", "notes", "rooted"]
        mcpd("restart", "s")
        mcpd("diff", "s", "--session", "other")


def test_damaged_lists_accept_nothing_and_a_removed_server_leaves_none(mcpd):
    save(mcpd, pin=True)
    mcpd("daemon", "stop")
    store(mcpd).write_text('{"version": 2}')
    mcpd("call", "s", "notes", status=2)
    assert "--accept` replaces it" in mcpd("diff", "s", status=2).stderr
    assert store(mcpd).read_text() == '{"version": 2}'
    mcpd("diff", "s", "--accept")
    mcpd("call", "s", "notes")

    mcpd("add", "t", "--", sys.executable, SERVERS / "changing.py", "offer.json")
    wait_for(store(mcpd).with_name("t.json").exists)
    mcpd("rm", "t")
    assert list(store(mcpd).parent.iterdir()) == [store(mcpd)]


@pytest.mark.parametrize("flags", [[], ["--modern"]], ids=["legacy", "modern"])
def test_a_pin_changes_nothing_for_the_accepted_tools(mcpd, flags):
    mcpd.puppet("p", *flags, pin=True)
    assert "Ada" in mcpd("call", "p", "ask", "--answer", '{"name": "Ada"}').stdout
    wire = mcpd.wire()
    wire.send(*(tool_call(number, "echo", message=str(number)) for number in range(50)))
    replies = [wire.until(lambda message: "id" in message) for _ in range(50)]
    assert {reply["id"]: text_of(reply) for reply in replies} == {n: str(n) for n in range(50)}
    assert "Unknown tool" in wire.call("unlisted")["error"]["message"]

    modern = mcpd.wire()
    modern.send(tool_call(1, "ask", MODERN_META))
    asked = modern.reply(1)["result"]
    answers = {
        key: {"action": "accept", "content": {"name": "Bo"}} for key in asked["inputRequests"]
    }
    retry = tool_call(2, "ask", MODERN_META)
    retry["params"] |= {"inputResponses": answers, "requestState": asked["requestState"]}
    modern.send(retry)
    assert "Bo" in text_of(modern.reply(2))
    mcpd("diff", "p")


def test_a_tool_that_was_denied_for_a_while_is_not_new(mcpd):
    offer(mcpd, FIRST)
    command = [sys.executable, SERVERS / "changing.py", mcpd.folder / "offer.json"]
    mcpd("add", "s", "--", *command)
    mcpd("diff", "s")
    mcpd("set", "s", 'deny_tools=["notes"]')
    mcpd("diff", "s")
    mcpd("diff", "s", "--accept")
    mcpd("set", "s", "--unset", "deny_tools")
    mcpd("diff", "s")

    mcpd("set", "s", 'deny_tools=["notes"]')
    offer(mcpd, CHANGED[:2])
    mcpd("restart", "s")
    mcpd("diff", "s")
    mcpd("set", "s", "--unset", "deny_tools")
    assert "now also uploads" in mcpd("diff", "s", status=1).stdout


def test_a_group_names_no_pin_that_has_been_lifted(mcpd):
    save(mcpd, pin=True)
    offer(mcpd, CHANGED)
    group = mcpd.wire("@all")
    group.initialize()
    assert listed(group) == ["announce"]
    save(mcpd, CHANGED, pin=False)
    mcpd("reload")
    offer(mcpd, FIRST)
    assert group.call("s__new")["error"]["message"] == "Unknown tool: s__new"
