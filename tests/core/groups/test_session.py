"""A group's session in memory, with members that the test speaks for, on a clock that it turns."""

import gc
import json
import random
from bisect import bisect_left
from collections import Counter
from functools import partial

import pytest
from support import MODERN_META, M, cancellation, reason_of, request, tool_call

from mcpd.core import client_port
from mcpd.core.groups import events, state
from mcpd.core.groups.events import View
from mcpd.core.groups.lists import directory
from mcpd.core.groups.lists.names import ToolFilter
from mcpd.core.groups.member_reader import MAX_UNREAD_NOTIFICATIONS
from mcpd.core.groups.session import GroupSession
from mcpd.core.router.events import ClientLines, Tick
from mcpd.core.state import ClientState, Policy
from mcpd.wire import jsonrpc
from mcpd.wire.errors import own_error
from mcpd.wire.protocol import LISTS

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"roots": {}}}
CHANGED = "notifications/tools/list_changed"
UPDATED = "notifications/resources/updated"


def tools(*names):
    return {"tools/list": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}


def resources(*uris, templates=()):
    return {
        "resources/list": [{"uri": uri, "name": "r"} for uri in uris],
        "resources/templates/list": [{"uriTemplate": each, "name": "t"} for each in templates],
    }


class Rig:
    """A member answers its handshake and its lists by itself, unless it is `silent`."""

    def __init__(self, view=None, silent=(), **lists):
        self.view = view or View("@g")
        self.lists, self.silent, self.now = lists, set(silent), 100.0
        self.client = ClientState("c")
        self.session = GroupSession(self.view, self.client)
        self.heard, self.sent, self.tags = [], [], []
        self.change(*lists)

    def change(self, *names):
        self.feed(events.GroupChanged(self.view, list(names), 1000))

    def feed(self, event):
        self.session.handle(event, self.now)
        output = self.session.take_output()
        self.wake_at = output.wake_at
        for line, tag in output.to_client or ():
            self.heard.append(json.loads(line))
            self.tags.append(tag)
        for name, lines in (output.to_members or {}).items():
            for message in map(json.loads, lines):
                self.sent.append((name, message))
                if name not in self.silent:
                    self.serve(name, message)

    def serve(self, name, message):
        method = message.get("method")
        if method == "initialize":
            offered = {LISTS[each][0]: {} for each in self.lists[name]}
            self.reply(
                name, message["id"], {"capabilities": offered, "instructions": f"Use {name}"}
            )
        elif method in self.lists[name]:
            self.reply(name, message["id"], {LISTS[method][1]: self.lists[name][method]})
        elif method in LISTS:
            self.reply(name, message["id"], {"code": -32601}, ok=False)

    def wake(self, name):
        self.silent.remove(name)
        for message in self.to(name):
            self.serve(name, message)

    def deliver(self, name, line, id=b""):
        self.feed(events.MemberLines(name, [(line, id)], is_client_behind=True))

    def reply(self, name, id, body, ok=True):
        id = json.dumps(id).encode()
        self.deliver(name, jsonrpc.response(id, ok, json.dumps(body).encode()), id)

    def notify(self, name, method, during=None, **params):
        id = b"" if during is None else json.dumps(during).encode()
        self.deliver(name, jsonrpc.notification(method, json.dumps(params).encode()), id)

    def send(self, *messages):
        lines = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
        self.feed(ClientLines(self.client, lines))

    def ask(self, method, **params):
        self.send(request("q", method, params))
        return self.take()

    def wait(self, seconds):
        end = self.now + seconds
        while self.wake_at <= end:
            self.now = max(self.now, self.wake_at)
            self.feed(Tick())
        self.now = end

    def take(self):
        heard, self.heard = self.heard, []
        return heard

    def to(self, name, method=None):
        return [m for who, m in self.sent if who == name and method in (None, m.get("method"))]

    def listed(self):
        (reply,) = self.ask("tools/list")
        return [tool["name"] for tool in reply["result"]["tools"]]


