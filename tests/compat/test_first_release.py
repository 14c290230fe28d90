"""The two promises to the users of 0.1.0: their programs keep working, and their data opens.

That release is taken from the git history, so these tests skip in a copy that has none.
"""

import compileall
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import support
from support import DEMO, PUPPET, ROOT, json_lines, reason_of, request, text_of, wait_for

RELEASE = "e6cc9e7"
CURRENT = ROOT / "mcpd"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The package as it was released."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "mcpd"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    compileall.compile_dir(folder, quiet=1)
    return folder / "mcpd"


@pytest.fixture
def install(mcpd, monkeypatch):
    """Puts a package in the place from which `mcpd` then runs, as pip does in an upgrade."""
    site, script = mcpd.folder / "site", mcpd.folder / "bin" / "mcpd"
    script.parent.mkdir()
    script.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(site)!r})\n"
        "from mcpd.cli import main\nmain()\n"
    )
    script.chmod(0o755)

    def install(package):
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(package, site / "mcpd")
        monkeypatch.setattr(support, "MCPD", str(script))

    return install


def use_stand_in_systemctl(mcpd):
    if sys.platform != "linux":
        pytest.skip("the stand-in for a service manager is systemd's")
    state = Path(mcpd.env["HOME"], "manager")
    state.mkdir()
    (state / "refused").touch()
    stand_in = shlex.join([sys.executable, str(ROOT / "tests" / "service" / "systemctl.py")])
    (state / "systemctl").write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
    (state / "systemctl").chmod(0o755)
    mcpd.env["PATH"] = f"{state}:{mcpd.env['PATH']}"
    return state


def daemon_version(mcpd):
    return mcpd.json("daemon", "status", "--json")["version"]


def do_everyday_work(mcpd):
    mcpd.puppet()
    mcpd("add", "d", "--", *DEMO)
    assert mcpd("call", "d", "add", "a=40", "b:=2").stdout == "42\n"
    assert json.loads(mcpd("call", "p", "typed", "text=007", "count=007").stdout) == {
        "text": "007",
        "count": 7,
    }
    mcpd("call", "p", "fail", status=1)
    mcpd("call", "nobody", "echo", status=2)
    assert mcpd.json("send", "p", json.dumps(request(5, "ping")))["id"] == 5
    assert "echo" in [tool["name"] for tool in mcpd.json("tools", "d", "--json")]
    assert [(each["name"], each["saved"]) for each in mcpd.json("ls", "--json")] == [
        ("d", True),
        ("p", False),
    ]
    assert "ready" in mcpd("ls").stdout and "ready" in mcpd("status", "p").stdout
    assert json_lines(mcpd("capture", "p", "-n", "1").stdout)[0]["message"]["id"] == 5
    mcpd("send-keys", "-t", "p", json.dumps(request(6, "ping")), "C-m")
    assert mcpd.json("capture-pane", "-t", "p", "-p")["id"] == 6
    host = mcpd.connect("h", "--", *PUPPET)
    assert host.initialize()["result"]["serverInfo"]["name"] == "puppet"
    mcpd("restart", "h")
    assert text_of(host.call("echo", message="hello")) == "hello"
    mcpd("stop", "d")
    mcpd("call", "d", "add", "a=1", "b=1", status=3)
    mcpd("start", "d")
    mcpd("rm", "d")
    mcpd("kill", "p")
    mcpd("has-session", "-t", "p", status=1)
    return host


def test_the_released_commands_work_with_this_daemon(mcpd, released, install):
    mcpd("daemon", "start")
    install(released)
    assert mcpd("--version").stdout == "mcpd 0.1.0\n" and daemon_version(mcpd) != "0.1.0"
    do_everyday_work(mcpd)


def test_these_commands_work_with_the_released_daemon(mcpd, released, install, monkeypatch):
    install(released)
    mcpd("daemon", "start")
    monkeypatch.undo()
    assert mcpd("--version").stdout != "mcpd 0.1.0\n" and daemon_version(mcpd) == "0.1.0"
    host = do_everyday_work(mcpd)
    assert b"run: mcpd daemon restart" in host.process.stderr.readline()
    for command in ("send", "connect", "kill"):
        refusal = mcpd(command, "h", "--session", "mine", status=4).stderr
        assert "run: mcpd daemon restart" in refusal
    assert mcpd.status("h")["state"] == "ready"


