"""What a run measures, and at what size."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .peers import Peer
from .results import Goal

HERE = Path(__file__).parent
ECHO_SERVER = (sys.executable, str(HERE / "echo_server.py"))


@dataclass(frozen=True)
class Pressure:
    """The loads that a quiet server is measured beside."""

    stalled: tuple[int, int] = (30, 300)
    flood: int = 100_000_000
    notified: int = 20
    notification: int = 50 << 20
    unfinished: int = 30
    line: int = 15 << 20
    added_servers: int = 200
    private_clients: int = 300
    hosts: int = 10
    calls: int = 10_000
    subscriptions: int = 5000
    listeners: int = 200
    half_closed: int = 1000
    rest: float = 2  # seconds


@dataclass(frozen=True)
class Sizes:
    rounds: int = 60
    peer_rounds: int = 10
    calls: int = 200  # of one sample, one at a time
    calls_in_flight: int = 2000  # of one sample
    window: int = 64
    large_reply: int = 10 << 20
    unread_replies: int = 120
    concurrent_calls: int = 1000
    clients: int = 100
    servers: int = 50
    other_processes: int = 2000
    tools: int = 5000
    trusted_projects: int = 1000
    idle_servers: int = 10
    idle_seconds: float = 65  # takes in one health probe of each server
    pressure: Pressure = Pressure()


@dataclass(frozen=True)
class Setting:
    installs: dict[str, Path]  # the folder with `mcpd` and its `python`, by installer
    peers: Sequence[Peer] = ()
    sizes: Sizes = field(default_factory=Sizes)
    server: Sequence[str] = ECHO_SERVER
    # With the extra [search]: the same folders, and that of the model.
    search_installs: dict[str, Path] = field(default_factory=dict)
    model: Path | None = None
    earlier: Path | None = None  # the folder with the `mcpd` of an earlier release

    def goal(self, text: str, relation: str, limit: float, figure: Callable[[str], float]) -> Goal:
        """`figure` gives the measured value for one installer."""
        return Goal(text, relation, limit, {how: figure(how) for how in self.installs})

    def peer_goal(
        self,
        text: str,
        relation: str,
        limit: float,
        rival: float | None,
        figure: Callable[[str, float], float],
    ) -> Goal:
        if rival is None:
            return Goal(text, relation, limit, {})
        return self.goal(text, relation, limit, lambda how: figure(how, rival))
