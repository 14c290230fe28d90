"""Developing a server under a connected client."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import MODERN_META, PUPPET, M, text_of, tool_call, wait_for

from mcpd.config.settings import check_table
from mcpd.wire.errors import McpdError

SOURCE = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("dev")
server.tool(name="{name}")(lambda: "{name}")
server.run()
"""


def restarts(mcpd, name):
    return mcpd("logs", name).stdout.count("restarting:")


@pytest.mark.slow
def test_a_save_brings_the_new_tool_and_a_syntax_error_waits_for_its_fix(mcpd):
    file = mcpd.folder / "server.py"
    file.write_text(SOURCE.format(name="old"))
    mcpd("new", "dev", "--set", "restart_on=**/*.py", "--", sys.executable, "server.py")
    wire = mcpd.connect("dev")
    wire.initialize()
    file.write_text(SOURCE.format(name="new"))
    wire.expect("notifications/tools/list_changed")
    assert [tool["name"] for tool in wire.ask("tools/list")["result"]["tools"]] == ["new"]
    file.write_text("def broken(:\n")
    assert "SyntaxError" in "".join(mcpd.wait_for_state("dev", "failed")["last_stderr"])
    assert "SyntaxError" in wire.call("new")["error"]["message"]
    file.write_text(SOURCE.format(name="fixed"))
    wire.expect("notifications/tools/list_changed")
    assert text_of(wire.call("fixed")) == "fixed"


def test_many_files_cause_one_restart_after_the_calls_in_flight(mcpd):
    project = mcpd.folder / "project"
    ignored = [project / name for name in (".git", ".venv/lib", "__pycache__")]
    for folder in (*ignored, project / "package"):
        folder.mkdir(parents=True)
    mcpd("new", "p", "--set", "restart_on=**/*.py", "--", *PUPPET, cwd=project)
    wire = mcpd.wire()
    pid = json.loads(text_of(wire.call("about")))["pid"]
    wire.send(tool_call(1, "wait", path=str(done := mcpd.folder / "done")))
    wait_for(lambda: mcpd.status()["in_flight"])
    for path in [*(folder / "a.py" for folder in ignored), project / "notes.txt"]:
        path.touch()
    for number in range(50):
        (project / "package" / f"m{number:02}.py").touch()
    wait_for(lambda: restarts(mcpd, "p"))
    wire.send(tool_call(2, "about"))
    done.touch()
    assert "result" in wire.reply(1)
    assert json.loads(text_of(wire.reply(2)))["pid"] != pid
    # The log names the first file of a change, and any of the others would sort before this one.
    (line,) = [line for line in mcpd("logs", "p").stdout.splitlines() if "restarting:" in line]
    assert "package/m00.py" in line


@pytest.mark.parametrize("pattern", ["/src/*.py", "~/src/*.py", "../lib/*.py"])
def test_a_pattern_that_could_never_match_is_refused(pattern):
    with pytest.raises(McpdError, match=r"restart_on: .* relative to the server's cwd"):
        check_table({"restart_on": ["*.py", pattern]}, "")


def test_a_call_in_flight_can_still_be_answered_by_a_retry(mcpd):
    (project := mcpd.folder / "project").mkdir()
    mcpd("new", "p", "--set", "restart_on=*.py", "--", *PUPPET, cwd=project)
    wire, gate = mcpd.wire(), mcpd.folder / "gate"
    meta = MODERN_META | {M + "clientCapabilities": {"elicitation": {}}}
    call = tool_call(1, "ask", meta, after=str(gate))
    wire.send(call)
    wait_for(lambda: mcpd.status()["in_flight"])
    (project / "a.py").touch()
    wait_for(lambda: restarts(mcpd, "p"))
    gate.touch()
    asked = wire.reply(1)["result"]
    answers = {key: {"action": "decline"} for key in asked["inputRequests"]}
    retry = call["params"] | {"requestState": asked["requestState"], "inputResponses": answers}
    assert "decline" in text_of(wire.ask("tools/call", retry))


