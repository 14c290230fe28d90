import json
import re
import stat

import pytest
from pty_support import CTRL_C, CTRL_D, ENTER, ESCAPES, ESCAPES_SHOWN, TAB, UP, Terminal
from support import MCPD, MODERN_META, everything, request, tool_call, wait_for

from mcpd.cli.console import input_line


@pytest.fixture
def console(mcpd):
    mcpd.puppet()
    with Terminal(mcpd, "attach", "p") as terminal:
        terminal.prompts("p> ")
        yield terminal


def test_shows_every_clients_calls_with_their_time_and_stderr(mcpd, console):
    first, second = mcpd.wires("p", 2)
    first.send(tool_call(1, "echo", message="slow one", delay=0.3))
    second.send(tool_call(1, "fail"))
    mcpd("call", "p", "raw", "err=a warning\n")
    console.shows("→ #1 echo message='slow one' delay=0.3")
    took = re.search(r"([\d.]+) (m?s) slow one", console.shows("← #1 echo", "slow one"))
    assert float(took[1]) * {"ms": 0.001, "s": 1}[took[2]] >= 0.299
    console.shows("← #1 fail", "failed it failed")
    console.shows("stderr a warning")
    assert (console.colour_of("← #1 echo"), console.colour_of("← #1 fail")) == ("green", "red")


def test_begins_with_what_came_last(mcpd):
    mcpd.puppet()
    mcpd("call", "p", "echo", "message=earlier")
    with Terminal(mcpd, "attach-session", "-t", "p") as console:
        console.shows("← #1 echo", "earlier")


def test_a_typed_call_gets_its_types_and_is_shown_once(mcpd, console):
    console.type("typed text=007 count=007 'items:=[1, 2]'" + ENTER)
    console.shows('{"text": "007", "count": 7, "items": [1, 2]}')
    mcpd("call", "p", "echo", "message=later")
    console.shows("←", "later")
    assert [line.split()[1] for line in console.lines if "#1 typed" in line] == ["you", "you"]


def test_raw_json_may_be_pasted_pretty_printed(console):
    message = json.dumps(tool_call("x", "result", value={"n": 2**70, "s": "y" * 60}), indent=2)
    console.type(f"\x1b[200~{message}\x1b[201~{ENTER}")
    console.shows(f'  "n": {2**70},')


def test_bad_input_is_named_and_the_console_goes_on(console):
    for text, complaint in {
        "ecko": "did you mean 'echo'",
        "echo steps=many": "steps must be integer",
        "echo message='open": "no closing quotation",
        "echo message@missing.txt": "No such file",
        "echo message@-": "name a file",
        '{"id":1,': "invalid JSON",
        '{"id":1,"method":"nope"}': "failed",
    }.items():
        console.type(text + ENTER)
        console.shows(complaint)
    console.prompts("p> ")


def test_ctrl_c_cancels_the_call_and_ctrl_d_leaves_the_server_running(mcpd, console):
    pid = mcpd.status()["pid"]
    console.type("wait" + ENTER)
    console.prompts("p (1 running)> ")
    (call,) = wait_for(lambda: mcpd.journal("p", "tools/call"))
    console.type(CTRL_C)
    console.prompts("p> ")
    (cancelled,) = wait_for(lambda: mcpd.journal("p", "notifications/cancelled"))
    assert cancelled["params"]["requestId"] == call["id"]
    console.type("half a line")
    console.prompts("p> half a line")
    console.type(CTRL_C + CTRL_D)
    console.ends()
    assert mcpd.status()["pid"] == pid


def test_a_listen_is_no_running_call(mcpd, console):
    params = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
    console.type(json.dumps(request(9, "subscriptions/listen", params)) + ENTER)
    console.shows("acknowledged")
    console.prompts("p> ")
    console.type(CTRL_C)
    console.shows("→ cancelled", '"requestId":9')


def test_tab_completes_tools_arguments_and_values(console):
    for keys, line in [("typ", "typed "), ("fl", "typed flag="), ("t", "typed flag=true ")]:
        console.type(keys + TAB)
        console.prompts(f"p> {line}")
    console.type(TAB)
    console.shows("ratio=", "number")
    assert console.text.count("flag=") == 1


def test_history_is_private_and_outlasts_the_console(mcpd, console):
    console.type(f"echo message=kept{ENTER} echo message=secret{ENTER}")
    console.shows("← #2 echo")
    file = mcpd.home / "state" / "history" / "p"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    with Terminal(mcpd, "attach", "p") as again:
        again.shows("Ctrl-D detaches")
        again.type(UP)
        again.prompts("p> echo message=kept")


@pytest.mark.parametrize(
    ("keys", "result"),
    [
        ("Ada" + ENTER, '[{"action": "accept", "content": {"name": "Ada"}}]'),
        (CTRL_D, '[{"action": "decline"}]'),
    ],
)
def test_an_elicitation_is_asked(console, keys, result):
    console.type("ask" + ENTER)
    console.prompts("name (string): ")
    console.type(keys)
    console.shows(result)
    console.prompts("p> ")


def test_a_question_ends_with_its_server(mcpd, console):
    console.type("ask" + ENTER)
    console.prompts("name (string): ")
    mcpd("restart", "p")
    console.shows("withdrawn")
    console.prompts("p> ")
    console.type("echo message=again" + ENTER)
    console.until(lambda: "again" in console.lines)


