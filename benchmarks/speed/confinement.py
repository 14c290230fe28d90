"""What `sandbox = true` adds to a server's start, to its memory and to a round trip."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from mcpd.daemon.sandbox import bubblewrap

from .contestants import Mcpd
from .footprint import MIB
from .home import Home, cpu_seconds
from .loads import one_at_a_time
from .results import Goal, Outcome, Table
from .setting import Setting

_START = "CPU that a sandbox adds to a start, ms"
_MEMORY = "Memory that a sandbox adds to a server, MiB"
_ROUND_TRIP = "Round trip in a sandbox ÷ without one"
_LIMITS = {_START: 100, _MEMORY: 5, _ROUND_TRIP: 1.05}


class _Subject:
    """A daemon with one server, which the same client calls through its restarts."""

    def __init__(self, home: Home, programs: Path, setting: Setting, is_sandboxed: bool) -> None:
        self._home = home
        self._mcpd = Mcpd(home, programs, setting.server)
        if is_sandboxed:
            self._command("set", "sandbox=true")
        self.channel = self._mcpd.channel()
        (self._daemon,) = home.daemons()

    def _command(self, name: str, *words: str) -> None:
        self._home.run(self._mcpd.program, name, self._mcpd.names[0], *words)

    def _processes(self) -> list[psutil.Process]:
        return [self._daemon, *self._daemon.children(recursive=True)]

    def _cpu_seconds(self) -> float:
        ended = self._daemon.cpu_times()
        return (
            ended.children_user + ended.children_system + sum(map(cpu_seconds, self._processes()))
        )

    def start(self) -> float:
        self._command("stop")
        before = self._cpu_seconds()
        self._command("start")
        return self._cpu_seconds() - before

    def memory(self) -> int:
        return sum(process.memory_full_info().pss for process in self._processes())


def sandbox(setting: Setting) -> Outcome:
    try:
        bubblewrap.probe()
    except bubblewrap.Unavailable:
        return Outcome([], [Goal(text, "at most", limit, {}) for text, limit in _LIMITS.items()])
    sizes = setting.sizes
    trips = Table("One small call after another, with and without a sandbox", "µs")
    starts = Table("One start of a server", "ms of CPU")
    memory = Table("The daemon and one server", "MiB proportional")
    with ExitStack() as stack:
        subjects = {}
        for how, programs in setting.installs.items():
            for name, is_sandboxed in (("mcpd", False), ("mcpd with a sandbox", True)):
                home = stack.enter_context(Home())
                subjects[f"{name} ({how})"] = _Subject(home, programs, setting, is_sandboxed)
        calls = {
            name: partial(one_at_a_time, [subject.channel], sizes.calls)
            for name, subject in subjects.items()
        }
        trips.measure(calls, sizes.rounds, lambda seconds: seconds * 1e6)
        for name, subject in subjects.items():
            memory.samples[name] = [subject.memory() / MIB]
        trials = {name: subject.start for name, subject in subjects.items()}
        starts.measure(trials, sizes.peer_rounds, lambda seconds: seconds * 1e3)

    def added(table: Table, how: str) -> float:
        return table[f"mcpd with a sandbox ({how})"] - table[f"mcpd ({how})"]

    def ratio(how: str) -> float:
        return trips.ratio(f"mcpd with a sandbox ({how})", f"mcpd ({how})")

    goals = [
        setting.goal(_START, "at most", _LIMITS[_START], partial(added, starts)),
        setting.goal(_MEMORY, "at most", _LIMITS[_MEMORY], partial(added, memory)),
        setting.goal(_ROUND_TRIP, "at most", _LIMITS[_ROUND_TRIP], ratio),
    ]
    return Outcome([starts, memory, trips], goals)
