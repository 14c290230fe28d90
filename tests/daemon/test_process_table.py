"""Reading the process table: real processes, with faults injected into psutil."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import PATIENCE, PUPPET, is_alive

from mcpd.daemon.upstream.stdio import process_table, usage
from mcpd.daemon.upstream.stdio.tree import Leftovers, Tree

# It holds 40 MiB in a child that has left its session. Both end with their input.
FAMILY = """
import os, sys
if os.fork() == 0:
    os.setsid()
    ballast = b"x" * (40 << 20)
    print(os.getpid(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def family(tmp_path, monkeypatch):
    """The leader of a session, and its child."""
    monkeypatch.setenv("MCPD_HOME", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", FAMILY], start_new_session=True, **pipes
    ) as leader:
        yield leader.pid, int(leader.stdout.readline())


def run(work):
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


@pytest.mark.parametrize(
    ("method", "error"),
    [("status", SystemError()), ("environ", SystemError()), ("environ", OSError(errno.EIO, ""))],
)
def test_a_process_that_cannot_be_read_is_skipped(family, monkeypatch, method, error):
    real, failures = getattr(psutil.Process, method), []

    def fail_for_strangers(process):
        if process.pid in family:
            return real(process)
        failures.append(process)
        raise error

    monkeypatch.setattr(psutil.Process, method, fail_for_strangers)
    tree = Tree.of("no-such-marker", family[0], [])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        run(tree.end(set(), grace=0))
        monkeypatch.undo()
        assert failures and is_alive(stranger.pid) and not any(map(is_alive, family))


def test_a_question_that_fails_holds_up_no_later_one():
    async def ask():
        with pytest.raises(ZeroDivisionError):
            await process_table.look(lambda table: 1 / 0)
        return await process_table.look(lambda table: len(table.sessions))

    assert run(ask()) > 0


def test_stuck_threads_and_the_table_do_not_wait_for_each_other(family):
    released = threading.Event()

    async def ask():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        try:
            stuck = loop.run_in_executor(None, released.wait)
            assert await process_table.look(lambda table: table.sessions[family[0]])
            released.set()
            await stuck
            released.clear()
            slow_look = asyncio.create_task(process_table.look(lambda table: released.wait()))
            await asyncio.sleep(0.05)
            assert await asyncio.to_thread(os.getpid)
            assert await usage.measure([family[0]]) and not slow_look.done()
        finally:
            released.set()
        await slow_look

    run(ask())


def test_usage_counts_descendants_and_reads_no_stranger(family, monkeypatch):
    leader, child = family
    expected = sum(psutil.Process(pid).memory_info().rss for pid in family)
    assert run(usage.measure([leader]))[leader].resident_bytes == pytest.approx(expected, rel=0.1)

    read = set()

    class WatchedProcess(psutil.Process):  # psutil itself needs that name to be a class.
        def __init__(self, pid):
            read.add(pid)
            super().__init__(pid)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        monkeypatch.setattr(psutil, "Process", WatchedProcess)
        run(usage.measure([leader]))
    assert {leader, child} <= read and not read & {stranger.pid, os.getpid(), 1}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has proportional memory")
def test_memory_that_a_tree_shares_counts_once():
    script = "import os, sys; held = b'x' * (60 << 20); os.fork(); os.fork(); print(flush=True)"
    command = [sys.executable, "-c", f"{script}; sys.stdin.read()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as leader:
        assert leader.stdout.read(4) == b"\n" * 4
        used = run(usage.measure([leader.pid]))[leader.pid]
    assert 60 << 20 < used.memory_bytes < 90 << 20 and used.resident_bytes > 240 << 20


def test_has_session_and_connect_do_not_read_the_table(mcpd):
    """The daemon reads it in threads, which start at their first use."""
    mcpd("new", "p", "--", *PUPPET)
    daemon = psutil.Process(mcpd.daemon_pid())
    threads = daemon.num_threads()
    mcpd("has-session", "-t", "p")
    assert "result" in mcpd.connect("p", "--", *PUPPET).initialize()
    assert daemon.num_threads() == threads
    mcpd("ls")
    assert daemon.num_threads() > threads


def test_the_search_for_leftovers_spares_what_this_daemon_has_started(mcpd, monkeypatch):
    monkeypatch.setenv("MCPD_HOME", str(mcpd.home))

    async def start_two(earlier, own):
        Tree.of("unmarked", earlier.pid, []).remember()
        leftovers = Leftovers()
        Tree.of("unmarked", own.pid, []).remember()
        await leftovers.ending  # Nothing asks for the search, and it comes by itself.

    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as earlier,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as own,
    ):
        asyncio.run(start_two(earlier, own))
        assert (earlier.poll(), own.poll()) == (-signal.SIGTERM, None)
