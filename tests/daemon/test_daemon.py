import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import pytest
from support import DEMO, PUPPET, is_alive, request, text_of, tool_call, wait_for


def test_twenty_racing_commands_leave_one_daemon_and_one_server(mcpd):
    racers = [mcpd.spawn("new", "p", "--", *PUPPET, "--journal", "p.journal") for _ in range(20)]
    assert [(racer.communicate()[1], racer.returncode) for racer in racers] == [(b"", 0)] * 20
    wait_for(lambda: len(mcpd.daemons()) == 1)
    assert len(mcpd.journal(method="initialize")) == 1


def test_the_daemon_keeps_none_of_its_starters_descriptors(mcpd):
    assert (
        mcpd.shell("x=$(mcpd new d -- python -m mcpd.demo 2>&1 7>&1); echo back").stdout == "back\n"
    )
    assert mcpd.daemons()[0].cwd() == "/"


def test_a_stale_socket_is_replaced(mcpd):
    mcpd("daemon", "start")
    mcpd.kill_daemon()
    mcpd("daemon", "status", status=4)
    mcpd("new", "d", "--", *DEMO)


def test_a_second_daemon_refuses_to_run(mcpd):
    mcpd("daemon", "start")
    assert "already runs" in mcpd("daemon", "run", status=2).stderr


def test_a_home_too_long_for_a_socket_address_works(mcpd):
    mcpd.env["MCPD_HOME"] = str(mcpd.folder / ("long " * 30))
    mcpd.puppet("n" * 64)
    assert text_of(mcpd.wire("n" * 64).call("echo", message="far")) == "far"


def test_all_that_is_written_is_for_the_owner_alone(mcpd):
    mcpd.shell("umask 0; mcpd add d --set record=true --set autostart=false -- python -m mcpd.demo")
    modes = {}
    for path in [mcpd.home, *mcpd.home.rglob("*")]:
        with suppress(FileNotFoundError):  # The daemon may be renaming a file that it has written.
            modes[path] = stat.S_IMODE(path.stat().st_mode)
    assert len(modes) > 12
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}


@pytest.mark.parametrize("fault", ["is a symlink", "is open to others", "belongs to someone else"])
def test_an_unsafe_socket_folder_is_refused_by_name(mcpd, fault):
    run = mcpd.home / "run"
    mcpd.home.mkdir()
    run.symlink_to(mcpd.folder) if "symlink" in fault else run.mkdir(0o700)
    if "open" in fault:
        run.chmod(0o755)
    if "else" in fault:
        if os.geteuid():
            pytest.skip("needs root")
        os.chown(run, 12345, -1)
    for words in (["daemon", "start"], ["daemon", "run"]):
        assert f"{run} {fault}" in mcpd(*words, status=4).stderr


def test_the_control_socket_speaks_json_rpc(mcpd):
    mcpd.puppet()
    control = mcpd.wire(None)
    assert control.ask("daemon/info")["result"].keys() >= {"version", "api", "pid"}
    assert [server["name"] for server in control.ask("servers/list")["result"]["servers"]] == ["p"]
    assert control.ask("servers/lsit")["error"]["code"] == -32601
    assert "name" in control.ask("servers/stop", {"name": 1})["error"]["message"]
    control.send(
        b"[]",
        b"{",
        request(1, "servers/connect", {"name": "p"}),
        tool_call(1, "echo", message="hi"),
    )
    assert [control.receive()["error"]["code"] for _ in range(2)] == [-32600, -32700]
    assert control.receive()["result"]["state"] == "ready"
    assert text_of(control.receive()) == "hi"


def test_a_client_that_closes_its_writing_half_gets_its_replies(mcpd):
    mcpd.puppet()
    wire = mcpd.wire()
    wire.socket.sendall(json.dumps(tool_call(1, "echo", message="late", delay=0.4)).encode())
    wire.socket.shutdown(socket.SHUT_WR)
    assert text_of(json.loads(wire.reader.read())) == "late"


def test_a_half_closed_client_that_hangs_up_is_cancelled(mcpd):
    mcpd.puppet()
    wire = mcpd.wire()
    wire.send(tool_call(1, "wait"))
    wire.socket.shutdown(socket.SHUT_WR)
    assert mcpd.status()["in_flight"] == 1
    wire.close()
    wait_for(lambda: mcpd.journal(method="notifications/cancelled"))


def test_restart_carries_unsaved_servers_over_and_not_through_disk(mcpd):
    mcpd("new", "p", "--", *PUPPET, env={"NOTE": "only-in-memory"})
    mcpd("new", "off", "--", *DEMO)
    mcpd("stop", "off")
    pid = mcpd.daemon_pid()
    mcpd("daemon", "restart")
    assert not is_alive(pid)
    assert [(server["name"], server["state"]) for server in mcpd.json("ls", "--json")] == [
        ("off", "stopped"),
        ("p", "ready"),
    ]
    assert not [
        path
        for path in mcpd.home.rglob("*")
        if path.is_file() and b"only-in-memory" in path.read_bytes()
    ]
    assert mcpd.json("call", "p", "about")["env"]["NOTE"] == "only-in-memory"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_server_inherits_no_blocked_or_ignored_signal(mcpd):
    def deafen():
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])

    mcpd("daemon", "start", preexec_fn=deafen, stdin=subprocess.DEVNULL)
    said = mcpd(
        "new", "s", "--", "sed", "-n", "/^Sig[BI]/w /dev/stderr", "/proc/self/status", status=3
    ).stderr
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in said.splitlines()[1:]] == [0, 0]


def test_an_interrupted_restart_loses_nothing_and_callers_wait_for_it(mcpd):
    mcpd.puppet("p", "--stubborn")
    pid, restart = mcpd.daemon_pid(), mcpd.spawn("daemon", "restart")
    wait_for(lambda: not (mcpd.home / "run" / "control.sock").exists())
    restart.send_signal(signal.SIGINT)
    assert restart.wait() == 130
    assert mcpd("call", "p", "echo", "message=carried").stdout == "carried\n"
    assert mcpd.daemon_pid() != pid


def test_a_second_stop_waits_for_the_first(mcpd):
    mcpd.puppet("p", "--stubborn")
    pid = mcpd.status()["pid"]
    mcpd.spawn("daemon", "stop")
    wait_for(lambda: not (mcpd.home / "run" / "control.sock").exists())
    mcpd("daemon", "stop")
    assert not is_alive(pid)


def test_a_lax_umask_of_the_starter_reaches_no_server(mcpd):
    mcpd.shell("umask 0; mcpd daemon start")
    assert "0022" in mcpd("new", "s", "--", "sh", "-c", "umask >&2", status=3).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to be another user")
def test_a_peer_with_another_uid_is_dropped_even_if_the_modes_let_it_in(mcpd):
    path, run = mcpd("socket").stdout.strip(), mcpd.home / "run"
    for opened in (mcpd.folder, mcpd.home, run, path):
        os.chmod(opened, 0o777)
    with socket.socket(socket.AF_UNIX) as stranger:
        os.seteuid(65534)
        try:
            stranger.connect(path)
        finally:
            os.seteuid(0)
            run.chmod(0o700)
        stranger.settimeout(60)
        assert stranger.recv(1) == b""
