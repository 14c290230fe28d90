"""The two promises to the users of each release: their programs work, and their data opens."""

import json
from pathlib import Path

import pytest
import support
from serve_support import Legacy, Modern, Serve
from support import DEMO, PUPPET, json_lines, reason_of, request, text_of, wait_for

from mcpd.version import VERSION

pytestmark = pytest.mark.slow


def daemon_version(mcpd):
    """Like the argument of `install`."""
    version = mcpd.json("daemon", "status", "--json")["version"]
    return "current" if version == VERSION else version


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


def do_the_work_of_the_second_release(mcpd):
    """Sessions, groups, search and jobs."""
    mcpd("add", "s", "--", *PUPPET)
    pids = [
        mcpd.json("call", "s", "about", *words)["pid"]
        for words in ([], ["--session", "mine"], ["--session", "mine"])
    ]
    assert pids[0] != pids[1] == pids[2]
    mcpd("kill", "s", "--session", "mine")
    group = mcpd.connect("@all")
    group.initialize()
    assert "s__echo" in [tool["name"] for tool in group.ask("tools/list")["result"]["tools"]]
    assert text_of(group.call("s__echo", message="grouped")) == "grouped"
    assert "mirror" in mcpd("find", "mirror").stdout
    job = mcpd("call", "s", "echo", "message=later", "--detach").stdout.strip()
    assert mcpd("job", "wait", job).stdout == "later\n"


def test_the_released_commands_work_with_this_daemon(mcpd, release, install):
    mcpd("daemon", "start")
    pid = mcpd.daemon_pid()
    install(release)
    do_everyday_work(mcpd)
    if release != "0.1.0":
        do_the_work_of_the_second_release(mcpd)
    assert mcpd.daemon_pid() == pid


def test_these_commands_work_with_the_released_daemon(mcpd, release, install, monkeypatch):
    install(release)
    mcpd("daemon", "start")
    monkeypatch.undo()
    host = do_everyday_work(mcpd)
    assert daemon_version(mcpd) == release
    if release != "0.1.0":
        do_the_work_of_the_second_release(mcpd)
        return
    assert b"run: mcpd daemon restart" in host.process.stderr.readline()
    for command in ("send", "connect", "kill"):
        refusal = mcpd(command, "h", "--session", "mine", status=4).stderr
        assert "run: mcpd daemon restart" in refusal
    assert mcpd.status("h")["state"] == "ready"


def test_the_released_daemon_serves_on_or_asks_for_a_restart_once_its_files_are_replaced(
    mcpd, release, install
):
    install(release)
    mcpd("daemon", "start")
    install("current")
    do_everyday_work(mcpd)
    assert daemon_version(mcpd) == release
    # The daemon of 0.2.0 imports its search at the first use, from a module that has since moved.
    assert "run: mcpd daemon restart" in mcpd("find", "echo", status=None).stderr
    (mcpd.home / "state" / "daemon.log").unlink()  # That daemon has logged an internal error.
    mcpd("daemon", "restart")
    mcpd.puppet()
    assert "mirror" in mcpd("find", "mirror").stdout


def test_what_the_release_stored_opens_whole(mcpd, release, install, manager):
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

    install(release)
    mcpd("add", "added", "--env", "WHO=add", "--", *PUPPET, env=moved)
    mcpd("import", "cursor", "--rewrite", env=moved)
    mcpd("call", "written", "echo", "message=recorded")
    mcpd("service", "install", env=moved)
    mcpd("daemon", "stop")
    recording = mcpd("capture", "written").stdout
    assert "recorded" in recording

    install("current")
    # No XDG variable is set from here on, so only folders.json leads to the data.
    assert mcpd("capture", "written").stdout == recording
    rewritten = json.loads(host_file.read_text().partition("\n")[2])["mcpServers"]["imported"]
    assert (rewritten["command"], rewritten["args"][0]) == (support.MCPD, "connect")
    host = mcpd.connect(*rewritten["args"][1:], env=rewritten.get("env"))
    assert json.loads(text_of(host.call("about")))["env"]["WHO"] == "cursor"
    assert mcpd.daemon_pid() == int((manager / "pid").read_text())  # The stored unit started it.
    assert daemon_version(mcpd) == "current"
    assert mcpd.json("call", "added", "about")["env"]["WHO"] == "add"
    assert mcpd.json("call", "written", "about")["env"]["REGION"] == "eu"
    assert "crash" not in [tool["name"] for tool in mcpd.json("tools", "written", "--json")]
    shares = [mcpd.status(name)["share"] for name in ("added", "written", "imported")]
    assert shares == ["all", "all", "all" if release == "0.1.0" else "auto"]
    assert mcpd("capture", "written").stdout.startswith(recording)
    assert "none different" in mcpd("replay", "written", "-", input=recording).stderr
    mcpd("import", "cursor", "--undo")
    assert host_file.read_bytes() == original
    host.close()
    host.process.wait()
    mcpd("service", "uninstall")
    assert not list(home.glob(".config/systemd/user/**/*.service"))


def test_the_token_of_serve_stays(mcpd, install):
    install("0.2.0")
    token = mcpd("serve", "--print-token").stdout
    install("current")
    with Serve(mcpd) as serve:
        mcpd.puppet()
        assert serve.token == token.strip()
        assert text_of(Modern(serve).call("echo", message="let in").last()) == "let in"