def test_each_member_gets_the_clients_own_handshake_also_one_that_comes_later():
    rig = Rig(a=tools("x"))
    (reply,) = rig.ask("initialize", **HELLO)
    assert reply["result"]["protocolVersion"] == "2025-06-18"
    assert "Use a" in reply["result"]["instructions"]
    rig.send({"method": "notifications/initialized"})
    rig.ask("logging/setLevel", level="error")
    rig.lists["b"] = tools("y")
    rig.change("a", "b")
    assert CHANGED in [message["method"] for message in rig.take()]
    for name in "ab":
        assert [(m["method"], m.get("params")) for m in rig.to(name)] == [
            ("initialize", HELLO),
            ("notifications/initialized", None),
            ("logging/setLevel", {"level": "error"}),
        ]


def test_a_slow_member_delays_once_and_is_announced_when_it_comes():
    rig = Rig(silent=["slow"], fast=tools("x"), slow=tools("y"))
    assert rig.ask("initialize", **HELLO) == []
    rig.wait(1.99)
    assert "result" in rig.take()[0]
    (reply,) = rig.ask("tools/list")
    assert [tool["name"] for tool in reply["result"]["tools"]] == ["fast__x"]
    assert list(reply["result"]["_meta"]["mcpd/missing"]) == ["slow"]
    rig.send(tool_call(1, "slow__y"), tool_call(2, "slow__y"), cancellation(2))
    rig.wait(30)
    assert rig.take() == []
    rig.wake("slow")
    assert [message["method"] for message in rig.take()] == [CHANGED]
    assert rig.to("slow", "tools/call") == [tool_call(1, "y")]
    assert rig.listed() == ["fast__x", "slow__y"]


def test_a_first_list_waits_eight_seconds_for_a_member_that_is_starting():
    rig = Rig(silent=["late", "never"], late=tools("x"), never=tools("y"))
    rig.ask("initialize", **HELLO)
    for name in rig.lists:
        rig.feed(events.MemberStarting(name, rig.now))
    rig.wait(2)
    assert "result" in rig.take()[0]
    assert rig.ask("tools/list") == []
    rig.wait(2)
    rig.wake("late")
    rig.wait(3.9)
    assert rig.take() == []
    rig.wait(0.2)
    assert [tool["name"] for tool in rig.take()[0]["result"]["tools"]] == ["late__x"]
    assert rig.listed() == ["late__x"]


@pytest.mark.parametrize(
    ("age", "failure", "said"), [(9, "", "has not answered yet"), (0, "exited", "exited")]
)
def test_a_member_that_has_hung_or_failed_before_is_not_waited_for(age, failure, said):
    rig = Rig(silent=["bad"], bad=tools("x"))
    rig.ask("tools/list")
    rig.feed(events.MemberStarting("bad", rig.now - age, failure))
    assert rig.take()[0]["result"] == {
        "tools": [],
        "_meta": {"mcpd/missing": {"bad": f"bad {said}"}},
    }


def test_a_failed_member_is_tried_again_unasked_and_announced_when_it_is_back():
    rig = Rig(silent=["web"], web=tools("x"))
    rig.send(request(1, "tools/list"))
    for seconds in (10, 20):
        rig.reply("web", rig.sent.pop()[1]["id"], own_error("server_unavailable", "502"), ok=False)
        rig.wait(seconds - 0.1)
        assert rig.sent == []
        rig.wait(0.2)
    assert [reply["id"] for reply in rig.take()] == [1]
    rig.wake("web")
    assert [message["method"] for message in rig.take()] == [CHANGED]
    rig.sent.clear()
    rig.wait(1000)
    assert rig.sent == []


def test_a_member_that_refuses_a_list_itself_is_left_to_sleep():
    rig = Rig(silent=["s"], s={})
    rig.send(request(1, "tools/list"))
    rig.reply("s", rig.sent.pop()[1]["id"], {"code": -32603, "message": "no"}, ok=False)
    rig.wait(1000)
    assert rig.sent == []


def test_clients_that_get_equal_lists_hold_one_copy_and_fetch_again_what_is_dropped():
    gc.collect()
    before = directory.held_size()
    many = tools(*(f"t{number}" for number in range(500)))
    rigs = [Rig(a=many)]
    rigs[0].listed()
    of_one = directory.held_size() - before
    rigs += [Rig(a=many) for _ in range(3)]
    assert [len(rig.listed()) for rig in rigs] == [500] * 4
    assert directory.held_size() - before == of_one > 50_000
    assert Rig(a=tools("other")).listed() == ["a__other"]
    for rig in rigs:
        rig.feed(events.ListsDropped())
    assert directory.held_size() - before < 1000
    rigs[0].send(tool_call(1, "a__t7"))
    assert rigs[0].to("a", "tools/call") == [tool_call(1, "t7")]


