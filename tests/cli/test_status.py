"""What `ls` and `status` print for people, and the errors that name a better spelling."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PUPPET, is_alive, wait_for

from mcpd.cli.commands.status import _process, _why_several
from mcpd.cli.ui import tables
from mcpd.config.environment import Launch
from mcpd.wire.errors import McpdError


@given(st.lists(st.text() | st.text("a/=' \"$é")))
def test_a_command_is_quoted_as_shlex_does(words):
    assert tables.command_line(words) == shlex.join(words)


def test_a_traceback_keeps_its_indentation(mcpd):
    (mcpd.folder / "broken.py").write_text("def main():\n    return 1 / 0\nmain()\n")
    mcpd("new", "p", "--no-wait", "--", "python", "broken.py")
    stderr = mcpd.wait_for_state("p", "failed")["last_stderr"]
    assert "    return 1 / 0" in stderr
    assert mcpd("status", "p").stdout.endswith(("\n" + " " * 13).join(stderr) + "\n")


@pytest.mark.parametrize(
    ("share", "processes", "why"),
    [
        ("auto", [{"differs": ["cwd"]}], None),
        (
            "auto",
            [{"differs": ["env.KEY"]}, {"differs": ["cwd"]}],
            "its clients differ in cwd and env.KEY",
        ),
        (
            "auto",
            [{"differs": ["cwd", "roots"]}, {"differs": [f"env.{name}" for name in "ABCDE"]}],
            "its clients differ in cwd, roots, env.A, env.B and 3 more variables",
        ),
        ("none", [{}, {}], "share=none gives each client its own"),
        ("cwd", [{}, {}], "share=cwd gives each directory its own"),
        ("all", [{}, {"session": "a"}], "each session has its own"),
    ],
)
def test_why_there_are_several_processes(share, processes, why):
    assert _why_several({"share": share, "processes": processes}) == (
        why and f"2 processes, since {why}"
    )


def test_a_process_is_shown_with_its_label_and_differences():
    process = {"pid": 7, "state": "ready", "cwd": "/a", "session": "s", "differs": ["roots"]}
    assert _process(process) == "pid 7, ready, in /a, session s, differs in roots"


@pytest.mark.parametrize(
    ("command", "spelling"),
    [
        ("/usr/bin/python3 server.py", 'command = "/usr/bin/python3" with args = '),
        ("python3 src/server.py", 'command = "python3" with args = '),
        ("npx -y server", 'command = "npx" with args = '),
        ("http://127.0.0.1:9/mcp", "--url URL"),
        ("HTTPS://example.com", "--url URL"),
    ],
)
def test_a_command_that_is_no_program_gets_the_right_spelling(tmp_path, command, spelling):
    with pytest.raises(McpdError) as caught:
        Launch([command], str(tmp_path), {}, []).program()
    assert spelling in str(caught.value)


def test_a_report_has_the_same_fields_with_and_without_a_daemon(mcpd):
    mcpd.configure(p={"command": "true", "autostart": False})
    offline = mcpd.status()
    mcpd("daemon", "start")
    online = mcpd.status()
    assert online["socket"] and offline == online | {"socket": None}


def test_status_tells_processes_apart_and_kill_ends_one_session(mcpd):
    for project in ("a", "b"):
        (mcpd.folder / project).mkdir()
        mcpd.connect("p", "--", *PUPPET, ".", cwd=mcpd.folder / project).call("about")
    mcpd("call", "p", "about", "--session", "mine", cwd=mcpd.folder / "a")
    said = mcpd("status", "p").stdout
    assert "3 processes, since its clients differ in cwd, and each session has its own" in said
    assert f"in {mcpd.folder}/b, differs in cwd\n" in said and ", session mine" in said

    before = {process["pid"]: process["session"] for process in mcpd.status()["processes"]}
    mcpd("kill", "p", "--session", "mine")
    assert {pid: is_alive(pid) for pid in before} == {pid: not before[pid] for pid in before}

    mcpd("daemon", "restart")
    projects = {str(mcpd.folder / project) for project in ("a", "b")}
    wait_for(lambda: {process["cwd"] for process in mcpd.status()["processes"]} == projects)
