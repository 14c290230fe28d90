"""A daemon that starts from its config, whoever starts it."""

import os
import shlex
from pathlib import Path

import pytest
import tomli_w
from support import PUPPET, wait_for


def write_config(folder, **servers):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(tomli_w.dumps({"servers": servers}))


@pytest.fixture
def cron(mcpd):
    """The default config folder. Commands run with nothing but HOME and PATH."""
    mcpd.env = {name: mcpd.env[name] for name in ("HOME", "PATH")}
    return Path(mcpd.env["HOME"], ".config/mcpd")


@pytest.fixture
def shell(mcpd):
    names = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "TMPDIR")
    return {name: str(mcpd.folder / name) for name in names}


def test_ten_start_in_parallel_beside_broken_ones(mcpd, cron):
    # Each waits until all ten run, so one after another they would never be ready.
    meet = 'touch "$0.up"; until [ $(ls *.up | wc -l) = 10 ]; do sleep 0.1; done; exec "$@"'
    good = {f"s{n}": {"command": ["sh", "-c", meet, f"s{n}", *PUPPET]} for n in range(10)}
    write_config(
        cron,
        hangs={"command": ["sh", "-c", "cat >/dev/null"], "start_timeout": 0},
        locked={"command": PUPPET, "env_command": {"A": "sleep 1000"}, "start_timeout": 0},
        late={"command": ["sh", "-c", "cat >/dev/null"], "start_timeout": 0.2, "restart": False},
        missing={"command": "no-such-command"},
        unset={"command": PUPPET, "env": {"A": "${NOT_SET}"}},
        **good,
    )
    daemon = mcpd.spawn("daemon", "run")
    assert b"listening" in daemon.stderr.readline()
    expected = dict.fromkeys(good, "ready") | {"hangs": "starting", "locked": "starting"}
    expected |= dict.fromkeys(("late", "missing", "unset"), "failed")
    wait_for(lambda: {s["name"]: s["state"] for s in mcpd.json("ls", "--json")} == expected)
    assert (
        f"no-such-command (PATH searched: {mcpd.env['PATH']})" in mcpd("status", "missing").stdout
    )
    assert "env.A needs the variable NOT_SET" in mcpd("status", "unset").stdout
    assert "start_timeout" in mcpd("status", "late").stdout
    assert mcpd("call", "s9", "echo", "message=hi").stdout == "hi\n"


def test_a_saved_server_gets_the_base_environment_and_its_own_keys(mcpd):
    home = Path(mcpd.env["HOME"])
    (home / "work").mkdir()
    mcpd.configure(
        plain={"command": PUPPET},
        own={"command": PUPPET, "args": ["${A}"], "cwd": "~/work", "env": {"A": "${STRAY}!"}},
    )
    mcpd("daemon", "start", env={"STRAY": "stray", "TZ": "Asia/Tokyo"})
    plain, own = (mcpd.json("call", name, "about") for name in ("plain", "own"))
    assert plain["env"].keys() == {"HOME", "PATH", "LANG", "TZ", "MCPD_PROCESS"}
    assert own["env"].keys() - plain["env"].keys() == {"A"}
    assert (plain["cwd"], own["cwd"], own["argv"][-1]) == (str(home), f"{home}/work", "stray!")


def test_accents_reach_a_server_from_a_daemon_with_no_locale(mcpd, cron):
    write_config(cron, p={"command": [*PUPPET, "é日"], "env_file": "é.env"})
    Path(mcpd.env["HOME"], "é.env").write_bytes("\ufeffA=é日\r\n".encode())
    about = mcpd.json("call", "p", "about", env={"LC_ALL": "C"})
    assert about["argv"][-1] == about["env"]["A"] == "é日"


@pytest.mark.slow
def test_a_shell_with_xdg_and_cron_share_the_daemon_and_the_config(mcpd, cron, shell):
    moved = Path(shell["XDG_CONFIG_HOME"], "mcpd")
    write_config(moved, p={"command": PUPPET})
    pid = mcpd.json("call", "p", "about", env=shell)["pid"]
    assert mcpd.json("call", "p", "about")["pid"] == pid
    mcpd("daemon", "stop")
    assert "started" in mcpd("logs", "p").stdout
    mcpd("start", "p")
    info = mcpd.json("daemon", "status", "--json", env=shell)
    assert info["config_folder"] == str(moved)
    assert info["state_folder"] == f"{shell['XDG_STATE_HOME']}/mcpd"
    assert info["socket"] == f"{mcpd.env['HOME']}/.mcpd/run/control.sock"