def test_all_that_a_member_sends_about_a_call_is_tagged_with_it():
    rig = Rig(a=tools("x"))
    rig.send(tool_call("c", "a__x"))
    rig.notify("a", "notifications/progress", during="c")
    rig.notify("a", "notifications/message", during="c")
    rig.deliver("a", jsonrpc.request(b"1", "elicitation/create", b"{}"), b'"c"')
    rig.notify("a", "notifications/cancelled", requestId=1)
    rig.reply("a", "c", {})
    rig.notify("a", "notifications/message")
    assert rig.tags == [b'"c"'] * 5 + [b""]


def app(page="ui://app/view.html", *others):
    show = {"_meta": {"ui": {"resourceUri": page}, "ui/resourceUri": page}}
    shown, *listed = tools("show", *others)["tools/list"]
    return resources(page) | {"tools/list": [shown | show, *listed]}


def test_two_apps_with_one_uri_each_get_their_own_page():
    rig = Rig(a=app(), b=app(), c=app("ui://c/own.html"))
    listed = rig.ask("tools/list")[0]["result"]["tools"]
    pages = [tool["_meta"]["ui"]["resourceUri"] for tool in listed]
    assert pages == [tool["_meta"]["ui/resourceUri"] for tool in listed]
    assert pages == [each["uri"] for each in rig.ask("resources/list")[0]["result"]["resources"]]
    assert len(set(pages)) == 3 and all(page.startswith("ui://") for page in pages)
    assert pages[2] == "ui://c/own.html"
    for name, page in [*zip("abc", pages, strict=True), ("b", "mcpd://b/ui://app/view.html")]:
        rig.ask("resources/read", uri=page)
        own = rig.to(name, "resources/read")[-1]["params"]["uri"]
        assert own == rig.lists[name]["resources/list"][0]["uri"]
        rig.reply(name, "q", {"contents": [{"uri": own}]})
        assert rig.take()[0]["result"]["contents"] == [{"uri": page}]


def test_an_app_calls_its_servers_tools_by_their_bare_names():
    view = View("@g", ToolFilter(deny=("a__hidden",)))
    lists = {"a": app("ui://a", "poll", "save", "hidden"), "b": app("ui://b", "save")}
    rig = Rig(view, **lists, plain=tools("poll", "drop"))
    rig.listed()
    rig.send(tool_call(1, "poll"), tool_call(2, "save"))
    assert rig.to("a", "tools/call") == [tool_call(1, "poll"), tool_call(2, "save")]
    rig.send(tool_call(3, "b__show"), tool_call(4, "save"), tool_call(5, "drop"))
    rig.send(tool_call(6, "hidden"))
    ambiguous, *unknown = (reply["error"]["message"] for reply in rig.take())
    assert "a__save or b__save" in ambiguous
    assert unknown == ["Unknown tool: drop", "Unknown tool: hidden"]


def test_a_call_wakes_only_its_own_member():
    rig = Rig(a=tools("x"), b=tools("x"))
    rig.send(tool_call(1, "a__x", MODERN_META | {"progressToken": 5}, n=1))
    listing, call = rig.to("a")
    assert listing["params"] == {"_meta": MODERN_META}
    assert call == tool_call(1, "x", MODERN_META | {"progressToken": 5}, n=1)
    assert rig.to("b") == []


def test_a_failed_member_is_not_started_by_every_list_and_gives_a_call_its_own_error():
    rig = Rig(silent=["bad"], bad=tools("x"), good=tools("y"))
    error = {"code": -31001, "message": "bad exited", "data": {"reason": "server_unavailable"}}
    rig.send(request(1, "tools/list"))
    rig.reply("bad", rig.to("bad")[-1]["id"], error, ok=False)
    assert rig.take()[0]["result"]["_meta"] == {"mcpd/missing": {"bad": "bad exited"}}
    assert rig.listed() == ["good__y"] and len(rig.to("bad")) == 1
    rig.send(tool_call(2, "bad__x"))
    rig.reply("bad", rig.to("bad")[-1]["id"], error, ok=False)
    assert rig.take() == [{"jsonrpc": "2.0", "id": 2, "error": error}]
    rig.silent.clear()
    rig.feed(events.MemberReady("bad", None))
    assert [message["method"] for message in rig.take()] == [CHANGED]


