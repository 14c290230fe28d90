import shutil

import pytest
from pty_support import ENTER, TAB, Terminal
from support import PUPPET

from mcpd.cli import all_commands

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(mcpd completion bash)"; PS1="ok> "'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(mcpd completion zsh)"; PS1="ok> "'),
    "fish": (
        ["--no-config", "--private"],
        "mcpd completion fish | source; set fish_autosuggestion_enabled 0; "
        "function fish_prompt; printf 'ok> '; end",
    ),
}


def offered(mcpd, line):
    printed = mcpd("completion", "fish", f"--line=mcpd {line}").stdout
    return [entry.partition("\t")[0] for entry in printed.splitlines()]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_real_shell(mcpd, shell):
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")
    mcpd.puppet("puppet")
    for name in ("ns:deep", "odd $(touch x)"):
        mcpd("call", "puppet", "grow", f"name={name}")
    (mcpd.folder / "home" / "my captures").mkdir()
    (mcpd.folder / "notes.txt").touch()
    flags, setup = SHELLS[shell]
    with Terminal(mcpd, *flags, program=program) as terminal:
        terminal.type(setup + ENTER)
        for typed, completed in {
            "rep": "replay ",
            "daemon res": "daemon restart ",
            "call pu": "call puppet ",
            "call --timeout 5 puppet ty": "call --timeout 5 puppet typed ",
            "call puppet typed cou": "call puppet typed count=",
            "call puppet typed 'text=a b' flag=t": "call puppet typed 'text=a b' flag=true ",
            "call puppet typed text@no": "call puppet typed text@notes.txt ",
            "call puppet ns:d": "call puppet ns:deep ",
            "call puppet od": r"call puppet odd\ \$\(touch\ x\) ",
            "call 'pu": "call 'puppet'" + " " * (shell != "bash"),
            "capture puppet --fo": "capture puppet --follow ",
            "replay puppet ~/my": r"replay puppet ~/my\ captures/",
        }.items():
            terminal.prompts("ok> ")
            terminal.type(f"mcpd {typed}{TAB}")
            terminal.prompts(f"ok> mcpd {completed}")
            terminal.type("\x15")
        terminal.type("mcpd call puppet typed " + TAB + TAB)
        terminal.shows("ratio=")
        terminal.shows("either=")
    assert not (mcpd.folder / "x").exists()


def test_every_command_and_option_is_offered(mcpd):
    commands = all_commands()
    assert set(offered(mcpd, "")) == {name.split()[0] for name in commands}
    assert offered(mcpd, "help daemon st") == ["start", "stop", "status"]
    flags = [flag for option in commands["send"].options for flag in option.flags]
    assert offered(mcpd, "send p -") == [*flags, "--help"]
    assert offered(mcpd, "daemon run -") == ["--help"]


def test_what_each_place_takes(mcpd):
    mcpd.puppet()
    for line, words in {
        "stop p ": ["p"],
        "status p ": [],
        "new ": [],
        "new x --set=idle": ["--set=idle_timeout="],
        "set p sandbox.h": ["sandbox.hosts="],
        "new x ": ["--"],
        "new x -- mcpd": ["mcpd"],
        "new x -- mcpd p.j": ["p.journal"],
        "new x --cwd ": ["home/", "mcpd/"],
        "send-keys -t ": ["p"],
        "call p echo message=x steps:=1 ": ["delay="],
        "call nobody ": [],
        "call p nothing ": [],
        "completion z": ["zsh"],
        "nonsense ": [],
    }.items():
        assert offered(mcpd, line) == words, line


def test_starts_neither_the_daemon_nor_a_server(mcpd):
    mcpd.configure(lazy={"command": PUPPET, "autostart": False})
    assert (offered(mcpd, "call "), offered(mcpd, "call lazy ")) == (["lazy"], [])
    assert not mcpd.daemons()
    mcpd("daemon", "start")
    assert offered(mcpd, "call lazy ") == []
    assert mcpd.status("lazy")["instances"] == 0
    mcpd("start", "lazy")
    mcpd("daemon", "stop")
    mcpd("daemon", "start")
    assert offered(mcpd, "call lazy ec") == ["echo"]
    assert mcpd.status("lazy")["instances"] == 0


def test_a_name_with_control_characters_is_not_offered(mcpd):
    mcpd.puppet()
    for name in ("zz\x1b[2J", "zz\nrm", "zzz"):
        mcpd("call", "p", "grow", f"name={name}")
    assert offered(mcpd, "call p zz") == ["zzz"]


def test_an_unknown_shell(mcpd):
    assert "did you mean 'zsh'" in mcpd("completion", "ksh", status=2).stderr
