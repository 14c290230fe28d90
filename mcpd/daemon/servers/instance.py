"""One process of a server, through all its restarts.

An instance joins two sets of rules to the real world. Its router says what to do with messages, and
its lifecycle says when to start and to stop. Neither has I/O or a clock, so the instance gives them
a `Run`, which holds the upstream, for each start, and one timer.

Whatever happens becomes an event for the pump. When the pump has written what is due, it calls
`on_output`, where the router's notices move the lifecycle. When the lifecycle moves, `_apply`
begins or ends a run, and tells the router.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection
from math import inf
from typing import Protocol

from mcpd.config.sandbox import allow_command
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.core.lifecycle import Action, Lifecycle, State
from mcpd.core.router import events
from mcpd.core.router.router import Router
from mcpd.core.session.record import SessionRecord, UpstreamAdopted
from mcpd.core.session.snapshot import Snapshot
from mcpd.core.state import Call, ClientState, History, Policy
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.pump import Pump
from mcpd.daemon.servers.run import Run
from mcpd.daemon.servers.watchers import PausedClients, Watchers
from mcpd.daemon.sharing.profile import Caller, Profile, Use
from mcpd.daemon.upstream.base import Description, Upstream, UpstreamEvents
from mcpd.wire.errors import McpdError

_SILENCE_HINT = "MCP has one message a line: a server that waits for Content-Length never answers"
_UNSTARTED_HINT = "no process was started: an env_file, an env_command or the disk took too long"
_MAX_REASON = 4000
_TICK_SLACK = 0.005  # Deadlines that lie close together share a tick.
_MAX_CATCHING_UP = 1.0

# Servers and instances keep their numbers through an upgrade, and no number comes again.
numbers = itertools.count(time.monotonic_ns())


class InstanceOwner(Protocol):
    """What an instance needs of the server that it runs for."""

    name: str
    log: Log
    secrets: Secrets
    history: History
    refusal_reason: str | None
    followers: set[asyncio.Event]

    def policy(self, profile: Profile, upstream: Description, tried_era: str = "") -> Policy: ...

    async def turn_to_start(self, instance: "Instance") -> Callable[[], None]:
        """Returns the function to call when the start has ended, one way or the other."""

    def make_upstream(self, instance: "Instance", reports: UpstreamEvents) -> Upstream: ...

    def on_opened(self, instance: "Instance") -> None: ...

    def idle_limit(self, instance: "Instance") -> tuple[float, float]:
        """For how long it may be unused, where 0 is for ever, and since when it has been."""

    def flush_recording(self) -> None: ...

    def on_ready(self, instance: "Instance") -> None: ...

    def on_notice(self, instance: "Instance", notice: events.Notice) -> None: ...

    def on_exit(self, status: int | None, cause: str) -> None: ...

    def on_resting(self, instance: "Instance") -> None:
        """The instance has no process, and will start none by itself."""


class Instance:
    def __init__(self, owner: InstanceOwner, profile: Profile, cached: Snapshot | None) -> None:
        self.number = next(numbers)
        self.profile = profile
        self.router = Router(owner.policy(profile, Description()), owner.history, cached)
        self.pump = Pump(self.router, owner.history, self)
        self.lifecycle = Lifecycle(self.settings.start_timeout, self.settings.restart)
        self.run: Run | None = None
        self.description: Description | None = None  # Only an open upstream has one.
        self.failure_reason = "server_unavailable"  # What calls fail with while it has failed.
        self.tried_era = ""  # The era of a second start, after the other's greeting was fatal.
        self.leases = 0
        self.starter = Caller()  # Its next start takes what the daemon lacks from this caller.
        self.use = Use()
        self.closed_because: str | None = None
        self.pending_restart: str | None = None  # Why a restart waits for the calls in flight.
        self.on_disposed: Callable[[Instance], None] | None = None
        self.watchers = Watchers()
        self.paused = PausedClients(self.watchers)
        self._owner = owner
        self._has_opened = False  # The last run has got as far as an open upstream.
        self._is_disposed = False
        self._end_turn: Callable[[], None] = lambda: None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self.refresh()

    @property
    def settings(self) -> Settings:
        return self.profile.definition.settings

    @property
    def is_resting(self) -> bool:
        return self.lifecycle.state in (State.STOPPED, State.FAILED)

    @property
    def refusal_reason(self) -> str | None:
        return self.closed_because or self._owner.refusal_reason

    @property
    def is_called(self) -> bool:
        """Whether anybody has done more than list, so that its process may hold state."""
        return self.use.was_called or any(client.has_called for client in self.clients)

    @property
    def is_unknown(self) -> bool:
        """Whether it has neither shown what it offers nor failed."""
        return not self.router.catalog.snapshot and not self.lifecycle.reason

    def can_carry(self, call: Call) -> bool:
        """Whether the call can stay in flight through an upgrade."""
        return self.router.can_carry(call, keeps_streams=not self.settings.url)

    # Commands

    def take_profile(self, profile: Profile) -> None:
        self.profile = profile
        self.refresh()

    def refresh(self) -> None:
        """Takes in a change of the profile, of the settings or of the server's refusal."""
        self.lifecycle.start_timeout = self.settings.start_timeout
        self.lifecycle.restart = self.settings.restart
        self.lifecycle.is_remote = bool(self.settings.url)
        policy = self._owner.policy(self.profile, self.description or Description(), self.tried_era)
        self._apply(None, events.PolicyChanged(policy))

    def start(self) -> None:
        # Nobody would ever stop the process of an instance that the server no longer has.
        if not self.closed_because and not self._is_disposed:
            self._apply(self.lifecycle.start(time.monotonic()))

    def demand(self) -> None:
        if self.refusal_reason or self._is_disposed:
            return
        if action := self.lifecycle.demand(time.monotonic()):
            self._apply(action)

    def stop(self, reason: str = "server_exited") -> None:
        """`reason` is what the calls in flight fail with."""
        self._apply(self.lifecycle.stop(), reason=reason)

    def close(self, why: str, reason: str = "server_exited") -> None:
        """Stops it for good."""
        self.closed_because = why
        self.stop(reason)

    def dispose(self) -> None:
        """Frees a stopped instance that nobody will use again."""
        self._is_disposed = True
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf
        if self.on_disposed:
            self.on_disposed(self)

    # The router's clients and lists. Only an attachment and a run feed the pump themselves.

    @property
    def clients(self) -> Collection[ClientState]:
        return self.pump.clients.keys()

    def hold(self, *clients: ClientState) -> None:
        """Keeps these clients' calls back, since another process may have to serve them."""
        self.pump.feed(*map(events.ClientHeld, clients))

    def place(self, client: ClientState) -> None:
        self.pump.feed(events.ClientPlaced(client))

    def ask_for_roots(self, client: ClientState) -> None:
        self.pump.feed(events.RootsWanted(client))

    def end_listens(self, client: ClientState) -> None:
        self.pump.feed(events.ListensEnded(client))

    def hold_new_calls(self, since: float) -> None:
        """What a call in flight needs in order to end still gets through."""
        self.pump.feed(events.CallsHeld(since))

    def fetch_list(self, method: str) -> None:
        self.pump.feed(events.ListWanted(method))

    def replace_catalog(self, cached: Snapshot | None = None) -> None:
        """A running server is listed again. Any other is answered for from `cached`."""
        self.pump.feed(events.CatalogOutdated(cached))

    # Waiting

    async def settled(self) -> None:
        await self.watchers.until(lambda: self.lifecycle.state is State.READY or self.is_resting)

    async def started(self) -> None:
        """Waits for the outcome of a start, and raises if that is a failure."""
        await self.settled()
        if self.lifecycle.state is not State.READY:
            raise self._unavailable()

    async def tried(self) -> None:
        """Waits until a start has succeeded or has failed once."""
        lifecycle = self.lifecycle
        await self.watchers.until(
            lambda: bool(lifecycle.reason) or lifecycle.state in (State.READY, State.STOPPED)
        )

    async def lists_fetched(self) -> None:
        await self.watchers.until(lambda: not self.router.catalog.fetching)

    async def stopped(self) -> None:
        await self.watchers.until(lambda: self.lifecycle.state is not State.STOPPING)

    def _unavailable(self) -> McpdError:
        owner, cause = self._owner, self.lifecycle.reason
        if not cause:
            why = self.refusal_reason or f"{owner.name} was stopped"
            return McpdError(why, "server_unavailable")
        lines = [f"{owner.name} {cause}", *(f"  {line}" for line in owner.log.stderr_since_start)]
        if self.lifecycle.has_timed_out and len(lines) == 1 and not self.settings.url:
            lines.append(f"  {_SILENCE_HINT if self._has_opened else _UNSTARTED_HINT}")
        if self.lifecycle.has_timed_out:
            lines.append(f"  to wait longer: mcpd set {owner.name} start_timeout=DURATION")
            lines.append("  (for a server that is not there yet, give that setting to --set)")
        if self.settings.grants and (refused := owner.log.refused_hosts):
            cure = allow_command(owner.name, self.settings.grants, refused)
            lines.append(f"  its sandbox has refused {', '.join(refused)}; to allow that: {cure}")
            lines.append("  (for a server that is not there yet, give that setting to --set)")
        return McpdError(owner.secrets.mask("\n".join(lines)), self.failure_reason)

    # What the pump reports

    def write_down(self, output: events.Output) -> None:
        owner = self._owner
        owner.flush_recording()
        for note in output.notes:
            owner.log.note(note)
        if output.stray:
            owner.log.write("stdout", [*output.stray])

    def on_output(self, output: events.Output) -> None:
        if output.wake_at < self._timer_due:
            self._wake_at(output.wake_at)
        if output.needs_server:
            self.demand()
        for notice in output.notices:
            self._on_notice(notice)
        for follower in self._owner.followers:
            follower.set()
        if self.watchers:
            for watcher in list(self.watchers):
                watcher()

    def _on_notice(self, notice: events.Notice) -> None:
        if isinstance(notice, events.Broken):
            self.on_crashed(notice.cause, hopeless=notice.is_hopeless)
        elif isinstance(notice, events.Ready):
            if not self.router.handshake:
                return  # The run has ended in the same moment.
            if self.lifecycle.state is State.READY:  # The run goes on from before an upgrade.
                self.check_idle()
                return
            self.lifecycle.ready()
            self._end_turn()
            self._owner.log.note(f"ready, protocol {notice.version}")
            self.check_idle()
            self._owner.on_ready(self)
            self.tried_era = ""
        self._owner.on_notice(self, notice)

    # Time

    def _wake_at(self, due: float) -> None:
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            loop = asyncio.get_running_loop()
            self._timer = loop.call_at(due, self._read_then_tick, max(due, loop.time()))

    def _read_then_tick(self, planned: float) -> None:
        """A late timer means that the daemon has stood still, and answers may lie unread."""
        loop = asyncio.get_running_loop()
        delay = min(_TICK_SLACK + loop.time() - planned, _MAX_CATCHING_UP)
        self._timer = loop.call_later(delay, self._tick)

    def _tick(self) -> None:
        self._timer, self._timer_due = None, inf
        has_clients = bool(self.clients) and not self.refusal_reason
        self._apply(self.lifecycle.tick(time.monotonic(), has_clients), events.Tick())
        self.check_idle()

    def check_idle(self) -> None:
        """Stops a process that has been unused for too long, or else plans the next look."""
        if self.lifecycle.state is not State.READY:
            return
        limit, last_used = self._owner.idle_limit(self)
        if not limit:
            return
        now = time.monotonic()
        due = (now if self.router.is_busy else last_used) + limit
        if now < due:
            self._wake_at(due)
        else:
            self._owner.log.note(f"stopping: idle for {limit:g}s")
            self.stop()

    # Starting and stopping

    def _apply(
        self, action: Action | None, *others: events.Event, reason: str = "server_exited"
    ) -> None:
        """Does what the lifecycle asks, and tells the router of the new state in one step."""
        lifecycle = self.lifecycle
        refusal = self.refusal_reason
        # After a crash the catalog answers nothing, so that a server which fails is seen to.
        is_asleep = lifecycle.state in (State.STOPPED, State.STOPPING) and not lifecycle.reason
        is_starting = lifecycle.state is State.STARTING and not lifecycle.reason
        news = [*others, events.AvailabilityChanged(refusal, is_asleep, is_starting)]
        if action is Action.SPAWN:
            self.failure_reason = "server_unavailable"
            self._has_opened = False
            lifecycle.await_turn()
            self.run = Run(self)
        elif action is Action.TERMINATE:
            news.append(self._terminate(reason))
        if refusal:
            unserved = "server_unavailable" if reason == "server_exited" else reason
            news.append(events.UpstreamUnavailable(unserved, refusal))
        elif lifecycle.state is State.FAILED:
            error = self._unavailable()
            news.append(events.UpstreamUnavailable(error.reason, str(error)))
        self._wake_at(lifecycle.due)
        self.pump.feed(*news)

    def _terminate(self, reason: str) -> events.UpstreamClosed:
        cause = self.lifecycle.reason
        if cause:
            self._owner.log.note(cause)
        self._end_turn()
        if self.run:
            self.run.end()
        message = f"{self._owner.name} {cause or 'was stopped'}"
        return events.UpstreamClosed(reason, message, crashed=bool(cause))

    # What the run asks and reports

    async def wait_for_turn(self) -> None:
        self._end_turn = await self._owner.turn_to_start(self)
        self.lifecycle.begin(time.monotonic())
        self._wake_at(self.lifecycle.due)
        self._owner.log.stderr_since_start.clear()

    def make_upstream(self, reports: UpstreamEvents) -> Upstream:
        return self._owner.make_upstream(self, reports)

    def on_opened(self, description: Description, session: SessionRecord | None) -> None:
        self.description, self._has_opened = description, True
        self._owner.on_opened(self)
        policy = self._owner.policy(self.profile, description, self.tried_era)
        opened = UpstreamAdopted(session) if session else events.UpstreamOpened()
        self.pump.feed(events.PolicyChanged(policy), opened)

    def on_crashed(self, cause: str, reason: str = "server_exited", hopeless: bool = False) -> None:
        if not self.lifecycle.is_running:
            return
        if not hopeless and self._may_have_died_of_greeting():
            return
        self.failure_reason = "server_unavailable" if reason == "server_exited" else reason
        cause = self._owner.secrets.mask(cause)[:_MAX_REASON]
        action = self.lifecycle.crashed(
            time.monotonic(), cause, served=self.router.has_served, hopeless=hopeless
        )
        self._apply(action, reason=reason)

    def _may_have_died_of_greeting(self) -> bool:
        """Some servers exit when they are greeted in the other era. They get a second start."""
        era = self.router.fatal_greeting
        if not era or self.tried_era or self.settings.url:
            return False
        self._owner.log.note(f"exited when it was greeted in the {era} era, so the other is tried")
        self.tried_era = "legacy" if era == "modern" else "modern"
        self._apply(self.lifecycle.start_again())
        return True

    def on_ended(self, status: int | None) -> None:
        if self.description:
            self._owner.on_exit(status, self.lifecycle.reason)
        self.run = self.description = None
        self.use.was_called = self.use.has_served_a_shell = False
        self._apply(self.lifecycle.ended(time.monotonic()))
        if self.is_resting:
            self.tried_era = ""
            self._owner.on_resting(self)