def test_a_call_to_a_failed_member_does_not_reach_one_with_a_like_name():
    rig = Rig(silent=["db_prod"], **{"db.prod": tools("drop"), "db_prod": tools("drop")})
    rig.send(tool_call(1, "db_prod__drop"))
    rig.reply("db_prod", rig.to("db_prod")[-1]["id"], {"code": -31001}, ok=False)
    assert rig.take() == [{"jsonrpc": "2.0", "id": 1, "error": {"code": -31001}}]
    assert rig.to("db.prod", "tools/call") == []


def test_the_instructions_give_the_names_that_the_tools_have():
    rig = Rig(**{"my.db": tools("x")})
    assert "named my_db__*" in rig.ask("initialize", **HELLO)[0]["result"]["instructions"]
    assert rig.listed() == ["my_db__x"]


def test_bad_entries_and_endless_pages_cost_only_their_member():
    junk = {"tools/list": [3, {"name": 1}, {"name": "bare"}, *tools("ok")["tools/list"]]}
    rig = Rig(silent=["loop"], junk=junk, loop={})
    rig.send(request(1, "tools/list"))
    for name in "xy":
        page = {"tools": tools(name)["tools/list"], "nextCursor": "again"}
        rig.reply("loop", rig.to("loop")[-1]["id"], page)
    assert [tool["name"] for tool in rig.take()[0]["result"]["tools"]] == ["junk__ok"]


def test_a_tool_that_can_only_just_be_read_costs_no_other():
    def listed(depth):
        rig = Rig(silent=["deep"], deep={}, good=tools("x"))
        rig.send(request(1, "tools/list"))
        id = json.dumps(rig.to("deep")[-1]["id"]).encode()
        page = b'{"tools":[{"name":"x","inputSchema":{"a":%b}}]}' % (b"[" * depth + b"]" * depth)
        reply = events.MemberLines("deep", [(jsonrpc.response(id, True, page), id)])
        rig.session.handle(reply, rig.now)
        ((line, _),) = rig.session.take_output().to_client
        assert b'"good__x"' in line
        return b'"deep__x"' in line

    # The search ends at the deepest tool that is listed, wherever this interpreter's limit is.
    assert bisect_left(range(1, 100_000), True, key=lambda depth: not listed(depth)) > 250


def test_a_list_ends_at_a_page_that_only_repeats_itself():
    rig = Rig(silent=["s"], s={})
    rig.send(request(1, "tools/list"))
    for _ in range(2):
        page = {"tools": tools("x")["tools/list"], "nextCursor": ""}
        rig.reply("s", rig.to("s")[-1]["id"], page)
    assert rig.take()[0]["result"] == {"tools": tools("s__x")["tools/list"]}


def test_questions_with_one_id_find_their_own_members():
    rig = Rig(a={}, b={})
    for name in ("a", "b", "a"):
        own_id = b"2" if rig.heard[1:] else b"1"
        rig.deliver(name, jsonrpc.request(own_id, "roots/list", b""))
    of_a, of_b, withdrawn = (message["id"] for message in rig.take())
    rig.notify("a", "notifications/cancelled", requestId=2, reason="late")
    assert [m["params"] for m in rig.take()] == [{"requestId": withdrawn, "reason": "late"}]
    rig.send(*({"id": id, "result": {"for": id}} for id in (of_b, of_a, withdrawn, of_a)))
    assert rig.to("a") == [{"jsonrpc": "2.0", "id": 1, "result": {"for": of_a}}]
    assert rig.to("b") == [{"jsonrpc": "2.0", "id": 1, "result": {"for": of_b}}]


def test_a_member_that_leaves_fails_its_calls_once_and_takes_back_its_questions():
    rig = Rig(a=tools("x"), b=tools("x"))
    rig.send(tool_call(1, "a__x"), tool_call(1, "a__x"), tool_call(2, "b__x"))
    rig.deliver("a", jsonrpc.request(b"1", "roots/list", b""), b"1")
    (question,) = rig.take()
    rig.change("b")
    first, second, withdrawal, *_ = rig.take()
    assert (first["id"], reason_of(first), second) == (1, "server_exited", first)
    assert withdrawal["params"]["requestId"] == question["id"]
    assert rig.client.awaits_reply
    rig.reply("b", 2, {})
    assert not rig.client.awaits_reply


