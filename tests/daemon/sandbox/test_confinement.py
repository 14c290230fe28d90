"""A puppet in a real sandbox, among decoys and listeners of the test's own."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from sandbox_support import need_bubblewrap, site
from support import PUPPET, is_alive, reason_of, text_of, wait_for


@pytest.fixture(autouse=True)
def bubblewrap():
    need_bubblewrap()


class Confined:
    """The puppet `p`, which runs and may write in `project`."""

    def __init__(self, mcpd, others=None, **grants):
        self.home = Path(mcpd.env["HOME"])
        self.project = self.home / "work" / "project"
        self.project.mkdir(parents=True, exist_ok=True)
        sandbox = {"write": ["."], **grants}
        env = {"api-key": "a b'c", "OWN": "1"}
        own = {"command": PUPPET, "cwd": str(self.project), "env": env, "sandbox": sandbox}
        mcpd.configure(p=own, **(others or {}))
        self.wire = mcpd.wire()

    def output(self, command):
        """What a shell command prints inside, or None if it fails."""
        reply = self.wire.call("shell", command=f"({command}) >out 2>&1; echo $? >status")
        assert text_of(reply) == "done"
        self.printed = (self.project / "out").read_text()
        return self.printed if (self.project / "status").read_text() == "0\n" else None

    def python(self, code):
        return self.output(shlex.join([sys.executable, "-c", code]))


def test_a_server_sees_its_grants_and_nothing_else(mcpd):
    home = Path(mcpd.env["HOME"])
    (home / "notes").mkdir()
    (home / "notes" / "todo").write_text("granted")
    (home / "decoy").write_text("decoy")
    (home / "notes" / "link").symlink_to(home / "decoy")
    (mcpd.folder / "elsewhere").mkdir()
    other = {"command": PUPPET, "env": {"OTHER_KEY": "decoy-of-the-other"}}
    p = Confined(mcpd, {"other": other}, read=["~/notes"])
    outsider = mcpd.wait_for_state("other", "ready")["pid"]

    assert p.output("cat ~/notes/todo") == "granted"
    for path in ("~/decoy", "~/notes/link", "~/notes/../decoy", mcpd.home / "config.toml"):
        assert p.output(f"cat {path}") is None and "No such file" in p.printed
    assert p.output(f"ln -s {home}/decoy planted && cat planted") is None

    for path in ("~/notes/new", "/new", f"{sys.prefix}/lib/new", mcpd.folder / "elsewhere" / "new"):
        assert p.output(f"touch {path}") is None
    assert p.output("echo kept >~/memory && echo changed >~/decoy && echo lost >/tmp/scratch") == ""
    assert (home / "decoy").read_text() == "decoy" and not (home / "memory").exists()

    environments = p.output("cat /proc/[0-9]*/environ; true")
    assert "OWN=1" in environments and "decoy-of-the-other" not in environments
    assert json.loads(text_of(p.wire.call("about")))["env"]["api-key"] == "a b'c"
    assert "a b'c" not in " ".join(psutil.Process(mcpd.status()["pid"]).cmdline())
    assert p.output("grep CapEff /proc/self/status").split()[1] == "0" * 16
    assert p.output("ls /proc/$PPID/fd").split() == ["0", "1", "2"]

    assert p.output(f"kill {outsider}") is None and is_alive(outsider)
    for name in ([], ["other"]):
        path = mcpd("socket", *name).stdout.strip()
        assert p.python(f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})") is None
        assert "FileNotFoundError" in p.printed

    # The home lasts. A link that the server leaves on the way to a mount point is not followed.
    own_home = mcpd.home / "state" / "homes" / "p"
    mcpd("stop", "p")
    (own_home / "work").rename(own_home / "moved")
    (own_home / "work").symlink_to(f"/oldroot{mcpd.folder}/elsewhere")
    mcpd("start", "p")
    assert p.output("cat ~/memory") == "kept\n" and p.output("cat /tmp/scratch") is None
    assert not os.listdir(mcpd.folder / "elsewhere")


def test_the_proxy_is_the_only_way_out(mcpd):
    with site() as listed, site() as unlisted, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(f"\0{mcpd.folder}")
        abstract.listen()
        p = Confined(mcpd, hosts=[listed.address])

        fetch = "import urllib.request as r; print(r.urlopen('http://{}/a?b').read())"
        assert "hello from outside" in p.python(fetch.format(listed.address))
        for _ in range(2):
            assert p.python(fetch.format(unlisted.address)) is None and "403" in p.printed
        direct = f"import socket; socket.create_connection(('127.0.0.1', {listed.server_port}))"
        assert p.python(direct) is None and "ConnectionRefusedError" in p.printed
        by_name = f"import socket; socket.socket(socket.AF_UNIX).connect({abstract.getsockname()})"
        assert p.python(by_name) is None and "ConnectionRefusedError" in p.printed
        assert [path for _, path, _ in listed.requests] == ["/a?b"] and not unlisted.requests

        (line,) = [each for each in mcpd("logs", "p").stdout.split("\n") if "refused" in each]
        reported = mcpd.status()["sandbox"]
        assert reported["refused_hosts"] == [unlisted.address]
        assert line.endswith(reported["allow_command"])
        assert reported["allow_command"] in mcpd("status", "p").stdout


def test_a_failed_start_names_the_refused_host_and_the_command_that_cures_it(mcpd):
    with site() as registry:
        download = f"import urllib.request as r; r.urlopen('http://{registry.address}/')"
        script = f'{sys.executable} -c "{download}" && exec "$@"'
        readable = json.dumps([sys.prefix, sys.base_prefix, PUPPET[1]])
        words = ["--set", f"sandbox.read={readable}", "--", "sh", "-c", script, "sh", *PUPPET]
        error = mcpd("new", "p", *words, status=3).stderr
        assert f"its sandbox has refused {registry.address};" in error
        mcpd("add", "p", "--no-wait", *words)
        mcpd.wait_for_state("p", "failed")
        mcpd(*shlex.split(error.partition("to allow that: mcpd")[2].partition("\n")[0]))
        status = mcpd.status()
        assert (status["state"], status["sandbox"]["refused_hosts"]) == ("ready", [])


HANDLES_SIGTERM = """
import os, runpy, signal, sys, time
def leave(*_):
    time.sleep(0.2)
    os._exit(5)
