"""`service install|uninstall` and starts on demand: real daemons, under a stand-in systemctl."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from support import MCPD, PUPPET, is_alive

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux"),
]


class Manager:
    def __init__(self, mcpd):
        home = Path(mcpd.env["HOME"])
        self.units, self.state = home / ".config/systemd/user", home / "manager"
        self.state.mkdir(parents=True)
        self.refuse()
        program = self.state / "systemctl"
        stand_in = shlex.join([sys.executable, str(Path(__file__).with_name("systemctl.py"))])
        program.write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
        program.chmod(0o755)
        mcpd.env["PATH"] = f"{self.state}:{mcpd.env['PATH']}"

    def refuse(self, *verbs):
        (self.state / "refused").write_text(" ".join(verbs))

    @property
    def pid(self):
        return int((self.state / "pid").read_text())

    @property
    def files(self):
        return sorted(str(path.relative_to(self.units)) for path in self.units.rglob("*.service"))


@pytest.fixture
def manager(mcpd):
    del mcpd.env["MCPD_HOME"]
    return Manager(mcpd)


def write_config(mcpd, text):
    path = Path(mcpd.env["HOME"], ".config/mcpd/config.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_install_takes_over_with_unsaved_and_stopped_servers(mcpd, manager):
    mcpd("new", "unsaved", "--", *PUPPET, env={"MARK": "kept"})
    mcpd("add", "resting", "--", *PUPPET)
    mcpd("stop", "resting")
    before = mcpd.daemon_pid()
    mcpd("service", "install")
    assert manager.files == ["default.target.wants/mcpd.service", "mcpd.service"]
    assert mcpd.daemon_pid() == manager.pid and not is_alive(before)
    assert mcpd.json("call", "unsaved", "about")["env"]["MARK"] == "kept"
    assert mcpd.status("resting")["stopped_by_hand"]
    assert "service: enabled, running" in mcpd("doctor").stdout


def test_installing_again_restarts_only_if_the_unit_changes(mcpd, manager):
    mcpd("service", "install")
    first = mcpd.daemon_pid()
    mcpd("service", "install")
    assert mcpd.daemon_pid() == first
    longer = f"{mcpd.env['PATH']}:/opt/more"
    mcpd("service", "install", env={"PATH": longer})
    assert mcpd.json("daemon", "status", "--json")["path"] == longer


def test_no_enable_only_writes_the_file(mcpd, manager):
    mcpd("service", "install", "--no-enable")
    assert manager.files == ["mcpd.service"]
    assert f"ExecStart=:{MCPD} daemon run\n" in (manager.units / "mcpd.service").read_text()
    assert not (manager.state / "calls").exists() and not mcpd.daemons()


def test_a_home_with_a_space_a_percent_and_a_dollar(mcpd):
    home = mcpd.folder / "a b%h $HOME"
    mcpd.env |= {"HOME": str(home), "MCPD_HOME": str(home / "own")}
    manager = Manager(mcpd)
    mcpd("service", "install")
    info = mcpd.json("daemon", "status", "--json")
    assert (info["pid"], info["config_folder"]) == (manager.pid, str(home / "own"))


def test_each_mcpd_home_has_its_own_service(mcpd, manager):
    own = {"MCPD_HOME": str(mcpd.folder / "own")}
    mcpd("service", "install", "--no-enable")
    mcpd("service", "install", "--no-enable", env=own)
    assert len(manager.files) == 2
    mcpd("service", "uninstall", env=own)
    assert manager.files == ["mcpd.service"]


def test_a_bad_config_or_no_manager_changes_nothing(mcpd, manager):
    mcpd.puppet()
    pid = mcpd.status()["pid"]
    manager.refuse("show")
    assert "Failed to connect to bus" in mcpd("service", "install", status=2).stderr
    manager.refuse()
    write_config(mcpd, "[servers.a]\ncomand = 'x'\n")
    assert "servers.a.comand" in mcpd("service", "install", status=2).stderr
    assert manager.files == [] and mcpd.status()["pid"] == pid


def test_a_service_that_does_not_start_loses_no_server(mcpd, manager):
    mcpd("new", "p", "--", "sh", "-c", f"sleep 1; exec {shlex.join(PUPPET)}")  # slow to start
    manager.refuse("restart", "start")
    assert "journalctl --user -u mcpd.service" in mcpd("service", "install", status=4).stderr
    assert mcpd.status()["state"] == "ready"
    assert "the daemon that runs is not the service's" in mcpd("doctor", status=1).stdout


def test_a_start_with_only_home_and_path_asks_the_manager(mcpd, manager):
    mcpd("service", "install")
    mcpd("daemon", "stop")
    mcpd.env = {name: mcpd.env[name] for name in ("HOME", "PATH")}
    mcpd.puppet()
    assert mcpd.daemon_pid() == (first := manager.pid)
    assert f"start /run/user/{os.getuid()}\n" in (manager.state / "calls").read_text()
    mcpd("daemon", "restart")
    assert mcpd.daemon_pid() == manager.pid != first
    assert mcpd.status()["state"] == "ready"


def test_a_start_falls_back_to_spawning(mcpd, manager):
    mcpd("service", "install", "--no-enable")
    manager.refuse("start")
    assert mcpd("new", "p", "--", *PUPPET).stderr == ""
    assert (manager.state / "calls").read_text().startswith("start ")
    assert not (manager.state / "pid").exists()


def test_a_start_through_the_service_still_names_a_bad_config(mcpd, manager):
    mcpd("service", "install")
    mcpd("daemon", "stop")
    write_config(mcpd, "[servers.a]\ncomand = 'x'\n")
    assert "servers.a.comand" in mcpd("daemon", "start", status=2).stderr
    assert "service: it has failed" in mcpd("doctor", status=1).stdout


def test_the_service_reads_the_config_that_xdg_moved(mcpd, manager):
    moved = mcpd.folder / "xdg/mcpd"
    mcpd("service", "install", env={"XDG_CONFIG_HOME": str(moved.parent)})
    assert mcpd.json("daemon", "status", "--json")["config_folder"] == str(moved)
    assert "mcpd.service" in manager.files


def test_uninstall_undoes_install(mcpd, manager):
    mcpd("add", "saved", "--", *PUPPET)
    mcpd("service", "install")
    mcpd("service", "uninstall")
    assert manager.files == [] and not mcpd.processes()
    assert "not installed" in mcpd("service", "uninstall").stderr


def test_uninstall_keeps_unsaved_servers(mcpd, manager):
    mcpd("service", "install")
    mcpd.puppet()
    mcpd("service", "uninstall")
    assert not is_alive(manager.pid) and mcpd.status()["state"] == "ready"


def test_uninstall_needs_no_manager(mcpd, manager):
    mcpd("service", "install")
    mcpd("daemon", "stop")
    manager.refuse("show", "stop", "disable", "daemon-reload", "reset-failed", "is-enabled")
    assert "Failed to connect to bus" in mcpd("doctor", status=1).stdout
    mcpd("service", "uninstall")
    assert manager.files == []


def test_doctor_checks_the_services_program_and_path(mcpd, manager):
    write_config(mcpd, "[servers.a]\ncommand = 'mcpd'\n")
    mcpd("service", "install", "--no-enable", env={"PATH": "/nowhere"})
    assert "command not found: mcpd (PATH searched: /nowhere)" in mcpd("doctor", status=1).stdout
    unit = manager.units / "mcpd.service"
    unit.write_text(unit.read_text().replace(MCPD, "/gone/mcpd"))
    assert "runs /gone/mcpd, which is gone" in mcpd("doctor", status=1).stdout