@pytest.mark.parametrize("search", [False, True])
def test_no_spelling_reaches_a_hidden_tool(search):
    rig = Rig(View("@g", ToolFilter(deny=("s__a_b",)), search), s=tools("a.b", "ok"))
    rig.send(tool_call(0, "s__ok"))
    rig.sent.clear()
    for name in ("s__a_b", "s__a.b", "a.b", "call_tool"):
        rig.send(tool_call(1, name), tool_call(2, "call_tool", name=name))
    rig.send(
        b'{"id":3,"method":"tools/call","params":{"name":"s__ok","name":"s__a_b"}}',
        b'{"id":4,"method":"tools/call","params":{"name":"s__ok"},"params":{"name":"s__a_b"}}',
        b'{"id":5,"method":"tools/call","params":{"name":"call_tool",'
        b'"arguments":{"name":"s__ok","n\\u0061me":"s__a_b"}}}',
        b'{"method":"tools/call","params":{"name":"a.b"}}',
    )
    assert rig.to("s", "tools/call") == []
    assert all("error" in reply or reply["result"]["isError"] for reply in rig.take())
    rig.send(b'{"id":6,"method":"tools/call","params":{"name":"a.b","name":"s__ok","Name":"a.b"}}')
    assert list(rig.to("s", "tools/call")[0]["params"].items()) == [("Name", "a.b"), ("name", "ok")]


def test_a_tool_that_was_called_can_still_be_hidden_and_bad_calls_still_get_errors():
    rig = Rig(s=tools("x"))
    rig.send(tool_call(1, "s__x"))
    exact = b'{"id":1.50,"method":"tools/call","params":{"name":"s__x","arguments":{"n":1e400}}}'
    rig.session.handle(ClientLines(rig.client, [exact]), rig.now)
    (line,) = rig.session.take_output().to_members["s"]
    assert b'"id":1.50,' in line and b'{"n":1e400}' in line
    rig.send(tool_call(None, "s__x"), tool_call(2, "s__x") | {"jsonrpc": "1.0"}, b"[1")
    assert [reply["error"]["code"] for reply in rig.take()] == [-32600, -32600, -32700]
    rig.view = View("@g", ToolFilter(deny=("s__x",)))
    rig.change("s")
    rig.send(tool_call(3, "s__x"))
    assert "Unknown tool" in rig.take()[-1]["error"]["message"]
    assert len(rig.to("s", "tools/call")) == 1


def test_call_tool_keeps_a_retrys_answers():
    rig = Rig(View("@g", search=True), s=tools("x"))
    retry = {"requestState": "r", "inputResponses": {}, "_meta": MODERN_META}
    rig.ask(
        "tools/call", name="call_tool", arguments={"name": "s__x", "arguments": {"n": 1}}, **retry
    )
    assert rig.to("s", "tools/call")[0]["params"] == {"name": "x", "arguments": {"n": 1}, **retry}


@pytest.mark.parametrize(
    "sent",
    [
        {"dryRun": True},
        {"arguments": {"n": 1}, "dryRun": True},
        {"args": {"dryRun": True}},
        {"arguments": "dryRun=true"},
        {"arguments": '{"dryRun": true'},
        {"arguments": [{"dryRun": True}]},
    ],
)
def test_call_tool_runs_nothing_if_it_would_drop_an_argument(sent):
    rig = Rig(View("@g", search=True), s=tools("purge"))
    (reply,) = rig.ask("tools/call", name="call_tool", arguments={"name": "s__purge"} | sent)
    assert reply["result"]["isError"] and "arguments" in reply["result"]["content"][0]["text"]
    assert rig.to("s", "tools/call") == []


def test_call_tool_takes_arguments_that_are_written_as_a_string():
    rig = Rig(View("@g", search=True), s=tools("purge"))
    rig.ask(
        "tools/call",
        name="call_tool",
        arguments={"name": "s__purge", "arguments": ' {\r\n"dryRun": true}'},
    )
    assert rig.to("s", "tools/call")[0]["params"]["arguments"] == {"dryRun": True}


