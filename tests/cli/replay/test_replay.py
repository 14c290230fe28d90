import json

import pytest
from support import (
    DEMO,
    MODERN_META,
    cancellation,
    everything,
    json_lines,
    recorded_server,
    request,
    shared,
    time_server,
    tool_call,
    wait_for,
)

from mcpd import McpdError
from mcpd.cli.replay import compare


def replay(mcpd, *flags, source="a", target="b", status=0):
    captured = mcpd("capture", source).stdout
    return mcpd("replay", target, "-", *flags, input=captured, status=status)


@pytest.fixture
def twins(mcpd):
    mcpd.puppet("a")
    mcpd.puppet("b")


def differences(recorded, now, *ignored):
    patterns = list(map(compare.parse_path, ignored))
    values = (compare.decode(f'{{"result":{text}}}') for text in (recorded, now))
    return list(map(str, compare.differences(*values, patterns)))


@pytest.mark.parametrize(
    ("recorded", "now", "found"),
    [
        ('{"a":1,"b":1.10,"c":"é"}', '{"c":"\\u00e9","b":11e-1,"a":1.0}', []),
        ("[NaN]", "[NaN]", []),
        (2**53, 2**53 + 1, [f"result: recorded {2**53}, now {2**53 + 1}"]),
        ("0.1", "0.10000000000000001", ["result: recorded 0.1, now 0.10000000000000001"]),
        (
            "[1,1]",
            '[true,"1"]',
            ["result[0]: recorded 1, now true", 'result[1]: recorded 1, now "1"'],
        ),
        ('{"a.b":null}', "{}", ['result["a.b"]: recorded null, now nothing']),
        ("[]", "[{}]", ["result[0]: recorded nothing, now {}"]),
        ("[]", "{}", ["result: recorded [], now {}"]),
        (r'"{\"t\":1}"', r'"{\"t\":2}"', ["result.t: recorded 1, now 2"]),
        ('"[1]"', '"[ 1]"', ['result: recorded "[1]", now "[ 1]"']),
    ],
)
def test_values_are_compared_as_json(recorded, now, found):
    assert differences(recorded, now) == found


def test_a_long_text_is_shown_where_it_differs():
    (found,) = differences(*(f'"{"x" * 900}{word}{"y" * 900}"' for word in ("old", "new")))
    assert "xoldy" in found and "xnewy" in found and len(found) < 300


@pytest.mark.parametrize(
    ("path", "left"),
    [
        *[(p, 1) for p in ("result.a", ".result.a[0].t", "result.a.0.t", "result.a[*].t")],
        *[("*.*.*.t", 1), ('result["x.y"]', 1), ("**.t", 0), ("result.t", 2), ("error", 2)],
    ],
)
def test_ignored_paths(path, left):
    recorded, now = (json.dumps({"a": [{"t": n}], "x.y": {"t": n}}) for n in (1, 2))
    assert len(differences(recorded, now, path)) == left


@pytest.mark.parametrize("path", ["", "time", "result..a", "result[", r'result["\x"]'])
def test_a_path_that_could_match_nothing_is_refused(path):
    with pytest.raises(McpdError, match="no path into a reply"):
        compare.parse_path(path)


def test_passes_on_the_same_server_and_names_the_field_on_a_changed_one(mcpd):
    changed = mcpd.folder / "changed.py"
    changed.write_text(
        "from mcpd import demo\ndemo._TOOLS['add'] = ('Sum.', demo._TOOLS['add'][1])\ndemo.main()"
    )
    for name, command in {"a": DEMO, "b": DEMO, "c": [DEMO[0], changed]}.items():
        mcpd("new", name, "--", *command)
    mcpd.shell("mcpd call a add a=1 b=2; mcpd tools a; mcpd capture a > f")
    done = mcpd("replay", "b", "f")
    assert (done.stdout, done.stderr) == ("", "2 replies compared, none different\n")
    title, field = mcpd("replay", "c", "f", status=1).stdout.splitlines()
    assert title.endswith(" tools/list (id 1)")
    assert field == '  result.tools[1].description: recorded "Add two numbers.", now "Sum."'
    mcpd("replay", "c", "f", "--ignore", "result.tools[*].description")


