"""The machine's process table, which a thread reads once for all who are waiting.

The thread serves nothing else. In a shared pool, reads of env files that never end would keep every
server from stopping, and a slow table would keep servers from starting.
"""

from __future__ import annotations

import asyncio
import errno
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mcpd import paths
from mcpd.daemon import background


class _Psutil:
    """Loads psutil at its first use. That takes long, and the daemon's first answers need none."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("psutil"), name)


if TYPE_CHECKING:
    import psutil as psutil
else:
    psutil = _Psutil()

T = TypeVar("T")

_RETRY_DELAY = 0.1
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

_reader = ThreadPoolExecutor(1, "process-table")


@contextmanager
def skipping_unreadable() -> Iterator[None]:
    """Skips a process that has gone or cannot be read, for which macOS may give SystemError.

    A shortage in the daemon itself is raised, since it would hide every process.
    """
    try:
        yield
    except (psutil.Error, SystemError):
        pass
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise


def start_time(process: psutil.Process) -> float:
    return process.create_time() - _clock_origin()


def _clock_origin() -> float:
    # Linux counts from boot, which setting the clock does not move.
    return psutil.boot_time() if sys.platform == "linux" else 0


class Trace(NamedTuple):
    """What a process has inherited from the server that it came from."""

    marker: str
    outputs: set[str]


class ProcessTable:
    """The living processes, but for this one and those of session 0.

    That session has the kernel's threads, which are most of a small machine's table. A server
    starts in a session of its own, and no process can return to session 0.
    """

    def __init__(self) -> None:
        self.sessions: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        self._children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        self._started: dict[psutil.Process, float] = {}
        self._traces: dict[psutil.Process, Trace] = {}
        origin = _clock_origin()
        for pid in psutil.pids():
            with skipping_unreadable():
                session = os.getsid(pid)
                if session == 0:
                    continue
                process = psutil.Process(pid)
                with process.oneshot():
                    if pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                        self._children[process.ppid()].append(process)
                        self.sessions[session].append(process)
                        self._started[process] = process.create_time() - origin

    def traces(self, since: float) -> Iterator[tuple[psutil.Process, Trace]]:
        """Only processes that started since then are read, since an environment is costly."""
        for process, started in self._started.items():
            if started >= since:
                if process not in self._traces:
                    self._traces[process] = _trace(process)
                yield process, self._traces[process]

    def with_descendants(self, roots: Iterable[psutil.Process]) -> set[psutil.Process]:
        found = set()
        unvisited = list(roots)
        while unvisited:
            process = unvisited.pop()
            if process not in found:
                found.add(process)
                unvisited += self._children[process.pid]
        return found


def _trace(process: psutil.Process) -> Trace:
    """The trace of another user's process is empty."""
    with skipping_unreadable():
        if process.uids().real == os.getuid():
            marker = process.environ().get(paths.MARKER_VARIABLE, "")
            return Trace(marker, _outputs(process.pid))
    return Trace("", set())


def _outputs(pid: int) -> set[str]:
    """Where a process's stdout and stderr lead. Only Linux tells."""
    found = set()
    for fd in (1, 2):
        with skipping_unreadable():
            found.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return found


_Question = tuple[Callable[[ProcessTable], Any], asyncio.Future[Any]]
_questions: list[_Question] = []


async def look(question: Callable[[ProcessTable], T]) -> T:
    """Asks a table that is read after this call."""
    answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _questions.append((question, answer))
    if len(_questions) == 1:
        background.spawn(_answer_all())
    return await answer


def _ask(questions: list[_Question]) -> list[object]:
    table = ProcessTable()
    return [question(table) for question, _ in questions]


async def _answer_all() -> None:
    while _questions:
        batch = list(_questions)
        try:
            results = await asyncio.get_running_loop().run_in_executor(_reader, _ask, batch)
        except (OSError, RuntimeError, MemoryError):
            # Descriptors, threads or memory have run out, for now.
            await asyncio.sleep(_RETRY_DELAY)
            continue
        except Exception as error:
            # Even after a fault of mcpd's own, nobody may be left waiting.
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
        else:
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)
        del _questions[: len(batch)]
