import os
import re
import resource
import signal
import sys
from pathlib import Path

import pytest
from support import DEMO, PUPPET, SERVERS

SECRET = "hunter2-hunter2"


def faults(mcpd, **options):
    """Each fault's text, with its cure."""
    done = mcpd("doctor", status=None, **options)
    found = dict(re.findall(r"^FAULT  (.*)\n +fix: (.+)", done.stdout, re.MULTILINE))
    assert (done.returncode, done.stdout.count("FAULT")) == (bool(found), len(found))
    assert SECRET not in done.stdout + done.stderr
    return found


def only_fault(mcpd, **options):
    [(text, cure)] = faults(mcpd, **options).items()
    return text, cure


def test_a_fresh_machine_is_sound_and_stays_untouched(mcpd):
    assert faults(mcpd) == {}
    assert list(mcpd.folder.rglob("*")) == [mcpd.folder / "home"]


def test_it_starts_nothing(mcpd):
    os.mkfifo(mcpd.folder / "pipe")
    ran = mcpd.folder / "ran"
    mcpd.configure(
        a={"command": ["touch", str(ran)], "env_command": {"A": f"touch {ran}"}},
        b={"command": PUPPET, "env_file": str(mcpd.folder / "pipe")},
    )
    assert "ok     server a: idle\nok     server b: idle\n" in mcpd("doctor").stdout
    assert not mcpd.processes() and not ran.exists()


def test_a_bad_config_does_not_end_the_checks(mcpd):
    mcpd.puppet()
    mcpd.configure(a={"comand": "x"})
    assert "config.toml: servers.a.comand: unknown key" in only_fault(mcpd)[0]
    assert "ok     server p: ready" in mcpd("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("table", "text", "cure"),
    [
        ({"command": "no-such"}, "command not found: no-such (PATH searched: /", "install it"),
        ({"command": "/etc/passwd"}, "/etc/passwd is not executable", "chmod +x"),
        ({"command": "sh", "cwd": "/gone"}, "directory /gone does not exist", "create it"),
        ({"command": "sh", "args": ["${UNSET}"]}, "needs the variable UNSET", "a default"),
        ({"command": "sh", "env_file": "/gone.env"}, "/gone.env: No such file", "env_file"),
        ({"command": f"run --token {SECRET}"}, "run --token ***; its arguments", "correct command"),
    ],
)
def test_what_keeps_a_server_from_starting(mcpd, table, text, cure):
    mcpd.configure(bad=table, good={"command": PUPPET})
    (mcpd.home / "config.toml").chmod(0o600)
    offline = only_fault(mcpd)
    assert offline[0].startswith("server bad: ") and text in offline[0] and cure in offline[1]
    mcpd("start", "good")
    assert only_fault(mcpd) == offline


def test_it_judges_by_the_daemons_environment_not_the_shells(mcpd):
    lazy = {"autostart": False}
    mcpd.configure(a={"command": "mcpd"} | lazy, b={"command": ["/bin/sh", "${HERE}"]} | lazy)
    mcpd("daemon", "start", env={"PATH": "/nowhere", "HERE": "1"})
    text, cure = only_fault(mcpd)
    assert text == "server a: command not found: mcpd (PATH searched: /nowhere)"
    assert "this shell finds" in cure


def test_a_server_that_failed(mcpd):
    mcpd.configure(a={"command": ["sh", "-c", "exit 5"], "restart": False})
    mcpd("start", "a", status=3)
    text, cure = only_fault(mcpd)
    assert text.startswith("server a: failed: ") and "5" in text and "mcpd logs a" in cure


