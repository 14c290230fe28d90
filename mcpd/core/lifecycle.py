"""When a server's process starts, stops and starts again.

    stopped ─▶ starting ─▶ ready ─▶ stopping ─▶ stopped, backoff or failed
                  ▲  └──────────────────▲                   │          │
                  └─────────────────────────────────────────┴──────────┘

Every way out of `starting` and `ready` leads through `stopping`, which lasts until the whole
process tree is gone. Each method returns what is to be done.

A local server that keeps failing has a fault, and stays `failed` until it is asked for. A remote
one more likely has an outage, so it is tried again at growing intervals while it has clients.
"""

from enum import Enum, StrEnum, auto
from math import inf

from msgspec import Struct

YOUNG = 10.0  # A process that ends sooner, and has answered no client, has died young.
MAX_YOUNG_DEATHS = 7
_FIRST_BACKOFF = 0.1
_MAX_BACKOFF = 2.0
_MAX_OUTAGE_BACKOFF = 30.0
_TIMED_OUT = "did not answer the handshake within its start_timeout"


class State(StrEnum):
    STOPPED = "stopped"
    STARTING = "starting"
    READY = "ready"
    STOPPING = "stopping"
    BACKOFF = "backoff"
    FAILED = "failed"


class Action(Enum):
    SPAWN = auto()
    TERMINATE = auto()


class Lifecycle(Struct):
    """A lifecycle crosses an upgrade as it is, so its fields are part of the snapshot's schema."""

    start_timeout: float
    restart: bool
    is_remote: bool = False
    state: State = State.STOPPED
    reason: str = ""  # Why the last process ended, if nobody asked it to.
    restarts: int = 0
    started_at: float = 0
    due: float = inf
    young_deaths: int = 0
    one_try: bool = False  # If this start fails, no other follows by itself.
    after_stopping: State = State.STOPPED
    outage_backoff: float = 0  # Only a remote server that is taken to have an outage has one.

    @property
    def has_timed_out(self) -> bool:
        return self.reason.startswith(_TIMED_OUT)

    @property
    def is_running(self) -> bool:
        return self.state in (State.STARTING, State.READY)

    def start(self, now: float) -> Action | None:
        """Somebody waits to hear whether it starts, so a failure is final."""
        if self.is_running:
            return None
        self.reason, self.young_deaths, self.one_try = "", 0, True
        if self.state is State.STOPPING:
            self.after_stopping = State.STARTING
            return None
        return self._spawn(now)

    def demand(self, now: float) -> Action | None:
        """A request needs the server, or the daemon has started."""
        if self.state is State.STOPPING and self.after_stopping is State.STOPPED:
            self.after_stopping = State.STARTING
        if self.state not in (State.STOPPED, State.FAILED):
            return None
        self.one_try = self.state is State.FAILED
        return self._spawn(now)

    def await_turn(self) -> None:
        self.due = inf

    def begin(self, now: float) -> None:
        """The start has had its turn. The wait for that does not count against it."""
        self.started_at = now
        if self.start_timeout:
            self.due = now + self.start_timeout

    def ready(self) -> None:
        if self.state is State.STARTING:
            self.state, self.due = State.READY, inf
            self.reason, self.one_try, self.outage_backoff = "", False, 0

    def stop(self) -> Action | None:
        self.reason = ""
        if self.is_running:
            return self._terminate(State.STOPPED)
        if self.state is State.STOPPING:
            self.after_stopping = State.STOPPED
        else:
            self.state, self.due = State.STOPPED, inf
        return None

    def start_again(self) -> Action:
        """Replaces a process that is starting. That counts as no failure."""
        return self._terminate(State.STARTING)

    def crashed(
        self, now: float, reason: str, *, served: bool = False, hopeless: bool = False
    ) -> Action | None:
        """`served` says that it has answered a client, `hopeless` that a restart is no use."""
        if not self.is_running:
            return None
        self.reason = reason
        if served or (self.state is State.READY and now - self.started_at >= YOUNG):
            self.young_deaths = 0
        else:
            self.young_deaths += 1
        if self.young_deaths >= MAX_YOUNG_DEATHS and not self.one_try:
            if not self.is_remote:
                self.reason = f"keeps failing soon after it starts: {reason}"
        elif self.restart and not hopeless and not self.one_try:
            return self._terminate(State.BACKOFF)
        if self.is_remote and self.restart and (self.has_timed_out or not hopeless):
            doubled = max(2 * self.outage_backoff, _MAX_BACKOFF)
            self.outage_backoff = min(doubled, _MAX_OUTAGE_BACKOFF)
        else:
            self.outage_backoff = 0
        return self._terminate(State.FAILED)

    def ended(self, now: float) -> Action | None:
        """The process tree is gone."""
        self.state = self.after_stopping
        if self.state is State.STARTING:
            return self._spawn(now)
        if self.state is State.BACKOFF:
            doublings = max(0, self.young_deaths - 1)
            self.due = now + min(_FIRST_BACKOFF * 2**doublings, _MAX_BACKOFF)
        elif self.state is State.FAILED and self.outage_backoff:
            self.due = now + self.outage_backoff
        return None

    def tick(self, now: float, has_clients: bool = False) -> Action | None:
        if now < self.due:
            return None
        if self.state is State.FAILED:
            self.due = now + self.outage_backoff
            return self.demand(now) if has_clients else None
        if self.state is State.BACKOFF:
            self.restarts += 1
            return self._spawn(now)
        reason = f"{_TIMED_OUT} of {self.start_timeout:g}s"
        return self.crashed(now, reason, hopeless=True)

    def _spawn(self, now: float) -> Action:
        self.state, self.due = State.STARTING, inf
        self.begin(now)
        return Action.SPAWN

    def _terminate(self, after: State) -> Action:
        self.state, self.after_stopping, self.due = State.STOPPING, after, inf
        return Action.TERMINATE
