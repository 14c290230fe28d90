"""A real daemon against its memory budget: who pays, and who does not."""

import json
import resource
import sys
from contextlib import suppress

import psutil
import pytest
from support import PUPPET, reason_of, request, text_of, tool_call, wait_for

from benchmarks.sandbox import peak_mebibytes
from benchmarks.speed.crowds import NOISY_SERVER

pytestmark = [
    pytest.mark.cold,
    pytest.mark.skipif(sys.platform != "linux", reason="reads another process's peak"),
]

MIB = 1 << 20
MAX_PEAK = 400
PAST_THE_BUDGET = "the daemon is past its memory budget of 256 MiB"


def daemon_log(mcpd):
    return (mcpd.home / "state" / "daemon.log").read_text()


def peak(mcpd):
    return peak_mebibytes(psutil.Process(mcpd.daemon_pid()))


@pytest.mark.slow
@pytest.mark.parametrize(("clients", "count", "size"), [(300, 400, 250_000), (20, 1, 50 * MIB)])
def test_what_many_clients_leave_unread_is_held_once(mcpd, clients, count, size):
    mcpd("new", "p", "--", *NOISY_SERVER)
    reader, late, *_ = wires = mcpd.wires("p", clients)
    for wire in wires:
        wire.initialize()
    assert "result" in reader.call("log", count=count, size=size)
    assert peak(mcpd) < MAX_PEAK
    assert [late.receive() for _ in range(count)] == reader.heard
    assert mcpd.status()["clients"] == clients


@pytest.mark.slow
def test_unfinished_lines_go_and_the_largest_legal_messages_pass(mcpd):
    mcpd.puppet()
    hoarders = mcpd.wires(None, 30)
    for wire in hoarders:
        wire.socket.sendall(b'{"id":1,"method":"daemon/info","params":{"a":"' + b"x" * 15 * MIB)
    assert peak(mcpd) < MAX_PEAK
    assert "dropped an unfinished line of a control connection" in daemon_log(mcpd)
    wire, size = mcpd.wire(), 64 * MIB - 100
    assert len(text_of(wire.call("big", size=size))) == size
    assert len(text_of(wire.call("echo", message="x" * 9_999_000))) == 9_999_000
    for wire in hoarders:
        wire.send(b'"}}')
    # Which of them were dropped depends on when the daemon looked.
    replies = [wire.reply(1) for wire in hoarders]
    assert {reason_of(reply) for reply in replies if "error" in reply} == {"too_large"}
    assert all("result" in wire.ask("daemon/info") for wire in hoarders)


@pytest.mark.slow
def test_clients_that_do_not_read_go_and_one_that_reads_stays(mcpd):
    mcpd.puppet()
    reader, *deaf = mcpd.wires("p", 17)
    for wire in deaf:
        wire.send(tool_call(1, "big", size=15 * MIB))
        wire.socket.recv(1)
    assert PAST_THE_BUDGET not in daemon_log(mcpd)
    assert len(text_of(reader.call("big", size=40 * MIB))) == 40 * MIB
    assert 10 < mcpd.status()["clients"] < 17
    for log in (daemon_log(mcpd), mcpd("logs", "p").stdout):
        assert "which does not read" in log and PAST_THE_BUDGET in log


@pytest.mark.slow
def test_requests_that_wait_count_across_servers_and_may_then_all_go_at_once(mcpd):
    gate = mcpd.folder / "gate"
    late = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done; exec "$@"', str(gate), *PUPPET]
    mcpd.configure(**{name: {"command": late, "start_timeout": 170} for name in "abc"})
    wires = [wire for name in "abc" for wire in mcpd.wires(name, 10)]
    line = json.dumps(request(1, "tools/call", {"name": "fail", "pad": "x" * 9_900_000})).encode()
    for wire in wires:
        wire.send(line)
    wait_for(lambda: daemon_log(mcpd).count(", whose requests wait") == 3)
    gate.touch()
    served = 0
    for wire in wires:
        with suppress(ConnectionError):
            served += b"it failed" in wire.reader.readline()
    assert served == 27


def test_a_reply_that_there_is_no_memory_for_fails_alone(mcpd):
    mcpd.puppet()
    wire, daemon = mcpd.wire(), psutil.Process(mcpd.daemon_pid())
    pid = mcpd.status()["pid"]
    # With less room the reply cannot be gathered, and with more it cannot be copied.
    for room in (20, 60):
        limit = daemon.memory_info().data + room * MIB
        daemon.rlimit(resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))
        reply = wire.call("big", size=40 * MIB)
        assert reason_of(reply) == "too_large"
        assert text_of(wire.call("echo", message="next")) == "next"
    daemon.rlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    assert mcpd.status()["pid"] == pid


@pytest.mark.slow
def test_a_capture_that_is_larger_than_the_budget_can_be_read(mcpd):
    mcpd("new", "p", "--set", "capture_size=300MiB", "--", *NOISY_SERVER)
    reader, *_ = wires = mcpd.wires("p", 27)
    for wire in wires:
        wire.initialize()
    reader.call("log", count=1, size=10 * MIB)  # The capture has it once for each client.
    control, sizes = mcpd.wire(None), []
    control.send(request(1, "capture/read", {"name": "p"}))
    while b'"method":"capture/entry"' in (line := control.reader.readline())[:100]:
        sizes.append(len(line))
    assert json.loads(line)["result"]["seq"] == len(sizes) and sum(sizes) > 270 * MIB


@pytest.mark.slow
def test_control_requests_that_wait_for_a_server_are_freed_when_they_are_dropped(mcpd):
    mcpd("new", "p", "--no-wait", "--", "sh", "-c", "cat >/dev/null")
    params = {"name": "p", "tool": "t", "given": [["a", "text", "x" * 10 * MIB]]}
    line = json.dumps(request(1, "tools/arguments", params)).encode()
    for wire in mcpd.wires(None, 22):
        wire.send(line)
    wait_for(lambda: "dropped a control connection, whose requests wait" in daemon_log(mcpd))
    assert peak(mcpd) < MAX_PEAK
