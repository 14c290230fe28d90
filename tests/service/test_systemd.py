"""The unit as systemd's own tools read it, and the daemon on a real notify socket."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from support import MCPD, PATIENCE, PUPPET, ROOT

from mcpd.service.manager import Program
from mcpd.service.systemd import Systemd
from mcpd.wire.errors import McpdError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
CONTRIB = ROOT / "contrib/systemd/mcpd.service"


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    """Cut off from any manager that runs on this machine."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("SYSTEMD_OFFLINE", "1")
    for name in ("XDG_CONFIG_HOME", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    manager = Systemd("mcpd")
    manager.file.parent.mkdir(parents=True)
    return manager


def verify(unit):
    """The settings as systemd has understood them. It only warns of a line that it ignores."""
    command = ["systemd-analyze", "--user", "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, re.findall(".*mcpd.*", done.stdout + done.stderr)) == (0, [])
    debug = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(command, capture_output=True, text=True, env=debug).stdout
    return re.findall(r"^\t+([\w ]+): (.*)", dump, re.MULTILINE)


@needs_systemd
@pytest.mark.parametrize("name", ["plain", "a b", "100%h", "$x ${y}", "o'b", 'q"\\n', "é;#{}"])
def test_systemd_reads_back_any_path(systemd, tmp_path, name):
    program = tmp_path / name / "mcpd"
    program.parent.mkdir()
    program.symlink_to(MCPD)
    job = Program(
        [str(program)], {"PATH": f"{program.parent}:/bin", "MCPD_HOME": str(program.parent)}
    )
    systemd.file.write_bytes(systemd.render(job))
    settings = verify(systemd.file)
    assert [value for key, value in settings if key == "Environment"] == [
        f"{variable}={value}" for variable, value in job.environment.items()
    ]
    start = next(value for key, value in settings if key == "Command Line")
    words = shlex.split(start.replace("\\$", "$"))
    assert words[-3:] == [str(program), "daemon", "run"]
    assert subprocess.check_output([*words[:-2], "--version"]).startswith(b"mcpd ")
    assert systemd.read() == job


@needs_systemd
def test_the_packagers_unit_is_the_same_and_avoids_the_traps(systemd):
    assert CONTRIB.read_bytes() == systemd.render(Program(["/usr/bin/mcpd"], {}))
    systemd.file.write_text(CONTRIB.read_text().replace("/usr/bin/mcpd", MCPD))
    assert set(verify(systemd.file)) >= {
        ("Type", "notify"),
        ("KillMode", "mixed"),
        ("OOMPolicy", "continue"),
        ("WatchdogSec", "1min"),
        ("Restart", "on-failure"),
    }


@needs_systemd
def test_the_real_systemctl_enables_and_disables_it(systemd):
    systemd.file.write_bytes(systemd.render(Program([MCPD], {})))
    assert systemd.is_installed() and not systemd.is_enabled()
    systemd.enable()
    assert systemd.is_enabled()
    assert (systemd.file.parent / "default.target.wants/mcpd.service").resolve() == systemd.file
    systemd.remove()
    assert not systemd.is_installed() and not list(systemd.file.parent.rglob("*.service"))


@pytest.mark.parametrize("path", ["/a\nExecStartPre=/b", "/caf\udce9"])
def test_a_path_that_no_unit_can_hold_is_refused(systemd, path):
    with pytest.raises(McpdError, match="cannot hold"):
        systemd.render(Program([MCPD], {"PATH": path}))


@pytest.fixture(params=["file", "abstract"])
def notify(request, mcpd):
    address = f"{'@' * (request.param == 'abstract')}{mcpd.folder}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(re.sub("^@", "\0", address))
        listener.settimeout(PATIENCE)
        yield listener, {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "100000"}


def test_readiness_watchdog_and_stopping(mcpd, notify):
    listener, variables = notify
    mcpd.configure(p={"command": PUPPET})
    daemon = mcpd.spawn("daemon", "run", env=variables)
    assert listener.recv(100) == b"READY=1"
    assert mcpd.daemon_pid() == daemon.pid
    assert [listener.recv(100) for _ in range(20)] == [b"WATCHDOG=1"] * 20
    mcpd("new", "unsaved", "--", *PUPPET, env=variables)
    for name in ("p", "unsaved"):
        assert not variables.keys() & mcpd.json("call", name, "about")["env"].keys()
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):  # the queue is short, so make room
        while True:
            listener.recv(100)
    listener.settimeout(PATIENCE)
    daemon.send_signal(signal.SIGTERM)
    while (state := listener.recv(100)) == b"WATCHDOG=1":
        pass
    assert (state, daemon.wait()) == (b"STOPPING=1", 0)


def test_a_start_that_cannot_work_exits_2_and_is_never_ready(mcpd, notify):
    listener, variables = notify
    mcpd("daemon", "start", env=variables)
    assert "already runs" in mcpd("daemon", "run", env=variables, status=2).stderr
    mcpd("daemon", "stop")
    mcpd.configure(p={"comand": "x"})
    mcpd("daemon", "run", env=variables, status=2)
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(100)
    assert "\nRestartPreventExitStatus=2\n" in CONTRIB.read_text()
