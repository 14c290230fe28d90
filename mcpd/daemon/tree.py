"""Finds and ends all that a server has started, however it got away, also for a dead daemon."""

import asyncio
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from mcpd import files, paths

_TERM_GRACE = 2.0
_KILL_GRACE = 2.0
_POLL = 0.01
_LONGEST_POLL = 0.1


def marker_prefix() -> str:
    return f"{paths.digest(paths.run_folder())}:"


def _start_time(process: psutil.Process) -> float:
    # Linux counts from boot, which setting the clock does not move.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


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
    def of(cls, marker: str, leader: int, outputs: Iterable[int]) -> "Tree":
        tree = cls(
            marker, leader, pipes=[f"pipe:[{os.fstat(fd).st_ino}]" for fd in outputs], boot=_boot()
        )
        with suppress(psutil.Error, OSError):
            tree.started = _start_time(psutil.Process(leader))
        return tree

    @property
    def _record(self) -> Path:
        return Path(paths.run_folder(), "processes", f"{self.leader}.json")

    def remember(self) -> None:
        """For the next daemon. If the disk is full, it still has the marker to go by."""
        with suppress(OSError):
            files.write_private(self._record, msgspec.json.encode(self), durable=False)

    def forget(self) -> None:
        with suppress(OSError):
            self._record.unlink()

    def leader_lives(self) -> bool:
        try:
            return abs(_start_time(psutil.Process(self.leader)) - self.started) < 0.005
        except (psutil.Error, ValueError):
            return False

    def members(self) -> set[psutil.Process]:
        """Reads every process of the machine, so it belongs in a thread."""
        # A session's id cannot become another process's pid while that session has a member.
        session = self.leader if self.leader_lives() or not psutil.pid_exists(self.leader) else 0
        table = ProcessTable()
        return table.with_descendants(p for p in table.processes if self._owns(p, session))

    def _owns(self, process: psutil.Process, session: int) -> bool:
        with suppress(psutil.Error, OSError):
            if session and os.getsid(process.pid) == session:
                return True
            if _start_time(process) < self.started - 1 or process.uids().real != os.getuid():
                return False
            if process.environ().get(paths.MARKER_VARIABLE, "").startswith(self.marker):
                return True
            return any(os.readlink(f"/proc/{process.pid}/fd/{fd}") in self.pipes for fd in (2, 1))
        return False

    async def end(self, known: set[psutil.Process], grace: float) -> None:
        """Gives the processes `grace` to go by themselves, then SIGTERM, then SIGKILL."""
        steps = [(0, grace), (signal.SIGTERM, _TERM_GRACE), *[(signal.SIGKILL, _KILL_GRACE)] * 3]
        for number, patience in steps:
            known = _living(known) | await self.find()
            if not known:
                break
            for process in known if number else ():
                with suppress(psutil.Error):
                    process.send_signal(number)  # psutil checks the start time first
            deadline, poll = time.monotonic() + patience, _POLL
            while (known := _living(known)) and time.monotonic() < deadline:
                await asyncio.sleep(poll)
                poll = min(poll * 1.5, _LONGEST_POLL)
        self.forget()

    async def find(self) -> set[psutil.Process]:
        while True:
            try:
                return await asyncio.to_thread(self.members)
            except OSError:  # out of descriptors, for now
                await asyncio.sleep(_LONGEST_POLL)


def _living(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in processes:
        with suppress(psutil.Error, OSError):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


class ProcessTable:
    """The living processes of the machine, but for this one."""

    def __init__(self) -> None:
        self.processes: list[psutil.Process] = []
        self._children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        self._sessions: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        for pid in psutil.pids():
            with (
                suppress(psutil.Error, ProcessLookupError, PermissionError),
                (process := psutil.Process(pid)).oneshot(),
            ):
                if pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                    self.processes.append(process)
                    self._children[process.ppid()].append(process)
                    self._sessions[os.getsid(pid)].append(process)

    def with_descendants(self, roots: Iterable[psutil.Process]) -> set[psutil.Process]:
        found, unvisited = set(), list(roots)
        while unvisited:
            if (process := unvisited.pop()) not in found:
                found.add(process)
                unvisited += self._children[process.pid]
        return found

    def usage(self, leader: int) -> tuple[int, float]:
        """The resident bytes and the CPU seconds of a session and all below it."""
        memory, seconds = 0, 0.0
        for process in self.with_descendants(self._sessions[leader]):
            with suppress(psutil.Error):
                memory += process.memory_info().rss
                seconds += sum(process.cpu_times()[:4])
        return memory, seconds


async def end_leftovers() -> None:
    """Ends what a killed daemon of this home left. It must finish before any server starts."""
    trees = [Tree(marker_prefix())]
    for record in Path(paths.run_folder()).glob("processes/*.json"):
        with suppress(OSError, msgspec.DecodeError):
            if (tree := msgspec.json.decode(record.read_bytes(), type=Tree)).boot == _boot():
                # Time has passed: without its leader, the session's id may be another's by now.
                trees.append(
                    tree if tree.leader_lives() else msgspec.structs.replace(tree, leader=0)
                )
        with suppress(OSError):
            record.unlink()
    await asyncio.gather(*(tree.end(set(), grace=0.5) for tree in trees))
