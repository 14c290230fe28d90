"""Changing a server is all or nothing."""

import json
import sys

import pytest
from sharing_support import WITNESS, Host, projects
from support import PUPPET, text_of, wait_for

SILENT = ["sh", "-c", "cat >/dev/null"]


def pid_behind(wire):
    return json.loads(text_of(wire.call("about")))["pid"]


@pytest.mark.parametrize("verb", ["new", "add"])
def test_a_replacement_that_fails_leaves_the_server_and_its_clients(mcpd, verb):
    mcpd(verb, "p", "--", *PUPPET)
    pid = pid_behind(wire := mcpd.wire())
    assert "typo" in mcpd(verb, "p", "--replace", "--", "typo", status=3).stderr
    assert pid_behind(wire) == pid
    assert (
        "typo.py" in mcpd(verb, "p", "--replace", "--", sys.executable, "typo.py", status=3).stderr
    )
    assert (mcpd.status()["state"], mcpd.status()["command"]) == ("ready", PUPPET)
    assert pid_behind(wire) != pid
    assert mcpd("reload").stderr == "nothing changed\n"


def test_a_start_that_hangs_fails_when_another_takes_its_name(mcpd):
    hung = mcpd.spawn("new", "p", "--", *SILENT)
    wait_for(lambda: mcpd("has-session", "-t", "p", status=None).returncode == 0)
    mcpd("new", "p", "--replace", "--", *PUPPET)
    assert hung.wait() == 3 and b"replaced" in hung.stderr.read()
    assert mcpd.status()["state"] == "ready"


def test_a_replacement_that_fails_changes_nothing_for_any_project(mcpd):
    a, b = projects(mcpd, "a", "b")
    definers = [Host(mcpd, "w", "--", *WITNESS, ".", cwd=c, env={"KEY": c.name}) for c in (a, b)]
    hosts = [Host(mcpd, "w", cwd=cwd) for cwd in (a, b)]
    for definer in definers:
        definer.leave()

    def seen():
        labelled = mcpd.json("call", "w", "about", "--session", "x", cwd=a)
        results = [*map(Host.call, hosts), labelled, mcpd.json("call", "w", "about", cwd=a)]
        return [(each["pid"], each["cwd"], each["env"]["KEY"]) for each in results]

    before = seen()
    assert [each[1:] for each in before] == [(str(c), c.name) for c in (a, b, a, a)]
    mcpd("new", "w", "--replace", "--", sys.executable, "typo.py", status=3)
    assert seen() == before


@pytest.mark.parametrize("verb", ["new", "add"])
def test_a_failure_after_a_replacement_that_hangs_brings_back_what_worked(mcpd, verb):
    mcpd(verb, "p", "--", *PUPPET)
    wire = mcpd.wire()
    mcpd(verb, "p", "--replace", "--no-wait", "--", *SILENT)
    mcpd(verb, "p", "--replace", "--", sys.executable, "typo.py", status=3)
    assert mcpd.status()["command"] == PUPPET and pid_behind(wire)
    assert mcpd("reload").stderr == "nothing changed\n"


def test_a_stop_while_a_replacement_starts_leaves_no_process(mcpd):
    mcpd("add", "p", "--", *PUPPET)
    hung = mcpd.spawn("add", "p", "--replace", "--", *SILENT)
    mcpd.wait_for_state("p", "starting")
    mcpd("stop", "p")
    assert hung.wait() == 3
    assert (mcpd.status()["state"], mcpd.status()["command"]) == ("stopped", PUPPET)

    # This command has reported a success, so the stop does not take it back.
    mcpd("add", "p", "--replace", "--no-wait", "--", *SILENT)
    mcpd("stop", "p")
    assert (mcpd.status()["state"], mcpd.status()["command"]) == ("stopped", SILENT)


@pytest.mark.parametrize("share", ["auto", "all"])
def test_a_replacement_may_use_a_variable_that_only_its_caller_has(mcpd, share):
    mcpd("add", "p", "--set", f"share={share}", "--", *PUPPET)
    words = ["--set", f"share={share}", "--set", "env.SEEN=${REGION}", "--", *PUPPET]
    mcpd("add", "p", "--replace", *words, env={"REGION": "far"})
    mcpd("add", "p", "--replace", *words[:2], "--", sys.executable, "typo.py", status=3)
    assert share == "auto" or mcpd.status()["state"] == "ready"
    assert mcpd.json("call", "p", "about", env={"REGION": "far"})["env"]["SEEN"] == "far"


def test_an_add_whose_socket_cannot_be_opened_saves_nothing(mcpd):
    mcpd("daemon", "start")
    (mcpd.home / "run" / "servers" / "p.sock").mkdir(0o700, parents=True)
    (mcpd.home / "run" / "servers").chmod(0o700)
    assert "cannot open a socket" in mcpd("add", "p", "--", *PUPPET, status=3).stderr
    assert not list(mcpd.home.glob("servers.d/*"))


def test_a_daemon_restart_while_replacements_start_carries_what_worked(mcpd):
    waiting = []
    for verb in ("new", "add"):
        mcpd(verb, verb, "--", *PUPPET)
        waiting.append(mcpd.spawn(verb, verb, "--replace", "--", *SILENT))
        mcpd.wait_for_state(verb, "starting")
    mcpd("daemon", "restart", "--timeout", 30)
    assert [command.wait() for command in waiting] == [3, 3]
    assert [server["command"] for server in mcpd.json("ls", "--json")] == [PUPPET] * 2


CHANGES = {
    "add": lambda command: ["add", "p", "--replace", "--", *command],
    "set": lambda command: ["set", "p", f"command={json.dumps(command)}", "--unset", "args"],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_daemon_that_is_killed_while_a_change_starts_has_saved_nothing(mcpd, change):
    mcpd("add", "p", "--", *PUPPET)
    waiting = mcpd.spawn(*change(SILENT))
    mcpd.wait_for_state("p", "starting")
    mcpd.kill_daemon()
    assert waiting.wait() != 0
    mcpd("start", "p", "--timeout", 30)
    assert mcpd.status()["command"] == PUPPET


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_whose_command_has_left_is_still_finished_or_taken_back(mcpd, change):
    mcpd("add", "p", "--", *PUPPET)
    gate, file = mcpd.folder / "gate", mcpd.home / "servers.d" / "p.toml"
    late = ["sh", "-c", f'while [ ! -e {gate} ]; do sleep 0.02; done; rm {gate}; exec "$@"', "sh"]
    for command, kept in [([*late, "false"], PUPPET), ([*late, *PUPPET], [*late, *PUPPET])]:
        waiting = mcpd.spawn(*change(command))
        mcpd.wait_for_state("p", "starting")
        waiting.kill()
        waiting.wait()
        assert "gate" not in file.read_text() and mcpd.status()["state"] == "starting"
        gate.touch()
        assert mcpd.wait_for_state("p", "ready")["command"] == kept
    wait_for(lambda: "gate" in file.read_text())
    assert mcpd("reload").stderr == "nothing changed\n"
