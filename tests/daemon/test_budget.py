"""The memory budget and what keeps the loop free, in this process."""

import asyncio
import os
import random
import socket
import threading
import time
from functools import partial
from types import SimpleNamespace

from mcpd.core.capture import TO_CLIENT, Capture
from mcpd.daemon import background
from mcpd.daemon.budget import BUDGET, Account, Budget, Holder
from mcpd.daemon.io.pipes import Reader, Writer
from mcpd.daemon.io.sockets import Peer
from mcpd.daemon.logs import Recorder
from mcpd.wire.framer import Framer
from mcpd.wire.recovery import recover_id

MIB = 1 << 20


def dropped_by(scenario):
    """The names that a budget of 100 MiB drops, in order. The scenario sets the clock."""
    dropped, notes, clock = [], [], SimpleNamespace(now=0.0)
    budget = Budget(100 * MIB, lambda: clock.now)
    budget.note = notes.append

    def hold(name, size, **options):
        account = Account(
            Holder(name), "{}", partial(dropped.append, name), budget=budget, **options
        )
        account.set(size)
        return account

    async def run():
        scenario(hold, clock)
        await asyncio.sleep(0)

    asyncio.run(run())
    assert budget.total <= budget.limit
    assert [note.split()[1] for note in notes] == [f"{name}:" for name in dropped]
    return dropped


def test_what_has_stalled_goes_before_something_larger_that_moves():
    def scenario(hold, clock):
        hold("trifle", 100)
        for size in (10, 20, 15):
            hold(f"stalled{size}", size * MIB)
        reader = hold("reader", 50 * MIB)
        hold("result", 21 * MIB, may_rest=True)
        clock.now = 60
        reader.set(60 * MIB)

    assert dropped_by(scenario) == ["stalled20", "stalled15"]


def test_before_anything_has_stalled_size_and_wait_both_count():
    def scenario(hold, clock):
        hold("slow", 30 * MIB)
        clock.now = 0.2
        hold("large", 90 * MIB)
        hold("small", 20 * MIB)

    assert dropped_by(scenario) == ["slow", "large"]


def test_nobody_is_dropped_for_what_is_no_longer_held():
    def scenario(hold, clock):
        hold("served", 90 * MIB, measure=lambda: 0)
        hold("waiting", 90 * MIB, measure=lambda: 90 * MIB)

    assert dropped_by(scenario) == []


def test_a_message_for_many_is_held_once_and_reaches_each_whole():
    shuffler = random.Random(1)
    messages = [shuffler.randbytes(shuffler.choice([0, 1, 70, 300_000])) for _ in range(60)]
    whole = b"".join(messages)

    async def run():
        loop, before = asyncio.get_running_loop(), BUDGET.total
        pairs = [socket.socketpair() for _ in range(5)]
        events = dict.fromkeys(("on_drained", "on_broken", "on_dropped"), lambda: None)
        writers = [Writer(ours.fileno(), Holder("peer"), **events) for ours, _ in pairs]
        for writer in writers:
            writer.write_all(messages)
        assert len(whole) / 2 < BUDGET.total - before < len(whole) * 1.1
        writers[0].close()
        for _, theirs in pairs[1:]:
            theirs.setblocking(False)
            received = b""
            while len(received) < len(whole):
                received += await loop.sock_recv(theirs, shuffler.randrange(1, MIB))
            assert received == whole
        assert BUDGET.total == before
        for pair in pairs:
            for end in pair:
                end.close()

    asyncio.run(run())


def test_a_line_that_is_given_up_keeps_its_id_and_spares_the_next():
    framer = Framer(MIB)
    framer.feed(b'{"result":"' + b"x" * 10_000)
    framer.give_up()
    assert framer.held == 0
    lost, kept = framer.feed(b'x","id":7}\n{}\n')
    assert (recover_id(lost), lost.size, kept) == ((b"7", True), 10_021, b"{}")


def test_turns_shrink_when_lines_are_slow_to_handle():
    turns = []

    def slowly(lines):
        turns.append(len(lines))
        time.sleep(0.04 if len(turns) == 1 else 0)

    async def run():
        ours, theirs = os.pipe()
        os.write(theirs, (b"x" * 31 + b"\n") * 1024)
        os.close(theirs)
        ended = asyncio.Event()
        Reader(ours, MIB, Holder("peer"), slowly, ended.set)
        await ended.wait()
        os.close(ours)

    asyncio.run(run())
    assert sum(turns) == 1024 and turns[1] <= turns[0] / 8


def test_half_closed_peers_share_one_timer_that_sees_each_hang_up():
    async def run():
        loop, ended, closed = asyncio.get_running_loop(), asyncio.Queue(), asyncio.Queue()
        pairs = [socket.socketpair() for _ in range(100)]
        for number, (ours, theirs) in enumerate(pairs):
            handler = SimpleNamespace(
                on_lines=None,
                on_end_of_input=partial(ended.put_nowait, number),
                on_closed=partial(closed.put_nowait, number),
            )
            Peer(ours, MIB).hand_to(handler)
            theirs.shutdown(socket.SHUT_WR)
        for _ in pairs:
            await ended.get()
        assert len(loop._scheduled) == 1
        pairs[7][1].close()
        assert await closed.get() == 7 and closed.empty()
        for _, theirs in pairs:
            theirs.close()
        while loop._scheduled:
            await asyncio.sleep(0.01)
        assert closed.qsize() == 99

    asyncio.run(run())


def test_the_result_of_a_call_that_nobody_awaits_any_more_is_undone():
    undone, has_begun, may_end = [], threading.Event(), threading.Event()

    def slow():
        has_begun.set()
        may_end.wait()
        return "process"

    async def run():
        task = asyncio.create_task(background.in_thread(slow, undone.append))
        await asyncio.to_thread(has_begun.wait)
        task.cancel()
        await asyncio.sleep(0)
        may_end.set()
        await asyncio.wait([task])
        while not undone:
            await asyncio.sleep(0.01)
        assert task.cancelled() and undone == ["process"]

    asyncio.run(run())


def test_a_recording_of_a_large_message_for_many_ends_with_the_last_of_them(tmp_path):
    path, capture = tmp_path / "p.jsonl", Capture(0)
    recorder = Recorder(path, capture)
    message = b'"%b"' % (b"x" * 11 * MIB)
    for number in range(200):
        capture.add(f"c{number}", TO_CLIENT, message)
    recorder.flush()
    assert [file.stat().st_size // MIB for file in tmp_path.iterdir()] == [11] * 5
    with path.open("ab") as file:
        file.write(b'{"seq":201,"message":{"seq":999,"a":1}}\n{"seq":20')
    Recorder(path, later := Capture(0))
    assert later.seq == 201


def test_a_read_that_finds_no_memory_gives_up_the_unfinished_line(monkeypatch):
    async def main():
        lines, (source, sink) = asyncio.Queue(), os.pipe()
        reader = Reader(source, 1 << 20, Holder("a peer"), lines.put_nowait, lambda: None)
        os.write(sink, b"x" * 10_000)
        while not reader.framer.held:
            await asyncio.sleep(0)
        read = os.read

        def read_if_there_is_room(fd, size):
            if fd == source and reader.framer.held:
                raise MemoryError
            return read(fd, size)

        monkeypatch.setattr(os, "read", read_if_there_is_room)
        os.write(sink, b"y\nnext\n")
        lost, following = await asyncio.wait_for(lines.get(), 30)
        reader.close()
        os.close(source), os.close(sink)
        return lost.size, following

    assert asyncio.run(main()) == (10_001, b"next")
