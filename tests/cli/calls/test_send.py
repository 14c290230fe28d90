import json

import pytest
from support import (
    MODERN_META,
    Wire,
    cancellation,
    json_lines,
    reason_of,
    request,
    text_of,
    tool_call,
    wait_for,
)

MESSAGES = [tool_call(1, "echo", message="é\u2028日"), tool_call("b", "echo", message="two")]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in MESSAGES)
PRETTY = "\n".join(json.dumps(message, indent=2) for message in MESSAGES)
FORMS = {
    "lines": LINES.encode(),
    "bom": LINES.encode("utf-8-sig"),
    "crlf": PRETTY.replace("\n", "\r\n").encode(),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": LINES.encode("utf-16-be"),
    "blank lines and comments": f"\n# one\n\n{LINES}\n// done".encode(),
    "in a row": LINES.replace("\n", "").encode(),
    "array": json.dumps(MESSAGES, indent=1).encode(),
    "no jsonrpc": LINES.replace('"jsonrpc": "2.0", ', "").encode(),
}


@pytest.fixture
def puppet(mcpd):
    mcpd.puppet()
    return mcpd


def test_messages_as_people_save_them_work_like_clean_ones(puppet):
    for form, data in FORMS.items():
        (puppet.folder / "saved").write_bytes(data)
        for done in (puppet("send", "p", input=data), puppet.shell("mcpd send p < saved")):
            replies = [(reply["id"], text_of(reply)) for reply in json_lines(done.stdout)]
            assert replies == [(1, "é\u2028日"), ("b", "two")], form


def test_bad_json_gets_its_place_and_nothing_is_sent(puppet):
    (puppet.folder / "bad").write_text(LINES + '{"id": 3,\n  "method" 1}\n')
    assert "line 4, column 12" in puppet.shell("mcpd send p < bad", status=2).stderr
    assert "argument 2: line 1, column 2" in puppet("send", "p", LINES, "{", status=2).stderr
    assert (
        "column 36: NaN"
        in puppet("send", "p", '{"id":1,"method":"x","params":{"a":NaN}}', status=2).stderr
    )
    assert not puppet.journal(method="tools/call")


def test_a_pipe_is_answered_up_to_its_first_fault(puppet):
    done = puppet("send", "p", input=LINES + "{oops}\n", status=2)
    assert len(json_lines(done.stdout)) == 2
    assert "line 3" in done.stderr


def test_every_request_is_sent_after_a_failure(puppet):
    messages = [request(1, "nope"), tool_call(2, "fail"), tool_call(3, "echo")]
    done = puppet("send", "p", *map(json.dumps, messages), status=1)
    assert [reply["id"] for reply in json_lines(done.stdout)] == [1, 2, 3]
    puppet("send", "p", json.dumps(tool_call(2, "fail")), status=1)


def test_a_coprocess_converses_and_answers_questions(puppet):
    process = puppet.spawn("send", "p")
    wire = Wire(process.stdout, process.stdin)
    assert wire.initialize(elicitation={})["result"]["serverInfo"]["name"] == "puppet"
    wire.send(tool_call(1, "ask"))
    wire.send({"id": wire.expect("elicitation/create")["id"], "result": {"action": "cancel"}})
    assert json.loads(text_of(wire.reply(1))) == [{"action": "cancel"}]
    process.stdin.close()
    assert process.wait() == 0


def test_notifications_are_printed_with_all(puppet):
    call = json.dumps(tool_call(1, "echo", {"progressToken": "t"}, steps=2))
    assert len(json_lines(puppet("send", "p", call).stdout)) == 1
    *progress, _ = json_lines(puppet("send", "p", "--all", call).stdout)
    assert [note["params"]["progressToken"] for note in progress] == ["t", "t"]


def test_the_timeout_bounds_each_request(puppet):
    messages = map(json.dumps, [tool_call(1, "wait"), tool_call(2, "echo", message="on")])
    first, second = json_lines(puppet("send", "p", "--timeout", "3", *messages, status=124).stdout)
    assert (reason_of(first), text_of(second)) == ("timeout", "on")


def test_no_wait_leaves_the_reply_to_the_capture(puppet):
    gate = puppet.folder / "gate"
    assert (
        puppet("send", "p", "--no-wait", json.dumps(tool_call(5, "wait", path=str(gate)))).stdout
        == ""
    )
    assert puppet.status()["in_flight"] == 1
    gate.touch()
    wait_for(lambda: "released" in puppet("capture", "p", "-n", "1").stdout)
    wait_for(lambda: puppet.status()["clients"] == 0)
    assert not puppet.journal(method="notifications/cancelled")


def test_a_listen_is_awaited_only_until_it_is_acknowledged(puppet):
    params = {"_meta": MODERN_META, "notifications": {"toolsListChanged": True}}
    acknowledgement = puppet.json(
        "send", "p", json.dumps(request(1, "subscriptions/listen", params))
    )
    assert acknowledgement["params"]["notifications"] == {"toolsListChanged": True}


def test_a_capture_can_be_sent_again(puppet):
    reply = '{"jsonrpc":"2.0","id":$ID,"result":{"n":NaN}}'
    puppet("call", "p", "raw", f"out={reply}\n", "reply:=false")
    puppet("call", "p", "echo", "message=again")
    replies = json_lines(puppet.shell("mcpd capture p > f; mcpd send p < f").stdout)
    assert text_of(replies[-1]) == "again"


def test_a_captured_cancellation_touches_only_its_own_clients_request(puppet):
    captured = [("c1", tool_call(4, "echo", message="kept", delay=0.2)), ("mcpd", cancellation(4))]
    lines = [
        json.dumps({"client": who, "direction": "client_to_server", "message": m})
        for who, m in captured
    ]
    assert text_of(puppet.json("send", "p", *lines)) == "kept"


def test_a_closed_pipe_hides_no_failure(puppet):
    for command in ("call p fail --json", f"send p '{json.dumps(tool_call(1, 'fail'))}'"):
        assert puppet.shell(f"set -o pipefail; mcpd {command} | true", status=1).stderr == ""


def test_a_request_without_an_id_gets_one_and_a_notification_does_not(puppet):
    messages = [{"method": "tools/list"}, {"method": "notifications/hello"}, request(1, "ping")]
    listed, pong = json_lines(puppet("send", "p", *map(json.dumps, messages)).stdout)
    assert (listed["id"], pong["id"]) == (2, 1)
    assert listed["result"]["tools"]
    assert puppet.json("send", "p", input='{"method":"ping"}')["result"] == {}


def test_a_huge_file_is_refused_unread(mcpd):
    with open(mcpd.folder / "huge", "wb") as file:
        file.truncate(700 << 20)
    for command in ("send p < huge", "replay p huge", "mock huge"):
        said = mcpd.shell(f"ulimit -d 200000; mcpd {command}", status=2).stderr
        assert "too large: mcpd reads at most 256 MiB" in said