@pytest.mark.slow
def test_a_real_servers_time_is_ignored_inside_its_text(mcpd):
    mcpd("new", "a", "--", *time_server())
    mcpd("call", "a", "get_current_time", "timezone=UTC")
    (mcpd.folder / "f").write_text(mcpd("capture", "a").stdout.replace('\\"20', '\\"19'))
    assert "result.content[0].text.datetime: " in mcpd("replay", "a", "f", status=1).stdout
    mcpd("replay", "a", "f", "--ignore", "**.datetime", "--ignore", "**.day_of_week")


@pytest.mark.slow
def test_a_real_servers_task_is_polled_by_its_new_id(mcpd):
    mcpd("new", "a", "--", *everything())
    wire = mcpd.wire("a")
    params = {"name": "simulate-research-query", "arguments": {"topic": "x"}, "task": {}}
    task = wire.ask("tools/call", params)["result"]["task"]["taskId"]
    assert "result" in wire.ask("tasks/get", {"taskId": task})
    varying = [f"--ignore=**.{key}" for key in ("createdAt", "lastUpdatedAt", "statusMessage")]
    replay(mcpd, *varying, "--ignore=**.status", target="a")
    polls = [e["message"] for e in json_lines(mcpd("capture", "a").stdout)]
    assert len({m["params"]["taskId"] for m in polls if m.get("method") == "tasks/get"}) == 2


def test_a_shared_conversation_replays_as_it_is(mcpd):
    file = shared("conversations/002_*")
    messages = [line["message"] for line in json_lines(file.read_text(encoding="utf-8"))]
    mcpd("new", "s", "--", *recorded_server(mcpd, messages))
    assert mcpd("replay", "s", file).stderr == "8 replies compared, none different\n"
    messages[-1]["error"]["code"] = -1
    mcpd("new", "t", "--", *recorded_server(mcpd, messages))
    assert "error.code: recorded -32022, now -1" in mcpd("replay", "t", file, status=1).stdout


def test_clients_with_the_same_ids_overlap_as_they_did(mcpd, twins):
    gate = mcpd.folder / "gate"
    first, second = mcpd.wires("a", 2)
    first.send(tool_call(1, "wait", path=str(gate)))
    wait_for(lambda: mcpd.journal("a", "tools/call"))
    second.send(tool_call(1, "shell", command=f"touch {gate}"))
    assert first.reply(1) != second.reply(1)
    gate.unlink()
    assert replay(mcpd, "--timeout", 60).stderr == "2 replies compared, none different\n"
    assert len({e["client"] for e in json_lines(mcpd("capture", "b").stdout)} - {"mcpd"}) == 2
    assert len(mcpd.journal("b", "initialize")) == 1


def test_requests_without_a_reply_of_the_server_are_not_sent(mcpd, twins):
    wire = mcpd.wire("a")
    wire.call("crash")
    wire.send(tool_call(1, "wait"), cancellation(1), tool_call(2, "wait"))
    wire.send(tool_call(3, "echo", delay=0.2), tool_call(3, "echo", delay=0.2))
    wire.reply(3), wire.reply(3)
    wire.send(tool_call(1, "echo", message="same id again"))
    wire.reply(1)
    notes = replay(mcpd).stderr
    for part in ("1 request: cancelled", "1 request: unanswered", "1 request: failed by mcpd"):
        assert part in notes
    assert "2 requests: open at once" in notes and "1 reply compared" in notes
    assert len(mcpd.journal("b", "tools/call")) == 1