@pytest.mark.slow
def test_a_shell_with_xdg_finds_what_cron_has_saved(mcpd, cron, shell):
    mcpd("add", "p", "--", *PUPPET)
    mcpd("daemon", "stop")
    mcpd("start", "p", env=shell)
    assert mcpd.status()["file"] == str(cron / "servers.d/p.toml")


def test_a_reload_from_the_shell_shows_crons_daemon_the_moved_config(mcpd, cron, shell):
    mcpd("daemon", "start")
    write_config(Path(shell["XDG_CONFIG_HOME"], "mcpd"), p={"command": PUPPET})
    assert mcpd("reload", env=shell).stderr == "added: p\n"


@pytest.mark.parametrize("memory", ["", "[]", '{"config": 7}', '{"config": "relative"}'])
def test_a_damaged_memory_or_a_relative_xdg_folder_is_ignored(mcpd, cron, memory):
    write_config(cron, p={"command": PUPPET})
    write_config(mcpd.folder / "relative/mcpd", other={"command": PUPPET})
    Path(mcpd.env["HOME"], ".mcpd").mkdir()
    Path(mcpd.env["HOME"], ".mcpd/folders.json").write_text(memory)
    listed = mcpd.json("ls", "--json", env={"XDG_CONFIG_HOME": "relative"})
    assert [server["name"] for server in listed] == ["p"]


def test_add_saves_the_path_and_no_other_environment(mcpd):
    mcpd.configure()
    users_file = mcpd.home / "config.toml"
    before = users_file.stat()
    mcpd("daemon", "start", env={"PATH": os.defpath})
    words = ["${HOME}", "~", 'é "\\\n']
    mcpd("add", "p", "-e", "A=${B}", "--", *PUPPET, *words, env={"STRAY": "1"})
    mcpd("daemon", "restart", env={"PATH": os.defpath})
    about = mcpd.json("call", "p", "about")
    assert (about["argv"][1:], about["cwd"]) == (words, str(mcpd.folder))
    assert (about["env"]["PATH"], about["env"]["A"]) == (mcpd.env["PATH"], "${B}")
    assert "STRAY" not in about["env"]
    mcpd("rm", "p")
    assert mcpd.json("ls", "--json") == list((mcpd.home / "servers.d").iterdir()) == []
    assert users_file.stat().st_mtime_ns == before.st_mtime_ns


def test_add_and_rm_leave_the_users_file_alone_and_save_no_failure(mcpd):
    mcpd.configure(p={"command": PUPPET})
    for words in (["rm", "p"], ["add", "p", "--replace", "--", "true"]):
        assert f"defined in {mcpd.home}/config.toml" in mcpd(*words, status=2).stderr
    mcpd("add", "q", "--", "no-such-command", status=3)
    assert "did you mean 'timeout'" in mcpd("add", "q", "--set", "timout=1", "x", status=2).stderr
    assert not list(mcpd.home.glob("servers.d/*"))


def test_the_keys_that_shape_the_handshake_reach_the_server(mcpd):
    journal = ["--journal", str(mcpd.folder / "p.journal"), "--version", "2025-03-26"]
    keys = {"protocol": "2025-03-26", "client_capabilities": {"x": {"y": 0.5}}, "record": True}
    mcpd.configure(p={"command": PUPPET + journal, "roots": ["~/a b", "."], "cwd": "/"} | keys)
    [answer] = mcpd.json("call", "p", "ask", "method=roots/list")
    assert [root["uri"] for root in answer["roots"]] == [
        f"file://{mcpd.env['HOME']}/a%20b",
        "file:///",
    ]
    params = mcpd.journal(method="initialize")[0]["params"]
    assert params["protocolVersion"] == "2025-03-26"
    assert params["capabilities"] == {"x": {"y": 0.5}, "roots": {}}
    assert "roots/list" in (mcpd.home / "state/recordings/p.jsonl").read_text()


def test_env_command_runs_at_each_start(mcpd):
    count = f"echo x >> {shlex.quote(str(mcpd.folder / 'runs'))}; wc -l < {mcpd.folder}/runs"
    mcpd.configure(
        p={"command": PUPPET, "env_command": {"N": count}},
        fails={"command": PUPPET, "env_command": {"N": "exit 9"}},
    )
    assert mcpd.json("call", "p", "about")["env"]["N"].lstrip() == "1"
    mcpd("restart", "p")
    assert mcpd.json("call", "p", "about")["env"]["N"].lstrip() == "2"
    assert "env_command.N" in mcpd("start", "fails", status=3).stderr
