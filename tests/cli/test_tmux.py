import json
import shlex

from support import PUPPET, json_lines, text_of, tool_call


def new_session(mcpd, name="t", *options):
    mcpd("new-session", "-d", "-s", name, *options, shlex.join(PUPPET))


def test_a_long_line_comes_back_whole_with_no_echo_and_no_sleep(mcpd):
    new_session(mcpd)
    message = "x" * (100 << 10)
    mcpd(
        "send-keys", "-t", "t", json.dumps(tool_call(1, "echo", message=message, delay=0.5)), "C-m"
    )
    (reply,) = json_lines(mcpd("capture-pane", "-t", "t", "-pJ", "-S", "-100").stdout)
    assert text_of(reply) == message


def test_a_line_goes_out_only_at_enter(mcpd):
    new_session(mcpd)
    mcpd(
        "send-keys",
        "-t",
        "t",
        "junk",
        "C-u",
        '{"id":1,"method":"tools/call","params":{"name":"echo",',
    )
    mcpd("send-keys", "-t", "t:0", "-l", '"arguments":{"message":"', "Enter", '"}}}')
    assert mcpd("capture-pane", "-t", "t", "-p").stdout == ""
    mcpd("send-keys", "-t", "t", "Enter")
    mcpd("send-keys", "-t", "t", "{oops", "C-d", "C-M")
    received = {
        reply["id"]: reply for reply in json_lines(mcpd("capture-pane", "-p", "-t", "t").stdout)
    }
    assert (text_of(received[1]), received[None]["error"]["code"]) == ("Enter", -32700)


def test_a_pretty_printed_message_can_be_typed(mcpd):
    new_session(mcpd, "t", "-e", "WHO=me", "-c", "/")
    mcpd("send-keys", "-t", "t", json.dumps(tool_call(1, "about"), indent=2), "C-m")
    about = json.loads(text_of(mcpd.json("capture-pane", "-t", "t", "-p")))
    assert (about["cwd"], about["env"]["WHO"]) == ("/", "me")


def test_a_reply_larger_than_the_history_is_kept(mcpd):
    new_session(mcpd)
    mcpd("send-keys", "-t", "t", json.dumps(tool_call(1, "big", size=30 << 20)), "C-m")
    assert len(text_of(mcpd.json("capture-pane", "-t", "t", "-p"))) == 30 << 20


def test_capture_pane_prints_what_it_has_when_time_is_up(mcpd):
    new_session(mcpd)
    mcpd(
        "send-keys",
        "-t",
        "t",
        '{"id":1,"method":"ping"}',
        "C-m",
        json.dumps(tool_call(2, "wait")),
        "C-m",
    )
    assert mcpd.json("capture-pane", "-t", "t", "-p", "--timeout", "1", status=124)["id"] == 1


def test_kill_server_spares_what_new_session_did_not_make(mcpd):
    mcpd("has-session", "-t", "t", status=1)
    assert not mcpd.daemons()
    mcpd.puppet("editor")
    new_session(mcpd, "t")
    new_session(mcpd, "u")
    mcpd("has-session", "-t", "t")
    mcpd("kill-session", "-t", "u")
    assert mcpd("list-sessions").stdout == "editor: ready\nt: ready\n"
    mcpd("kill-server")
    assert mcpd("list-sessions", "-F", "#S").stdout == "editor\n"