def test_escape_sequences_are_shown_not_obeyed(mcpd, console):
    (mcpd.folder / "text").write_text(ESCAPES, encoding="utf-8")
    mcpd("call", "p", "raw", f"err={ESCAPES.encode().decode('latin-1')}\n")
    console.shows("stderr", ESCAPES_SHOWN)
    mcpd("call", "p", "echo", "message@text", "steps=1")
    console.shows("← #1 echo", ESCAPES_SHOWN)
    console.shows("progress 1 of 1", ESCAPES_SHOWN)
    mcpd.wire().ask(ESCAPES + "\ud800")
    console.shows("←", ESCAPES_SHOWN, "error -32601")
    console.type("echo message@text" + ENTER)
    console.until(lambda: ESCAPES_SHOWN in console.lines)
    assert console.obeyed_no_escapes()


def test_a_huge_message_takes_one_line_and_ones_own_is_cut(mcpd, console):
    mcpd("call", "p", "big", "size=5000000")
    assert console.shows("← #1 big", "[5,000,0").endswith("x…")
    console.type("big size=500000" + ENTER)
    console.shows("cut here")
    assert len(console.raw) < 100_000


def test_a_flood_is_thinned_and_ones_own_answer_gets_through(mcpd, console):
    mcpd("send", "p", "-j", 50, input="".join(json.dumps(request(n, "ping")) for n in range(3000)))
    console.shows("messages not shown")
    assert console.raw.count(b"ping") < 3000
    mcpd("call", "p", "flood", "fd=2", "unit=noise and more noise\n")
    console.shows("log lines not shown")
    console.type("typed text=through" + ENTER)
    console.until(lambda: b'{"text": "through"}' in console.raw)
    console.type(CTRL_D)
    console.ends()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [(["kill", "p"], 3, "p was removed"), (["daemon", "stop"], 4, "the daemon has stopped")],
)
def test_ends_with_its_server_or_daemon(mcpd, console, words, status, message):
    mcpd(*words)
    console.ends(status)
    assert message in console.text


def test_sigterm_gives_the_terminal_back(console):
    console.shows("Ctrl-D detaches")
    console.process.terminate()
    console.ends()


def test_no_color(mcpd):
    mcpd.puppet()
    with Terminal(mcpd, "attach", "p", env={"NO_COLOR": "1"}) as console:
        mcpd("call", "p", "fail", status=1)
        console.shows("it failed")
        assert not console.colours


def test_needs_a_terminal_and_a_server(mcpd):
    assert "needs a terminal" in mcpd("attach", "p", status=2).stderr
    assert not mcpd.daemons()
    mcpd.puppet("puppet")
    with Terminal(mcpd, "attach", "pupet") as console:
        console.ends(2)
        assert "did you mean 'puppet'" in console.text


@pytest.mark.slow
def test_on_a_real_server(mcpd):
    mcpd("new", "e", "--", *everything())
    with Terminal(mcpd, "attach", "e") as console:
        console.prompts("e> ")
        console.type("get-su" + TAB)
        console.prompts("e> get-sum ")
        console.type("a=20 b=22" + ENTER)
        console.shows("The sum of 20 and 22 is 42")


def test_no_other_client_can_end_the_console(mcpd, console):
    wire = mcpd.wire()
    for depth in range(940, 1010, 3):
        nested = b"[" * depth + b"]" * depth
        wire.send(b'{"method":"notifications/progress","params":{"progress":%b}}' % nested)
    wire.send(
        *({}, {"id": 1}, {"method": None}, {"method": [1]}, {"id": {}, "result": 1}),
        *(request(2, "tools/call", params) for params in (7, {"name": {}, "arguments": []})),
    )
    wire.call("echo", message="still here")
    console.shows("←", "still here")


def test_ends_when_its_terminal_closes(mcpd):
    mcpd.puppet()
    script = f"trap '' HUP; exec {MCPD} attach p"
    with Terminal(mcpd, "-c", script, program="sh") as console:
        console.shows("Ctrl-D detaches")
        console.hang_up()
        wait_for(lambda: console.process.poll() is not None)
    assert mcpd.wait_for_state("p", "ready")["clients"] == 0


def test_help_lists_methods_and_bare_json_work(console):
    for text, answer in {
        "help": "send raw JSON-RPC",
        "tools": "close_stdout",
        "resources/subscribe uri=u": "← #3 resources/subscribe",
        'mirror p:={"a": "b c"}': """p={"a": "b c"}""",
        '{"method":"ping"}': "← #5 ping",
    }.items():
        console.type(text + ENTER)
        console.shows(answer)
    assert not [line for line in console.lines if "has no tool" in line or "failed" in line]


def test_json_keeps_its_quotes_and_the_rest_is_split_as_by_a_shell():
    line = r"""t a:={"k": "it's"} b=["x y"] c:="s t" 'd:=[1, 2]' e:="[1, 2]" f="g h" i={j} k=l\ m"""
    assert input_line.split(line) == [
        *("t", """a:={"k": "it's"}""", 'b=["x y"]', 'c:="s t"'),
        *("d:=[1, 2]", "e:=[1, 2]", "f=g h", "i={j}", "k=l m"),
    ]