def test_what_the_release_stored_opens_whole(mcpd, released, install):
    manager = use_stand_in_systemctl(mcpd)
    del mcpd.env["MCPD_HOME"]
    home = Path(mcpd.env["HOME"])
    moved = {"XDG_CONFIG_HOME": str(home / "settings"), "XDG_STATE_HOME": str(home / "data")}
    config = home / "settings" / "mcpd" / "config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(
        f'[defaults]\ntimeout = "2m"\n\n[servers.written]\ncommand = {json.dumps(PUPPET)}\n'
        'env = { REGION = "${REGION:-eu}" }\ndeny_tools = ["crash"]\nrecord = true\n'
    )
    host_file = home / ".cursor" / "mcp.json"
    host_file.parent.mkdir()
    entry = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"WHO": "cursor"}}
    original = f'// mine\r\n{{"mcpServers": {{"imported": {json.dumps(entry)}}}}}\r\n'.encode()
    host_file.write_bytes(original)

    install(released)
    mcpd("add", "added", "--env", "WHO=add", "--", *PUPPET, env=moved)
    mcpd("import", "cursor", "--rewrite", env=moved)
    mcpd("call", "written", "echo", "message=recorded")
    mcpd("service", "install", env=moved)
    mcpd("daemon", "stop")
    recording = mcpd("capture", "written").stdout
    assert "recorded" in recording

    install(CURRENT)
    # No XDG variable is set from here on, so only folders.json leads to the data.
    assert mcpd("capture", "written").stdout == recording
    rewritten = json.loads(host_file.read_text().partition("\n")[2])["mcpServers"]["imported"]
    assert (rewritten["command"], rewritten["args"][0]) == (support.MCPD, "connect")
    host = mcpd.connect(*rewritten["args"][1:], env=rewritten.get("env"))
    assert json.loads(text_of(host.call("about")))["env"]["WHO"] == "cursor"
    assert mcpd.daemon_pid() == int((manager / "pid").read_text())  # The stored unit started it.
    assert daemon_version(mcpd) != "0.1.0"
    assert mcpd.json("call", "added", "about")["env"]["WHO"] == "add"
    assert mcpd.json("call", "written", "about")["env"]["REGION"] == "eu"
    assert "crash" not in [tool["name"] for tool in mcpd.json("tools", "written", "--json")]
    assert {mcpd.status(name)["share"] for name in ("added", "written", "imported")} == {"all"}
    assert mcpd("capture", "written").stdout.startswith(recording)
    assert "none different" in mcpd("replay", "written", "-", input=recording).stderr
    mcpd("import", "cursor", "--undo")
    assert host_file.read_bytes() == original
    host.close()
    host.process.wait()
    mcpd("service", "uninstall")
    assert not list(home.glob(".config/systemd/user/**/*.service"))


def answers(host):
    """A request that meets the end of a daemon fails, by design. The next one must not."""
    host.ask("ping")
    return text_of(host.call("echo", message="still here")) == "still here"


def test_a_connected_host_outlives_an_upgrade_in_place(mcpd, released, install):
    manager = use_stand_in_systemctl(mcpd)
    install(released)
    # The first has started a daemon, and so has loaded other modules than the second.
    starter = mcpd.connect("a", "--", *PUPPET)
    starter.initialize()
    joiner = mcpd.connect("b", "--", *PUPPET)
    joiner.initialize()
    joiner.ask("resources/subscribe", {"uri": "u"})

    install(CURRENT)
    mcpd("daemon", "restart")
    assert daemon_version(mcpd) != "0.1.0"
    assert answers(starter) and answers(joiner)
    joiner.call("touch", uri="u")
    assert joiner.heard_of("notifications/resources/updated")

    # Each of these makes the released `connect` import a module from the new package.
    assert reason_of(joiner.call("echo", message="x" * (65 << 20))) == "too_large"
    mcpd("daemon", "stop")
    assert answers(joiner)
    mcpd("service", "install")
    mcpd("daemon", "stop")
    assert answers(starter)
    assert mcpd.daemon_pid() == int((manager / "pid").read_text())


def test_this_connect_will_outlive_an_upgrade_too(mcpd, install):
    """Whatever the next release moves, since `connect` imports nothing of mcpd once it runs."""
    install(CURRENT)
    mcpd("daemon", "start")
    with open(mcpd.folder / "imports", "wb") as imports:
        trace = {"PYTHONPROFILEIMPORTTIME": "1"}
        host = mcpd.connect("p", "--", *PUPPET, env=trace, stderr=imports)
    host.initialize()
    at_start = (mcpd.folder / "imports").read_text()
    assert "mcpd.cli.connect.relay" in at_start
    assert reason_of(host.call("echo", message="x" * (65 << 20))) == "too_large"
    os.kill(mcpd.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: "result" in host.ask("ping"))
    later = (mcpd.folder / "imports").read_text().removeprefix(at_start)
    assert [line for line in later.splitlines() if "|" in line and "mcpd" in line] == []


def test_a_server_that_the_release_added_for_each_client_still_runs_where_that_is(
    mcpd, released, install
):
    install(released)
    mcpd("add", "old", "--set", "share=none", "--", *PUPPET)
    install(CURRENT)
    mcpd("daemon", "restart")
    mcpd("add", "fixed", "--set", "share=none", "--cwd", mcpd.folder, "--", *PUPPET)
    mcpd("daemon", "restart")
    found = [mcpd.json("call", name, "about", cwd="/")["cwd"] for name in ("old", "fixed")]
    assert found == ["/", str(mcpd.folder)]