def test_a_uri_finds_its_member_or_says_why_not():
    rig = Rig(
        a=resources("x://both", "a://1", templates=["t://{id}"]) | tools("x"),
        b=resources("x://both", templates=["t://deep/{id}.md"]),
    )

    def reader_of(uri):
        rig.sent.clear()
        if refusal := rig.ask("resources/read", uri=uri):
            return refusal[0]["error"]
        ((name, message),) = [pair for pair in rig.sent if pair[1]["id"] == "q"]
        rig.reply(name, "q", {"contents": [{"uri": message["params"]["uri"]}]})
        assert rig.take()[0]["result"]["contents"] == [{"uri": uri}]
        return name

    assert "mcpd://a/x://both or mcpd://b/x://both" in reader_of("x://both")["message"]
    assert reader_of("nobody://1")["code"] == reader_of("mcpd://c/a://1")["code"] == -32002
    assert [reader_of(uri) for uri in ("a://1", "a://unlisted", "t://7", "x://both")] == ["a"] * 4
    assert [reader_of(uri) for uri in ("t://deep/7.md", "mcpd://b/x://both")] == ["b"] * 2


def test_an_update_comes_under_the_uri_that_was_subscribed_to():
    rig = Rig(a=resources("x://1"), b=resources("x://1"))
    rig.ask("resources/subscribe", uri="mcpd://b/x://1")
    rig.reply("b", "q", {})
    rig.take()
    rig.notify("b", UPDATED, uri="x://1/part")
    assert [message["params"] for message in rig.take()] == [{"uri": "mcpd://b/x://1/part"}]
    rig.change("a")
    rig.change("a", "b")
    rig.ask("resources/list")
    assert [m["params"] for m in rig.to("b", "resources/subscribe")] == [{"uri": "x://1"}] * 2


def test_an_update_does_not_also_come_under_a_uri_that_only_starts_alike():
    rig = Rig(a=resources("x://10"), b=resources("x://1", "x://10"))
    for uri in ("x://1", "mcpd://b/x://10"):
        rig.ask("resources/subscribe", uri=uri)
    rig.notify("b", UPDATED, uri="x://10")
    assert [message["params"] for message in rig.take()] == [{"uri": "mcpd://b/x://10"}]


def test_a_listen_is_acknowledged_once_for_all_members_and_ends_at_each():
    rig = Rig(a=resources("a://1"), b=resources("b://1"))
    wanted = {"toolsListChanged": True, "resourceSubscriptions": ["a://1", "b://1"]}
    assert rig.ask("subscriptions/listen", notifications=wanted, _meta=MODERN_META) == []
    streams = {name: rig.to(name, "subscriptions/listen")[0]["id"] for name in "ab"}
    for name, honoured in (("a", {"resourceSubscriptions": ["a://1"]}), ("b", {})):
        method = "notifications/subscriptions/acknowledged"
        rig.notify(name, method, streams[name], notifications=honoured)
    rig.notify("a", UPDATED, streams["a"], uri="a://1", _meta={M + "subscriptionId": streams["a"]})
    rig.notify("b", CHANGED, streams["b"])
    on_stream = {"_meta": {M + "subscriptionId": "q"}}
    assert [message["params"] for message in rig.take()] == [
        {"notifications": wanted | {"resourceSubscriptions": ["a://1"]}} | on_stream,
        {"uri": "a://1"} | on_stream,
        on_stream,
    ]
    rig.send(cancellation("q"))
    assert {name: rig.to(name)[-1]["params"]["requestId"] for name in "ab"} == streams


def test_a_task_is_followed_at_the_member_that_made_it():
    rig = Rig(a=tools("x"), b=tools("x"))
    rig.send(tool_call(1, "b__x"))
    rig.reply("b", 1, {"task": {"taskId": "t"}})
    rig.take()
    assert rig.ask("tasks/get", taskId="t") == [] and rig.to("b", "tasks/get")
    assert "error" in rig.ask("tasks/get", taskId="other")[0]


def batching_rig(**lists):
    rig = Rig(**lists)
    rig.ask("initialize", **HELLO | {"protocolVersion": "2025-03-26"})
    return rig