def test_an_imported_server_is_known_again_by_its_heading_and_keeps_its_keys(mcpd, install):
    host_file = Path(mcpd.env["HOME"], ".cursor", "mcp.json")
    host_file.parent.mkdir()

    def import_entries(who, *flags):
        local = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"WHO": who}}
        host_file.write_text(json.dumps({"mcpServers": {"local": local, "remote": remote}}))
        return mcpd("import", "cursor", "--remote", *flags).stdout

    def saved():
        return {path.stem: path.read_text() for path in mcpd.home.glob("servers.d/*.toml")}

    def environment(**env):
        host = mcpd.connect("local", env=env)
        return json.loads(text_of(host.call("about")))["env"]

    remote = {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "secret"}}
    install("0.2.0")
    import_entries("first", "--rewrite")
    written = saved()
    assert written["local"].startswith("# Written by `mcpd import`: entry=")
    assert "entry_env" in written["local"] and "X-Key" in written["remote"]

    install("current")
    assert environment()["WHO"] == "first"
    assert "fix: mcpd import cursor --only=local --rewrite" in mcpd("doctor", status=1).stdout
    assert "updated: changed pass_env;" in mcpd("import", "cursor", "--remote").stdout
    assert "import:" not in mcpd("doctor", status=None).stdout
    assert saved().keys() == written.keys() and saved()["remote"] == written["remote"]
    assert environment()["WHO"] == "first"
    assert environment(WHO="edited in the entry")["WHO"] == "edited in the entry"

    # Only a server that is known as this entry's own, and as unedited, follows the entry.
    mcpd("import", "cursor", "--undo")
    assert "updated" in import_entries("second")
    assert saved().keys() == written.keys() and saved()["remote"] == written["remote"]
    mcpd("daemon", "stop")
    assert environment()["WHO"] == "second"


def answers(host):
    """A request that meets the end of a daemon fails, by design. The next one must not."""
    host.ask("ping")
    return text_of(host.call("echo", message="still here")) == "still here"


def test_a_connected_host_outlives_an_upgrade_in_place(mcpd, release, install, manager):
    install(release)
    # The first has started a daemon, and so has loaded other modules than the second.
    starter = mcpd.connect("a", "--", *PUPPET)
    starter.initialize()
    joiner = mcpd.connect("b", "--", *PUPPET)
    joiner.initialize()
    joiner.ask("resources/subscribe", {"uri": "u"})

    install("current")
    mcpd("daemon", "restart")
    assert daemon_version(mcpd) == "current"
    assert answers(starter) and answers(joiner)
    joiner.call("touch", uri="u")
    assert joiner.heard_of("notifications/resources/updated")

    # Each of these makes the `connect` of 0.1.0 import a module from the new package.
    assert reason_of(joiner.call("echo", message="x" * (65 << 20))) == "too_large"
    mcpd("daemon", "stop")
    assert answers(joiner)
    mcpd("service", "install")
    mcpd("daemon", "stop")
    assert answers(starter)
    assert mcpd.daemon_pid() == int((manager / "pid").read_text())


@pytest.mark.parametrize("has_service", [False, True])
def test_a_running_serve_outlives_an_upgrade_in_place(mcpd, install, manager, has_service):
    install("0.2.0")
    mcpd("add", "p", "--", *PUPPET)
    mcpd("daemon", "start")
    with Serve(mcpd) as serve:
        legacy = Legacy(serve)
        install("current")
        if has_service:
            mcpd("service", "install")
        # This `serve` has not yet had to start a daemon, and imports the new package's code for it.
        mcpd("daemon", "stop")
        assert text_of(Modern(serve).call("echo", message="new").last()) == "new"
        assert daemon_version(mcpd) == "current"
        legacy.ask("ping").last()
        assert text_of(legacy.call("echo", message="old").last()) == "old"
        assert (manager / "pid").exists() == has_service


@pytest.mark.parametrize("version", ["0.2.0", "current"])
def test_a_later_connect_outlives_any_upgrade(mcpd, install, version):
    """Whatever the next release moves, since `connect` imports nothing of mcpd once it runs."""
    install(version)
    mcpd("daemon", "start")
    with open(mcpd.folder / "imports", "wb") as imports:
        trace = {"PYTHONPROFILEIMPORTTIME": "1"}
        host = mcpd.connect("p", "--", *PUPPET, env=trace, stderr=imports)
    host.initialize()
    at_start = (mcpd.folder / "imports").read_text()
    assert "mcpd.client.connection" in at_start
    assert reason_of(host.call("echo", message="x" * (65 << 20))) == "too_large"
    mcpd.kill_daemon()
    wait_for(lambda: "result" in host.ask("ping"))
    later = (mcpd.folder / "imports").read_text().removeprefix(at_start)
    assert [line for line in later.splitlines() if "|" in line and "mcpd" in line] == []


def test_a_server_that_the_first_release_added_for_each_client_runs_where_that_is(mcpd, install):
    install("0.1.0")
    mcpd("add", "old", "--set", "share=none", "--", *PUPPET)
    install("current")
    mcpd("daemon", "restart")
    mcpd("add", "fixed", "--set", "share=none", "--cwd", mcpd.folder, "--", *PUPPET)
    mcpd("daemon", "restart")
    found = [mcpd.json("call", name, "about", cwd="/")["cwd"] for name in ("old", "fixed")]
    assert found == ["/", str(mcpd.folder)]


def test_a_purge_leaves_no_file_of_the_release_also_after_a_set(mcpd, release, install):
    install(release)
    for name in ("kept", "changed"):
        mcpd("add", name, "-e", "API_KEY=0123456789", "--set", "record=true", "--", *PUPPET)
        mcpd("tools", name)
    mcpd("daemon", "stop")
    install("current")
    mcpd("set", "changed", 'deny_tools=["crash"]')
    mcpd("set", "changed", "--unset", "env.PATH")
    mcpd("uninstall", "--purge", "--yes")
    assert not mcpd.home.exists(), list(mcpd.home.rglob("*"))
