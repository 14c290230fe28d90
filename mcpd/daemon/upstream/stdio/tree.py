"""Finds and ends all that a server has started, however it got away, also for a dead daemon.

A process belongs to a server if it is in the server's session, has its marker in the environment,
writes to its pipes, or descends from one that does. A pid alone is never enough for a signal, since
the system gives pids out again.
"""

from __future__ import annotations

import asyncio
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from mcpd import paths
from mcpd.config import files
from mcpd.daemon import background
from mcpd.daemon.upstream.stdio import process_table
from mcpd.daemon.upstream.stdio.process_table import (
    ProcessTable,
    psutil,
    skipping_unreadable,
    start_time,
)
from mcpd.wire.errors import McpdError

_TERM_GRACE = 2.0
_KILL_GRACE = 2.0
_POLL = 0.01
_MAX_POLL = 0.1


def marker_prefix() -> str:
    return f"{paths.digest(paths.run_folder())}:"


def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Tree(msgspec.Struct):
    """What gives a server's processes away: their ancestry, session, environment or output."""

    marker: str
    leader: int = 0
    started: float = 0
    pipes: list[str] = []
    boot: str = ""

    @classmethod
    def of(cls, marker: str, leader: int, outputs: Iterable[int]) -> Tree:
        pipes = [f"pipe:[{os.fstat(fd).st_ino}]" for fd in outputs]
        tree = cls(marker, leader, pipes=pipes, boot=_boot())
        with suppress(OSError), skipping_unreadable():
            tree.started = start_time(psutil.Process(leader))
        return tree

    @property
    def _record(self) -> Path:
        return Path(paths.run_folder(), "processes", f"{self.leader}.json")

    def remember(self) -> None:
        """Tells the next daemon, which has only the marker to go by if the disk is full."""
        with suppress(McpdError):
            files.write_private(self._record, msgspec.json.encode(self), durable=False)

    def forget(self) -> None:
        with suppress(OSError):
            self._record.unlink()

    def leader_lives(self) -> bool:
        with suppress(ValueError), skipping_unreadable():
            return abs(start_time(psutil.Process(self.leader)) - self.started) < 0.005
        return False

    def members(self, table: ProcessTable) -> set[psutil.Process]:
        # A session's id cannot become another process's pid while that session has a member.
        roots = []
        if self.leader and (self.leader_lives() or not psutil.pid_exists(self.leader)):
            roots += table.sessions[self.leader]
        for process, trace in table.traces(since=self.started - 1):
            if trace.marker.startswith(self.marker) or trace.outputs.intersection(self.pipes):
                roots.append(process)
        return table.with_descendants(roots)

    async def end(
        self, known: set[psutil.Process], grace: float, spares_leader: bool = False
    ) -> None:
        """Gives the processes `grace` to go by themselves, then SIGTERM, then SIGKILL.

        A leader that only waits for the server is spared SIGTERM, so it can tell how that ended.
        """
        steps = [(0, grace), (signal.SIGTERM, _TERM_GRACE), *[(signal.SIGKILL, _KILL_GRACE)] * 3]
        for number, timeout in steps:
            known = _living(known) | await self.find()
            if not known:
                break
            spared = self.leader if spares_leader and number == signal.SIGTERM else None
            for process in known:
                if number and process.pid != spared:
                    with suppress(OSError), skipping_unreadable():
                        process.send_signal(number)  # psutil checks the start time first.
            deadline = time.monotonic() + timeout
            poll = _POLL
            while (known := _living(known)) and time.monotonic() < deadline:
                await asyncio.sleep(poll)
                poll = min(poll * 1.5, _MAX_POLL)
        self.forget()

    async def find(self) -> set[psutil.Process]:
        return await process_table.look(self.members)


def _living(candidates: Iterable[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in candidates:
        with suppress(OSError), skipping_unreadable():
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


class Leftovers:
    """Ends what a killed daemon of this home left. No server may start before that.

    The search would slow the daemon's first answers, so it lets them pass unless it is awaited.
    """

    def __init__(self) -> None:
        self._is_awaited = asyncio.Event()
        # The records are listed now, since a login's env command may add one of this daemon's.
        self._records = list(Path(paths.run_folder()).glob("processes/*.json"))
        self.ending = background.spawn(self._end())

    async def ended(self) -> None:
        self._is_awaited.set()
        if not self.ending.done():
            await asyncio.wait([self.ending])

    async def _end(self) -> None:
        asyncio.get_running_loop().call_later(background.FIRST_ANSWERS, self._is_awaited.set)
        await self._is_awaited.wait()
        await asyncio.gather(*(tree.end(set(), grace=0.5) for tree in _left_trees(self._records)))


def _left_trees(records: list[Path]) -> list[Tree]:
    trees = [Tree(marker_prefix())]
    for record in records:
        with suppress(OSError, msgspec.DecodeError):
            tree = msgspec.json.decode(record.read_bytes(), type=Tree)
            if tree.boot == _boot():
                # Time has passed: without its leader, the session's id may be another's by now.
                if not tree.leader_lives():
                    tree.leader = 0
                trees.append(tree)
        with suppress(OSError):
            record.unlink()
    return trees