def test_a_save_during_the_start_and_a_folder_that_is_made_anew_both_count(mcpd):
    (project := mcpd.folder / "project").mkdir()
    saves = ["sh", "-c", '[ -e a.py ] || touch a.py; exec "$@"', "sh", *PUPPET]
    mcpd("new", "p", "--set", "restart_on=**/*.py", "--", *saves, cwd=project)
    wait_for(lambda: mcpd("logs", "p").stdout.count("started, pid") == 2)
    mcpd.wait_for_state("p", "ready")
    shutil.rmtree(project)
    mcpd.wait_for_state("p", "failed")
    (project / "src").mkdir(parents=True)
    (project / "a.py").touch()
    mcpd.wait_for_state("p", "ready")
    (project / "src" / "b.py").touch()
    wait_for(lambda: "restarting: src/b.py" in mcpd("logs", "p").stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="counts the daemon's inotify watches")
def test_only_folders_that_a_pattern_reaches_are_watched(mcpd):
    """The daemon stands still while watches are added, which takes a second for 20,000."""
    for folder in ("src/inner", "src/node_modules/a", "data/b"):
        (mcpd.folder / folder).mkdir(parents=True)
    (mcpd.folder / "src" / "inner" / "loop").symlink_to("..")
    mcpd.puppet(restart_on=["*.py", "src/**/*.py"])
    count = f"cat /proc/{mcpd.daemon_pid()}/fdinfo/* 2>/dev/null | grep -c ^inotify || true"
    wait_for(lambda: mcpd.shell(count).stdout == "3\n")
    assert not restarts(mcpd, "p")


def test_a_pattern_that_cannot_be_read_is_logged(mcpd):
    mcpd.puppet(restart_on=["a\\"])
    wait_for(lambda: "restart_on cannot watch" in mcpd("logs", "p").stdout)


def edited_puppet(mcpd):
    """Starts a copy of the puppet, and returns the function that saves a tool into it."""
    (project := mcpd.folder / "project").mkdir()
    source = Path(PUPPET[1]).read_text()

    def save(name, answer):
        added = f"@tool\ndef {name}(request):\n    return text({answer!r})\n\n\ndef describe("
        (project / "server.py").write_text(source.replace("def describe(", added))

    save("version", "first")
    mcpd("new", "p", "--set", "restart_on=*.py", "--", *PUPPET[:1], "server.py", cwd=project)
    return save


def test_a_call_that_follows_a_save_at_once_reaches_the_new_code(mcpd):
    save, wire = edited_puppet(mcpd), mcpd.wire()
    for number in range(3):
        save("version", str(number))
        assert [text_of(wire.call("version")) for _ in range(2)] == [str(number)] * 2
    save("added", "new")
    assert mcpd("call", "p", "added").stdout == "new\n"
    assert restarts(mcpd, "p") == 4


def test_a_job_is_waited_for_and_later_calls_and_jobs_get_the_new_code(mcpd):
    save, wire, done = edited_puppet(mcpd), mcpd.wire(), mcpd.folder / "done"
    job = mcpd("call", "p", "wait", f"path={done}", "--detach").stdout.strip()
    wait_for(lambda: mcpd.status()["in_flight"])
    wire.call("echo")  # The job's call has then passed its look at the files.
    save("version", "second")
    wire.send(tool_call(1, "version"))
    later = mcpd.wire(None).ask("jobs/start", {"name": "p", "tool": "version"})["result"]["id"]
    assert wait_for(lambda: mcpd.status()["pending_restart"]) == "server.py has changed"
    assert "waits for the calls in flight" in mcpd("status", "p").stdout
    assert wire.ask("tasks/get", {"taskId": "none"})["error"] and not wire.heard
    done.touch()
    assert mcpd("job", "wait", job).stdout == "released\n"
    assert text_of(wire.reply(1)) == "second" and mcpd("job", "wait", later).stdout == "second\n"
    assert mcpd.status()["pending_restart"] is None
