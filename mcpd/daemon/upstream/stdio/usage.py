"""How much memory and CPU time a server uses, with all that it has started.

Each server leads a session. Asking for a process's session is one cheap system call, so of
unrelated processes nothing more is read, but for each session leader's parent, once.
"""

from __future__ import annotations

import asyncio
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from mcpd.daemon.upstream.stdio.process_table import psutil, skipping_unreadable

# The readings have their own thread, so that a report waits neither for a stop nor for a start.
_reader = ThreadPoolExecutor(1, "usage")
# Only that thread touches this map, which leads from a session to the one that started it.
_origins: dict[int, int] = {}


class Usage(NamedTuple):
    # A page that several processes share counts in part for each. Only Linux tells that.
    memory_bytes: int = 0
    resident_bytes: int = 0  # A shared page counts in full for each, which triples a browser.
    cpu_seconds: float = 0.0


async def measure(leaders: list[int]) -> dict[int, Usage]:
    """The usage by pid, or none while the daemon is out of descriptors or threads."""
    if not leaders:
        return {}
    try:
        return await asyncio.get_running_loop().run_in_executor(_reader, _measure, leaders)
    except (OSError, RuntimeError):
        return {}


def _measure(leaders: list[int]) -> dict[int, Usage]:
    sessions = _sessions()
    for ended in _origins.keys() - sessions.keys():
        del _origins[ended]
    started_from: defaultdict[int, list[int]] = defaultdict(list)
    for session in sessions:
        if session not in _origins:
            _origins[session] = _origin(session)
        started_from[_origins[session]].append(session)

    usage = {}
    for leader in leaders:
        pids = []
        unvisited = [leader]
        while unvisited:
            session = unvisited.pop()
            pids += sessions.get(session, [])
            unvisited += started_from.pop(session, [])
        usage[leader] = _total(pids)
    return usage


def _sessions() -> dict[int, list[int]]:
    sessions = defaultdict(list)
    for pid in psutil.pids():
        try:
            sessions[os.getsid(pid)].append(pid)
        except OSError:  # The process has gone.
            continue
    return sessions


def _origin(session: int) -> int:
    """The session of the parent of this session's leader, or 0 if there is none."""
    with skipping_unreadable():
        # To `getsid`, a pid of 0 would mean the daemon.
        if session and (parent := psutil.Process(session).ppid()):
            return os.getsid(parent)
    return 0


def _total(pids: list[int]) -> Usage:
    memory_bytes, resident_bytes, cpu_seconds = 0, 0, 0.0
    for pid in pids:
        with skipping_unreadable():
            process = psutil.Process(pid)
            resident = process.memory_info().rss
            resident_bytes += resident
            memory_bytes += _proportional(process) or resident
            cpu_seconds += sum(process.cpu_times()[:4])  # Ended children's times are among these.
    return Usage(memory_bytes, resident_bytes, cpu_seconds)


def _proportional(process: psutil.Process) -> int | None:
    """A process may forbid this look, as a browser's helpers and password agents do."""
    if sys.platform == "linux":
        with skipping_unreadable():
            return process.memory_full_info().pss
    return None
