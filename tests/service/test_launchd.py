"""The agent's file, and what mcpd asks of a stand-in launchctl. No real launchd takes part."""

import os
import plistlib

import pytest

from mcpd.cli import Arguments
from mcpd.cli.commands import daemon
from mcpd.service import installed
from mcpd.service.launchd import Launchd
from mcpd.service.manager import Program
from mcpd.wire.errors import McpdError

DOMAIN = f"gui/{os.getuid()}"
JOB = Program(["/a b/%$<&>/python", "-m", "mcpd"], {"PATH": "/é:/bin"})
LAUNCHCTL = """#!/bin/sh
case "$1 $2" in
"print "*/mcpd) exec cat "$HOME/loaded" ;;
print*) ;;
*) echo "$@" >> "$HOME/calls" ;;
esac
# As on macOS, an agent lingers after `bootout`, and the first `bootstrap` after that is refused.
case "$1" in
bootout) (sleep 0.3; touch "$HOME/busy"; rm -f "$HOME/loaded") >/dev/null 2>&1 & ;;
bootstrap)
    if [ -e "$HOME/loaded" ] || rm "$HOME/busy" 2>/dev/null; then
        echo "Bootstrap failed: 5: Input/output error" >&2; exit 5
    fi
    touch "$HOME/loaded" ;;
esac
"""


@pytest.fixture
def launchd(tmp_path, monkeypatch):
    (tmp_path / "launchctl").write_text(LAUNCHCTL)
    (tmp_path / "launchctl").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    manager = Launchd("mcpd")
    manager.file.parent.mkdir(parents=True)
    manager.file.write_bytes(manager.render(JOB))
    return manager


def test_the_agent_holds_any_path(launchd, tmp_path):
    agent = plistlib.loads((tmp_path / "Library/LaunchAgents/mcpd.plist").read_bytes())
    assert agent["ProgramArguments"] == [*JOB.command, "daemon", "run"]
    assert (agent["Label"], agent["RunAtLoad"]) == ("mcpd", True)
    assert launchd.read() == JOB


def test_any_failure_is_retried_but_for_a_bad_config(launchd, tmp_path, monkeypatch, capfd):
    assert plistlib.loads(launchd.file.read_bytes())["KeepAlive"] == {"SuccessfulExit": False}

    def refuse(detach):
        raise McpdError("a bad config")

    monkeypatch.setattr(daemon, "_run", refuse)
    monkeypatch.setattr(installed, "manager", lambda: launchd)
    with pytest.raises(McpdError):  # It was run by hand.
        daemon.run(Arguments())
    (tmp_path / "loaded").write_text(f"\tpid = {os.getpid()}\n")
    assert (daemon.run(Arguments()), capfd.readouterr().err) == (0, "mcpd: a bad config\n")


def test_a_damaged_agent_is_named(launchd):
    launchd.file.write_bytes(launchd.file.read_bytes()[:200])
    with pytest.raises(McpdError, match=r"mcpd\.plist cannot be read"):
        launchd.read()


def test_a_start_loads_the_agent_or_wakes_it(launchd, tmp_path):
    launchd.start()
    launchd.start()
    launchd.restart()
    assert (tmp_path / "loaded").exists()
    launchd.remove()
    load, unload = f"bootstrap {DOMAIN} {launchd.file}", f"bootout {DOMAIN}/mcpd"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == [load, f"kickstart {DOMAIN}/mcpd", unload, load, load, unload]
    assert not launchd.is_installed()


@pytest.mark.parametrize(
    ("report", "pid", "has_failed"),
    [
        ("\tstate = running\n\tpid = 412\n\tlast exit code = 2\n", 412, False),
        ("\tstate = not running\n\tlast exit code = 0\n", None, False),
        ("\tstate = not running\n\tlast exit code = 2\n", None, True),
    ],
)
def test_the_agents_state(launchd, tmp_path, report, pid, has_failed):
    (tmp_path / "loaded").write_text(report)
    assert (launchd.pid(), launchd.has_failed()) == (pid, has_failed)
