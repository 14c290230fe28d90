"""Floods, stalls and a hostile machine: other servers stay served, and memory stays bounded."""

import json
import os
import resource
import select
import shutil
import socket
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from support import DEMO, PUPPET, SocketWire, reason_of, request, text_of, tool_call, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")

MEMORY_CAP = 400 << 20


@pytest.fixture
def daemon(mcpd):
    mcpd.puppet("p")
    mcpd.puppet("calm")
    daemon = psutil.Process(mcpd.daemon_pid())
    daemon.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    yield daemon
    assert mcpd("call", "calm", "echo", "message=served").stdout == "served\n"
    assert [process.pid for process in mcpd.daemons()] == [daemon.pid]


def serves_others_while_reading(mcpd, daemon, amount):
    calm, goal = mcpd.wire("calm"), daemon.io_counters().read_chars + amount
    wait_for(
        lambda: (
            text_of(calm.call("echo", message="a")) == "a"
            and daemon.io_counters().read_chars > goal
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fd", "unit", "amount"),
    [
        (1, "noise\n", 2 << 20),
        (2, "noise\n", 16 << 20),
        (1, "x", 2 * MEMORY_CAP),
        (2, "x", 2 * MEMORY_CAP),
    ],
)
def test_a_server_that_floods(mcpd, daemon, fd, unit, amount):
    mcpd("call", "p", "flood", f"fd={fd}", f"unit={unit}")
    serves_others_while_reading(mcpd, daemon, amount)
    assert daemon.memory_info().rss < 150 << 20
    mcpd("kill", "p")


@pytest.mark.cold
@pytest.mark.parametrize(
    ("unit", "amount"),
    [
        (b"x", 2 * MEMORY_CAP),
        (b"{oops\n", 1 << 18),
        (json.dumps(request(1, "ping")).encode() + b"\n", 2 << 20),
    ],
)
def test_a_client_that_floods(mcpd, daemon, unit, amount):
    flooder, done = mcpd.wire(), threading.Event()

    def flood():
        with suppress(OSError):
            while not done.is_set():
                flooder.socket.sendall(unit * (65536 // len(unit)))

    (thread := threading.Thread(target=flood)).start()
    serves_others_while_reading(mcpd, daemon, amount)
    done.set()
    thread.join()
    assert daemon.memory_info().rss < 150 << 20


def test_a_sender_is_paused_while_its_server_does_not_read(mcpd, daemon):
    wire, gate = mcpd.wire(), mcpd.folder / "gate"
    wire.call("stall", path=str(gate))
    line = json.dumps(request(1, "tools/call", {"name": "fail", "pad": "x" * 50_000})).encode()
    sent = 0
    while select.select([], [wire.socket], [], 1)[1]:  # a second without room is the pause
        wire.send(line)
        sent += 1
        assert sent < 1000
    assert mcpd("call", "calm", "echo", "message=served").stdout == "served\n"
    gate.touch()
    assert [text_of(wire.receive()) for _ in range(sent)] == ["it failed"] * sent


def test_a_client_that_does_not_read_is_dropped(mcpd, daemon):
    deaf, other = mcpd.wires("p", 2)
    for id in range(17):
        with suppress(ConnectionError):
            deaf.send(tool_call(id, "big", size=8 << 20))
        assert text_of(other.call("echo", message="a")) == "a"
    wait_for(lambda: "dropped client c1" in mcpd("logs", "p").stdout)
    assert mcpd.status()["clients"] == 1


def test_a_full_disk(mcpd, daemon):
    mcpd("new", "taped", "--set", "record=true", "--", *PUPPET)
    daemon.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert mcpd("call", "taped", "raw", "err=lost\n").stdout == "written\n"
    mcpd("restart", "taped")
    assert "cannot write" in mcpd("add", "d", "--", *DEMO, status=2).stderr
    assert not list((mcpd.home / "servers.d").iterdir())
    daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    mcpd("restart", "taped")
    mcpd("call", "taped", "raw", "err=kept\n")
    wait_for(lambda: "kept" in mcpd("logs", "taped").stdout)


@pytest.mark.parametrize("victim", ["run/control.sock", "run/servers", "run", "state", "."])
def test_deleted_files_neither_stop_the_daemon_nor_leave_two(mcpd, daemon, victim):
    path = mcpd.home / victim
    shutil.rmtree(path.resolve()) if path.is_dir() else path.unlink()
    assert text_of(mcpd.wire().call("raw", err="logged\n")) == "written"
    wait_for(lambda: "logged" in mcpd("logs", "p").stdout and len(mcpd.daemons()) == 1)


def test_a_deleted_working_directory(mcpd, daemon):
    script = """mkdir gone; cd gone; mcpd new d -- python -m mcpd.demo
        rmdir ../gone; mcpd call d add a=1 b=1"""
    assert mcpd.shell(script).stdout == "2\n"
    assert "gone does not exist" in mcpd("restart", "d", status=3).stderr


def test_running_out_of_descriptors(mcpd, daemon):
    kept, path = mcpd.wire(), mcpd("socket", "p").stdout.strip()
    limits = daemon.rlimit(resource.RLIMIT_NOFILE)
    daemon.rlimit(resource.RLIMIT_NOFILE, (daemon.num_fds() + 10, limits[1]))
    crowd = [SocketWire(path) for _ in range(30)]
    assert reason_of(crowd[-1].receive()) == "overloaded"
    assert "file descriptors" in mcpd("call", "p", "echo", status=3).stderr
    assert reason_of(kept.call("crash")) == "server_exited"
    for wire in crowd:
        wire.close()
    assert text_of(kept.call("echo", message="again")) == "again"


def test_a_thousand_clients_at_once(mcpd):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    mcpd(
        "daemon",
        "start",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)),
    )
    mcpd.puppet()
    wires = mcpd.wires("p", 1000)
    for n, wire in enumerate(wires):
        wire.send(tool_call(1, "echo", message=str(n)))
    assert [int(text_of(wire.receive())) for wire in wires] == list(range(1000))
    assert mcpd.status()["clients"] == 1000
    for wire in wires:
        wire.close()
    wait_for(lambda: len(os.listdir(f"/proc/{mcpd.daemon_pid()}/fd")) < 30)


def test_a_server_that_asks_without_end_and_never_reads_is_restarted(mcpd, daemon):
    unit = json.dumps(request("i" * 30_000, "ping")) + "\n"
    wire = mcpd.wire()
    wire.send(tool_call(1, "flood", fd=1, unit=unit), tool_call(2, "stall"))
    wait_for(lambda: mcpd.status()["restarts"])
    assert "reads none of the answers" in mcpd("logs", "p", "-n", "20").stdout


def test_a_request_right_behind_connect_obeys_max_request(mcpd):
    mcpd.puppet(max_request=1000)
    wire = mcpd.wire(None)
    wire.send(
        request(1, "servers/connect", {"name": "p"}),
        tool_call(2, "echo", message="x" * 2000),
        tool_call(3, "echo", message="fits"),
    )
    assert reason_of(wire.reply(2)) == "too_large"
    assert text_of(wire.reply(3)) == "fits"
    # This one is ended not by a newline, but by the end of its client's input.
    wire = mcpd.wire(None)
    both = [request(1, "servers/connect", {"name": "p"}), tool_call(2, "echo", message="x" * 2000)]
    wire.socket.sendall("\n".join(map(json.dumps, both)).encode())
    wire.socket.shutdown(socket.SHUT_WR)
    assert reason_of(wire.reply(2)) == "too_large"
    assert len(mcpd.journal(method="tools/call")) == 1


def test_an_env_file_that_nobody_writes_fails_only_its_server(mcpd):
    stuck = {}
    for name in map("s{}".format, range(os.cpu_count() + 5)[:33]):  # More than asyncio's threads.
        os.mkfifo(pipe := mcpd.folder / name)
        stuck[name] = {"command": PUPPET, "env_file": str(pipe), "start_timeout": 0.2}
    (mcpd.folder / "plain").write_text("A=plain\n")
    mcpd.configure(**stuck, calm={"command": PUPPET, "env_file": str(mcpd.folder / "plain")})
    wires = mcpd.wires(None, len(stuck))
    daemon, threads = psutil.Process(mcpd.daemon_pid()), []
    for _ in range(5):
        for wire, name in zip(wires, stuck, strict=True):
            wire.send(request(1, "servers/start", {"name": name}))
        assert {reason_of(wire.reply(1)) for wire in wires} == {"server_unavailable"}
        threads.append(daemon.num_threads())
    assert threads[-1] < 2 * len(stuck) + 5
    assert mcpd.json("call", "calm", "about")["env"]["A"] == "plain"

    # A pipe that is written at last is heard, and so is a file that has taken its place.
    (mcpd.folder / "s1").unlink()
    (mcpd.folder / "s1").write_text("A=file\n")
    for name in ("s0", "s1"):
        stuck[name]["start_timeout"] = 60
    mcpd.configure(**stuck)
    wires[0].send(request(2, "config/reload"))
    assert mcpd.json("call", "s1", "about")["env"]["A"] == "file"
    wait_for(lambda: mcpd.status("s0")["state"] == "starting")
    (mcpd.folder / "s0").write_text("A=pipe\n")
    assert mcpd.json("call", "s0", "about")["env"]["A"] == "pipe"
    mcpd("daemon", "stop")
    assert not mcpd.processes()


def test_half_a_character_in_a_control_parameter_is_bad_input(mcpd):
    mcpd.puppet()
    wire, half = mcpd.wire(None), "\ud800"
    for method, params in [
        ("servers/status", {"name": half}),
        ("servers/status", {"name": "p", half: 1}),
        ("servers/start", {"name": "p", "environment": {"A": half}}),
        ("servers/connect", {"name": "p", "restore": [half]}),
        ("panes/type", {"name": "p", "text": half}),
    ]:
        reply = wire.ask(method, params)
        assert reason_of(reply) == "bad_input" and "\\ud800" in reply["error"]["message"]
    # A whole pair is a character, and the other halves stand for bytes that are not UTF-8.
    assert "result" in wire.ask("servers/status", {"name": "p", "cwd": "/\U0001f600\udcff"})