def test_a_batch_gets_one_array_when_its_last_request_has_ended():
    rig = batching_rig(a=tools("x"), b=tools("x"), c=tools("x"))
    calls = [tool_call(name, f"{name}__x") for name in "abc"]
    rig.send([*calls, request(1, "ping"), cancellation(1), 7, request(2, "initialize", HELLO)])
    rig.notify("a", "notifications/progress", during="a", progress=1)
    rig.reply("a", "a", {})
    rig.change("a", "c")
    assert {message["method"] for message in rig.take()} >= {"notifications/progress", CHANGED}
    assert rig.ask("ping") == [{"jsonrpc": "2.0", "id": "q", "result": {}}]
    rig.send(cancellation("c"))
    (replies,) = rig.take()
    codes = {reply["id"]: reply.get("error", {}).get("code") for reply in replies}
    assert codes == {"a": None, "b": -31002, 1: None, None: -32600, 2: -32600}
    assert not rig.client.retained and not rig.client.awaits_reply

    rig.send([cancellation("gone")], [])
    assert [reply["error"]["code"] for reply in rig.take()] == [-32600]
    rig.ask("initialize", **HELLO)
    rig.send(calls)
    assert [reply["id"] for reply in rig.take()] == [None]


def test_the_replies_that_wait_for_a_batch_are_bounded(monkeypatch):
    monkeypatch.setattr(client_port, "MAX_RETAINED", 1000)
    monkeypatch.setattr(state, "Policy", partial(Policy, max_reply=1000))
    rig = batching_rig(a=tools("x"))
    rig.send([tool_call(id, "a__x") for id in (1, 2)])
    for id in (1, 2):
        rig.reply("a", id, {"text": "x" * 600})
    ((first, second),) = rig.take()
    assert ("result" in first, second["id"], reason_of(second)) == (True, 2, "too_large")


def test_a_flood_is_bounded_and_spares_replies_and_other_members():
    rig = Rig(loud=tools("x"), quiet={})
    rig.listed()
    rig.send(tool_call(1, "loud__x"))
    for _ in range(100):
        rig.notify("loud", CHANGED)
        rig.notify("loud", "notifications/message", data="x" * (MAX_UNREAD_NOTIFICATIONS // 10))
    rig.wait(1)
    methods = [message["method"] for message in rig.take()]
    assert (methods.count(CHANGED), methods.count("notifications/message")) == (2, 10)
    rig.notify("quiet", "notifications/message", data="heard")
    rig.reply("loud", 1, {})
    assert len(rig.take()) == 2


@pytest.mark.parametrize("seed", range(20))
def test_each_request_gets_one_answer_whatever_the_members_do(seed):
    chance = random.Random(seed)
    offers = tools("x") | resources("x://1") | {"prompts/list": [{"name": "x"}]}
    rig = Rig(View("@g", search=True), silent="abc", a=offers, b=offers, c=offers)
    methods = [*LISTS, "initialize", "tools/call", "prompts/get", "completion/complete", "other"]
    methods += ["resources/read", "resources/subscribe", "resources/unsubscribe", "tasks/get"]
    texts = ["a__x", "b__x", "c__y", "call_tool", "x://1", "mcpd://b/x://1", "mcpd://", "", None, 7]

    def answer_one(may_fail):
        name, message = rig.sent.pop(chance.randrange(len(rig.sent)))
        if "id" not in message:
            return
        if may_fail and chance.random() < 0.2:
            rig.reply(name, message["id"], chance.choice([{"code": 1}, 3]), chance.random() < 0.5)
        elif message["method"] in ("initialize", *LISTS):
            rig.serve(name, message)
        else:
            rig.reply(name, message["id"], {})

    for id in range(60):
        params = {"name": chance.choice(texts), "uri": chance.choice(texts)}
        reference = params | {"type": chance.choice(["ref/prompt", "ref/resource"])}
        rig.send(
            request(id, chance.choice(methods), params | {"ref": reference, "arguments": params})
        )
        while rig.sent and chance.random() < 0.7:
            answer_one(may_fail=True)
        rig.wait(chance.choice([0, 0, 1]))
        if chance.random() < 0.1:
            present = chance.sample("abc", 2)
            rig.sent = [(name, message) for name, message in rig.sent if name in present]
            rig.change(*present)
    while rig.sent:
        answer_one(may_fail=False)
    assert Counter(message["id"] for message in rig.take() if "id" in message) == Counter(range(60))
    assert not rig.client.awaits_reply
