"""`call` and the other plain commands, as a person at a terminal sees them."""

import json

import pytest
from pty_support import CTRL_C, CTRL_D, ENTER, ESCAPES, ESCAPES_SHOWN, Terminal
from support import PUPPET, everything, wait_for

from mcpd.cli.ui import form


def progress_call(mcpd, *notes):
    """The words of a call that reports that progress, and never returns."""
    lines = [
        json.dumps(
            {"jsonrpc": "2.0", "method": "notifications/progress"}
            | {"params": {"progressToken": "$ID"} | note}
        ).replace('"$ID"', "$ID")
        for note in notes
    ]
    mcpd.puppet()
    return "call", "p", "raw", "reply:=false", "out=" + "\n".join([*lines, ""])


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_progress_is_a_bar_that_ctrl_c_clears(mcpd, env):
    words = progress_call(mcpd, {"progress": 1, "total": 4, "message": f"[red]{ESCAPES}"})
    with Terminal(mcpd, *words, env=env) as terminal:
        terminal.shows("━", "25%", f"[red]{ESCAPES_SHOWN}")
        assert bool(terminal.colours) == (not env)
        terminal.type(CTRL_C)
        terminal.ends(130)
        assert "25%" not in terminal.text and terminal.obeyed_no_escapes()
    assert wait_for(lambda: mcpd.journal("p", "notifications/cancelled"))


@pytest.mark.parametrize(
    "odd",
    [
        {"progress": float("nan"), "total": float("inf")},
        {"progress": 10**400, "total": 0},
        {"progress": "half", "total": -1},
        {"progress": 7, "total": 2},
    ],
)
def test_odd_progress_breaks_nothing(mcpd, odd):
    with Terminal(
        mcpd, *progress_call(mcpd, odd | {"message": "odd \ud800" + "y" * 999})
    ) as terminal:
        terminal.shows(r"odd \ud800")
        terminal.type(CTRL_C)
        terminal.ends(130)


def test_only_the_answer_stays_on_the_screen(mcpd):
    mcpd.puppet()
    with Terminal(mcpd, "call", "p", "echo", "message=done", "steps=3") as terminal:
        terminal.ends()
        assert terminal.text == "done" and b"%" in terminal.raw


@pytest.mark.parametrize("flags", [[], ["--modern"]])
def test_an_elicitation_is_a_prompt(mcpd, flags):
    mcpd.puppet("p", *flags)
    with Terminal(mcpd, "call", "p", "ask", f"message={ESCAPES}", "rounds=2") as terminal:
        terminal.prompts("name (string): ")
        terminal.type(ENTER)
        terminal.shows("name is required")
        terminal.type("Zoë" + ENTER)
        terminal.until(lambda: terminal.text.count(ESCAPES_SHOWN) == 2)
        terminal.type(CTRL_D)
        terminal.ends()
        answers = [{"action": "accept", "content": {"name": "Zoë"}}, {"action": "decline"}]
        assert json.loads(terminal.text.splitlines()[-1]) == answers
        assert terminal.obeyed_no_escapes()


def test_ctrl_c_at_a_prompt_cancels_the_call(mcpd):
    mcpd.puppet()
    with Terminal(mcpd, "call", "p", "ask") as terminal:
        terminal.prompts("name (string): ")
        terminal.type(CTRL_C)
        terminal.ends(130)
    wait_for(lambda: mcpd.status()["in_flight"] == 0)


@pytest.mark.slow
def test_a_real_servers_form(mcpd):
    mcpd("new", "e", "--", *everything())
    with Terminal(mcpd, "call", "e", "trigger-elicitation-request", rows=200) as terminal:
        terminal.until(lambda: terminal.cursor_line.endswith("): "))
        terminal.type("Ada" + ENTER + "y" + ENTER * 30)
        terminal.ends()
        assert '"name": "Ada"' in terminal.text and '"check": true' in terminal.text


def fill(question, *typed):
    said = []
    dialogue = form.fill(question, said.append)
    said.append(next(dialogue))
    with pytest.raises(StopIteration) as end:
        for line in typed:
            said.append(dialogue.send(line))
    return end.value.value, said


def test_a_form_asks_again_until_each_value_fits():
    fields = {
        "age": {"type": "integer"},
        "size": {"oneOf": [{"const": "s"}, {"const": "m"}]},
        "sure": {"type": "boolean", "default": False},
        "note": {"type": "string"},
    }
    schema = {"properties": fields, "required": ["age"]}
    result, said = fill({"requestedSchema": schema}, "old", "41", "xl", "m", "", "")
    assert result == {"action": "accept", "content": {"age": "41", "size": "m", "sure": False}}
    assert {"  age must be integer, not 'old'", "  size must be one of s, m"} <= set(said)


def test_a_url_elicitation_shows_its_url():
    question = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"}
    result, said = fill(question, "y")
    assert result == {"action": "accept"} and "https://example.com/in" in said
    assert fill(question, "")[0] == {"action": "decline"}


def test_no_command_lets_a_server_drive_the_terminal(mcpd):
    mcpd("new", "p", "--", *PUPPET, f"--unused={ESCAPES}")
    mcpd("call", "p", "raw", f"err={ESCAPES.encode().decode('latin-1')}\n")
    mcpd("call", "p", "grow", f"name={ESCAPES}")
    failure = {"content": [{"type": "text", "text": ESCAPES}], "isError": True}
    for status, *words in [
        (0, "call", "p", ESCAPES, f"message={ESCAPES}"),
        (0, "call", "p", "echo", f"message={ESCAPES}", "--json"),
        (1, "call", "p", "result", f"value:={json.dumps(failure)}"),
        (0, "logs", "p"),
        (0, "capture", "p", "-n", "1"),
        (0, "tools", "p"),
        (0, "tools", "p", ESCAPES),
        (0, "ls"),
        (0, "status", "p"),
    ]:
        with Terminal(mcpd, *words, columns=400) as terminal:
            terminal.ends(status)
            assert ESCAPES_SHOWN in terminal.text and terminal.obeyed_no_escapes(), words
            assert "red" not in terminal.colours


@pytest.mark.parametrize(("env", "colours"), [({}, {"green"}), ({"NO_COLOR": "1"}, set())])
def test_ls_obeys_no_color(mcpd, env, colours):
    mcpd.puppet()
    with Terminal(mcpd, "ls", env=env) as terminal:
        terminal.ends()
        assert "ready" in terminal.text and terminal.colours == colours


@pytest.mark.parametrize("options", [[], ["-v"]])
def test_a_call_at_a_terminal_can_be_asked_to_open_an_address(mcpd, options):
    mcpd.puppet("p", "--modern")
    with Terminal(mcpd, "call", "p", "echo", *options) as terminal:
        terminal.ends()
    (call,) = mcpd.journal("p", "tools/call")
    declared = call["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
    assert "url" in declared["elicitation"]