@pytest.mark.parametrize("flags", [[], ["--modern"]])
def test_questions_get_their_recorded_answers(mcpd, flags):
    mcpd.puppet("a", *flags)
    mcpd.puppet("b", *flags)
    mcpd("call", "a", "ask", "rounds=2", "--answer", '{"name":"Ada"}')
    mcpd("call", "a", "ask")
    wire = mcpd.wire("a")
    wire.send(first := tool_call(1, "ask", MODERN_META))
    asked = wire.reply(1)["result"]
    answers = {key: {"action": "cancel"} for key in asked["inputRequests"]}
    retry = first["params"] | {"requestState": asked["requestState"], "inputResponses": answers}
    assert "cancel" in str(wire.ask("tools/call", retry)["result"]["content"])
    assert replay(mcpd).stderr == "4 replies compared, none different\n"


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_question_more_or_less_is_a_difference_not_a_hang(mcpd, twins, rounds):
    mcpd("call", "a", "ask", "rounds:=1", "--answer", '{"name":"Ada"}')
    captured = mcpd("capture", "a").stdout.replace('"rounds":1', f'"rounds":{rounds}')
    assert "result.content[0].text[" in mcpd("replay", "b", "-", input=captured, status=1).stdout


def test_listens_and_pages(mcpd):
    mcpd.puppet("a", "--modern")
    mcpd.puppet("b", "--modern", "--cursors", '["other"]')
    wire = mcpd.wire("a")
    wanted = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
    wire.send(request(1, "subscriptions/listen", wanted))
    wire.expect("notifications/subscriptions/acknowledged")
    mcpd("tools", "a")
    assert replay(mcpd).stderr == "3 replies compared, none different\n"


def test_a_capture_may_begin_midway_hold_nan_and_be_cut(mcpd, twins):
    for word in ("one", "two"):
        mcpd("call", "a", "echo", f"message={word}")
    mcpd("call", "a", "raw", 'out={"jsonrpc":"2.0","id":$ID,"result":{"n":NaN}}\n', "reply:=false")
    mcpd("call", "a", "echo", "message=日本語")
    data = mcpd("capture", "a", "-n", 7).stdout.encode()
    *whole, last_request, _ = data.splitlines(keepends=True)
    for cut in (1, 5, 9, 60, last_request.index("本".encode()) + 1, -3):
        done = mcpd("replay", "b", "-", input=b"".join([*whole, last_request[:cut]]))
        assert "line 6 of stdin: it is cut short" in done.stderr and "2 replies" in done.stderr
    torn_in_the_middle = b"".join([whole[0], last_request[:70], b"\n", *whole[1:]])
    assert "2 replies" in mcpd("replay", "b", "-", input=torn_in_the_middle).stderr


def test_files_as_people_save_them(mcpd, twins):
    mcpd("call", "a", "echo", "message=é")
    text = mcpd("capture", "a").stdout
    for data in (
        f"\ufeff# a note\n\n{text}".replace("\n", "\r\n"),
        text.encode("utf-16"),
        text.rstrip(),
        json.dumps(json_lines(text), indent=2),
    ):
        assert mcpd("replay", "b", "-", input=data).stderr == "1 reply compared, none different\n"
    broken = text.replace('"method":', '"method"', 1)
    assert "line 1, column" in mcpd("replay", "b", "-", input=broken, status=2).stderr


def test_nothing_to_compare_is_no_pass(mcpd, twins):
    for text in ("", json.dumps(request(1, "ping")), mcpd("capture", "a").stdout):
        assert "nothing to compare" in mcpd("replay", "b", "-", input=text, status=2).stderr
    assert "No such file" in mcpd("replay", "b", "missing", status=2).stderr


def test_a_server_that_is_stopped_or_dies_is_exit_3(mcpd, twins):
    mcpd("call", "a", "fail", status=1)
    deadly = mcpd("capture", "a").stdout.replace('"name":"fail"', '"name":"crash"')
    assert "status 7" in mcpd("replay", "b", "-", input=deadly, status=3).stdout
    mcpd("stop", "b")
    assert "b is stopped" in replay(mcpd, status=3).stderr
    replay(mcpd, target="nobody", status=2)