signal.signal(signal.SIGTERM, leave)
os._exit, real_exit = (lambda status: real_exit(5) if status else time.sleep(99)), os._exit
runpy.run_path(sys.argv[1], run_name="__main__")
time.sleep(99)
"""


@pytest.mark.parametrize("sandbox", [False, True])
def test_an_end_is_reported_as_it_is_without_a_sandbox(mcpd, sandbox):
    mcpd.configure(p={"command": PUPPET, "sandbox": sandbox})
    wire = mcpd.wire()
    daemon = psutil.Process(mcpd.daemon_pid())
    wire.call("echo")
    descriptors = daemon.num_fds()
    for tool, arguments, cause in [
        ("crash", {"status": 7}, "exited with status 7"),
        ("shell", {"command": "setsid sleep 99 & kill -KILL $PPID"}, "was killed by SIGKILL"),
        ("close_stdout", {}, "closed its stdout"),
    ]:
        before = daemon.children(recursive=True)
        reply = wire.call(tool, **arguments)
        assert reason_of(reply) == "server_exited" and cause in reply["error"]["message"]
        assert text_of(wire.call("echo", message="back")) == "back"
        assert not any(is_alive(process.pid) for process in before)
    assert not [process for process in mcpd.processes() if process.name() == "sleep"]
    wait_for(lambda: daemon.num_fds() <= descriptors)
    mcpd("stop", "p")
    assert mcpd.status()["last_exit"]["status"] == 0


@pytest.mark.slow
def test_a_handler_of_sigterm_has_its_time_and_a_dead_daemons_sandbox_is_ended(mcpd):
    command = [sys.executable, "-c", HANDLES_SIGTERM, PUPPET[1]]
    mcpd.configure(p={"command": command, "sandbox": {"read": [PUPPET[1]]}})
    mcpd("start", "p")
    mcpd("stop", "p")
    assert mcpd.status()["last_exit"]["status"] == 5

    mcpd("start", "p")
    daemon = psutil.Process(mcpd.daemon_pid())
    left = daemon.children(recursive=True)
    daemon.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_alive(daemon.pid))
    assert len(left) == 3 and all(is_alive(process.pid) for process in left)
    mcpd("start", "p")
    assert not any(is_alive(process.pid) for process in left)


def test_a_server_that_may_write_a_repository_has_the_users_identity(mcpd):
    home = Path(mcpd.env["HOME"])
    subprocess.run(["git", "init", "-q", home / "work" / "project"], check=True)
    (home / "at-work").write_text("[user]\nemail = work@example.com\n")
    (home / ".gitconfig").write_text(
        '[user]\nname = A \\"B\\" Ü\nemail = home@example.com\n[decoy]\ntoken = decoy\n'
        '[includeIf "gitdir:~/work/"]\npath = ~/at-work\n'
    )
    p = Confined(mcpd, read=[".git/hooks"])
    assert p.output("touch .git/hooks/new || mv .git/hooks .git/old || mv .git old") is None
    commit = "git commit -q --allow-empty -m x && git log --format='%an <%ae>'"
    assert p.output(commit) == 'A "B" Ü <work@example.com>\n'
    assert "decoy" not in p.output("git config --list")


def test_a_directory_that_is_not_granted_is_empty_and_takes_no_write(mcpd):
    project = Path(mcpd.env["HOME"], "project")
    project.mkdir()
    (project / "decoy").touch()
    mcpd("new", "p", "--set", "sandbox=true", "--", *PUPPET, cwd=project)
    mcpd("call", "p", "shell", f'command=test "$PWD" = {project} -a -z "$(ls)" && ! touch new')


def test_doctor_tries_bubblewrap_and_the_grants(mcpd):
    mcpd.configure(
        good={"command": PUPPET, "sandbox": True},
        wide={"command": PUPPET, "sandbox": {"read": "~"}},
    )
    printed = mcpd("doctor", status=1).stdout
    assert "ok     sandbox: bubblewrap works" in printed and printed.count("FAULT") == 1
    assert "FAULT  server wide: '~' in sandbox.read would show mcpd's sockets" in printed
    assert "would show mcpd's sockets" in mcpd("start", "wide", status=3).stderr


def test_whoever_asks_for_a_sandbox_never_gets_a_process_without_one(mcpd):
    asking = ["--set", "sandbox=true", "--", *PUPPET]
    for made_by, verbs in {"new": ["new", "connect"], "add": ["add", "new", "connect"]}.items():
        mcpd(made_by, made_by, "--", *PUPPET)
        for verb in verbs:
            assert "has no sandbox" in mcpd(verb, made_by, *asking, status=2).stderr

    hosts = [mcpd.connect("p", "--", *PUPPET), mcpd.connect("p", *asking)]
    pids = [json.loads(text_of(host.call("about")))["pid"] for host in hosts]
    assert pids[0] > 2 and pids[1] == 2 and mcpd.status()["sandbox"] is None