@pytest.mark.slow
def test_a_daemon_that_hangs(mcpd):
    mcpd("add", "p", "--", *PUPPET)
    os.kill(pid := mcpd.daemon_pid(), signal.SIGSTOP)
    try:
        mcpd("doctor", "--timeout", "500ms", status=124)
        said = mcpd("doctor", status=1).stdout
        assert said.startswith("FAULT  daemon: it has not answered") and said.count("FAULT") == 1
        assert "server p: unknown" in said
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_disk_that_takes_no_more(mcpd):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    text, cure = only_fault(mcpd, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert text == f"disk: cannot write in {mcpd.folder}: File too large" and "make room" in cure


def test_an_edit_that_was_not_reloaded(mcpd):
    mcpd.configure(old={"command": PUPPET})
    mcpd("start", "old")
    mcpd.configure(new={"command": PUPPET})
    assert list(faults(mcpd).values()) == ["mcpd reload"] * 2
    mcpd("reload")
    assert faults(mcpd) == {}


@pytest.mark.parametrize(
    ("path", "mode"),
    [("config.toml", 0o644), ("a b.env", 0o640), ("servers.d", 0o777), ("state", 0o755)],
)
def test_the_cure_for_a_wrong_mode_works(mcpd, path, mode):
    env_file = mcpd.home / "a b.env"
    mcpd.configure(a={"command": PUPPET, "env": {"API_KEY": SECRET}, "env_file": str(env_file)})
    env_file.touch(0o600)
    (mcpd.home / "config.toml").chmod(0o600)
    mcpd("add", "b", "--", *PUPPET)
    assert faults(mcpd) == {}
    (mcpd.home / path).chmod(mode)
    text, cure = only_fault(mcpd)
    assert text.startswith(f"permissions: {mcpd.home / path} ")
    mcpd.shell(cure)
    assert faults(mcpd) == {}


def test_a_config_that_only_names_its_secrets_may_be_readable(mcpd):
    mcpd.configure(a={"command": PUPPET, "env": {"API_KEY": "${API_KEY}"}})
    (mcpd.home / "config.toml").chmod(0o644)
    assert faults(mcpd, env={"API_KEY": SECRET}) == {}


def test_an_open_socket_folder(mcpd):
    (mcpd.home / "run").mkdir(parents=True)
    (mcpd.home / "run").chmod(0o755)
    text = f"permissions: the socket folder {mcpd.home}/run is open to others"
    assert only_fault(mcpd) == (text, "chmod 700 it")


def test_a_second_config_that_is_not_read(mcpd):
    del mcpd.env["MCPD_HOME"]
    moved, default = mcpd.folder / "xdg/mcpd", Path(mcpd.env["HOME"], ".config/mcpd")
    for folder in (moved, default):
        folder.mkdir(parents=True)
        (folder / "config.toml").touch()
    text, _ = only_fault(mcpd, env={"XDG_CONFIG_HOME": str(moved.parent)})
    assert text == f"config: {default} is not read"


def test_a_variable_that_only_a_host_has_is_no_fault_while_it_serves(mcpd):
    mcpd.configure(p={"command": PUPPET, "share": "auto", "env": {"WHERE": "${REGION}"}})
    assert "REGION" in only_fault(mcpd)[0]
    assert "result" in mcpd.connect("p", env={"REGION": "eu"}).call("echo")
    assert faults(mcpd) == {}


def test_many_processes_of_a_server_without_paths_get_advice(mcpd):
    tools = mcpd.folder / "tools.json"
    tools.write_text('[{"name": "log", "inputSchema": {"properties": {"repoPath": {}}}}]')
    listed = [sys.executable, str(SERVERS / "listed.py"), str(tools)]
    mcpd.configure(
        time={"command": DEMO, "share": "cwd"}, files={"command": listed, "share": "cwd"}
    )
    for number in range(3):
        assert "share=all" not in mcpd("doctor").stdout
        (project := mcpd.folder / str(number)).mkdir()
        (project / ".git").mkdir()
        for name in ("time", "files"):
            mcpd("tools", name, cwd=project)
    said = mcpd("doctor").stdout
    assert re.search(r"hint +server time: 3 processes .* MiB\n +try: mcpd set time share=all", said)
    assert "mcpd set files" not in said
