"""`wait`, `--all`, and what is shown while a server starts."""

import shlex

from pty_support import ESCAPES, ESCAPES_SHOWN, Terminal
from support import PUPPET, wait_for

SIGN_IN = "sign in at https://example.com/device"


def gated(gate, says=SIGN_IN):
    """A server that says something, and then starts only once the file `gate` exists."""
    script = f'echo "$0" >&2; until [ -e {gate} ]; do sleep 0.05; done; exec {shlex.join(PUPPET)}'
    return ["sh", "-c", script, says]


def states(mcpd):
    return {server["name"]: server["state"] for server in mcpd.json("ls", "--json")}


def test_wait_ends_when_all_are_ready_or_one_is_not_going_to_be(mcpd):
    mcpd.puppet("quick")
    mcpd("new", "slow", "--no-wait", "--", *gated("open"))
    mcpd("new", "bad", "--no-wait", "--", "sh", "-c", "echo no key >&2; exit 5")
    said = mcpd("wait", "slow", "bad", status=3).stderr
    assert said == "mcpd: bad exited with status 5\n  no key\n"
    assert "did you mean 'slow'" in mcpd("wait", "quick", "slwo", status=2).stderr

    wait_for(lambda: mcpd.status("slow")["last_stderr"])
    waiter = mcpd.spawn("wait", "quick", "slow")
    said = mcpd("wait", "quick", "slow", "--timeout", "1s", status=124).stderr
    assert said == f"mcpd: timed out after 1s\nslow is starting: {SIGN_IN}\n"
    assert waiter.poll() is None
    (mcpd.folder / "open").touch()
    assert (waiter.communicate(), waiter.returncode) == ((b"", b""), 0)

    mcpd("stop", "quick")
    assert "quick is stopped; run: mcpd start quick" in mcpd("wait", "quick", status=3).stderr


def test_a_timeout_has_the_last_stderr_line(mcpd):
    mcpd("daemon", "start")
    limited = ("--set", "start_timeout=1s")
    assert SIGN_IN in mcpd("new", "own", *limited, "--", *gated("never"), status=3).stderr
    mcpd("new", "p", "--no-wait", "--", *gated("never"))
    wait_for(lambda: mcpd.status()["last_stderr"])
    for words in (["new", "p", "--", *gated("never")], ["start", "p"], ["start", "--all"]):
        said = mcpd(words[0], "--timeout", "500ms", *words[1:], status=124).stderr
        assert said.endswith(f"\np is starting: {SIGN_IN}\n")


def test_a_spinner_shows_the_last_stderr_line_and_leaves_no_trace(mcpd):
    with Terminal(mcpd, "add", "p", "--", *gated("open", SIGN_IN + ESCAPES)) as terminal:
        terminal.shows(f"p is starting: {SIGN_IN}{ESCAPES_SHOWN}")
        (mcpd.folder / "open").touch()
        terminal.ends()
        assert terminal.text.startswith("p is ready") and "\n" not in terminal.text
        assert terminal.obeyed_no_escapes()


def test_all_means_every_server_at_once(mcpd):
    # Each of the two starts only after the other has begun to.
    def meeting(own, other):
        return ["sh", "-c", f'touch {own}; exec "$@"', "sh", *gated(other)]

    lazy = {"autostart": False, "cwd": str(mcpd.folder)}
    mcpd.configure(
        a={"command": meeting("a", "b")} | lazy,
        b={"command": meeting("b", "a")} | lazy,
        bad={"command": "no-such-program"} | lazy,
    )
    mcpd("stop", "--all")
    assert not mcpd.daemons()
    assert "no-such-program" in mcpd("start", "--all", status=3).stderr
    assert states(mcpd) == {"a": "ready", "b": "ready", "bad": "failed"}

    mcpd("stop", "bad")
    before = {mcpd.status(name)["pid"] for name in "ab"}
    mcpd("restart", "--all", status=3)
    assert len(before | {mcpd.status(name)["pid"] for name in "ab"} - {None}) == 4
    mcpd("stop", "--all")
    assert set(states(mcpd).values()) == {"stopped"}

    assert "--all takes no NAME" in mcpd("start", "--all", "a", status=2).stderr
    assert "NAME is missing" in mcpd("stop", status=2).stderr
