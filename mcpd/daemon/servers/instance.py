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
from collections.abc import Callable, Collection, Iterator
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
from mcpd.daemon.servers.backpressure import PausedClients
from mcpd.daemon.servers.pump import Pump
from mcpd.daemon.servers.records import InstanceRecord
from mcpd.daemon.servers.run import Run
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.sharing.profile import Caller, Profile
from mcpd.daemon.upstream.base import Description, Recipe, UpstreamFactory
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

    def policy(self, profile: Profile, upstream: Description) -> Policy: ...

    def on_era_refused(self, instance: "Instance", era: str) -> None:
        """The process has died of a greeting in that era."""

    async def turn_to_start(self, instance: "Instance") -> Callable[[], None]:
        """Returns the function to call when the start has ended, one way or the other."""

    async def recipe(self, instance: "Instance") -> Recipe: ...

    def on_opened(self, instance: "Instance") -> None: ...

    def idle_limit(self, instance: "Instance") -> tuple[float, float]:
        """For how long it may be unused, where 0 is for ever, and since when it has been."""

    def flush_recording(self) -> None: ...

    def on_notice(self, instance: "Instance", notice: events.Notice) -> None: ...

    def on_exit(self, status: int | None, cause: str) -> None: ...

    def on_resting(self, instance: "Instance") -> None:
        """The instance has no process, and will start none by itself."""


class Instance:
    def __init__(
        self,
        owner: InstanceOwner,
        profile: Profile,
        make_upstream: UpstreamFactory,
        cached: Snapshot | None = None,
    ) -> None:
        self.number = next(numbers)
        self.profile = profile
        self.router = Router(owner.policy(profile, Description()), owner.history, cached)
        self.pump = Pump(self.router, owner.history, self)
        self.lifecycle = Lifecycle(self.settings.start_timeout, self.settings.restart)
        self.description: Description | None = None  # Only an open upstream has one.
        self.leases = 0
        self.starter = Caller()  # Its next start takes what the daemon lacks from this caller.
        self.attended_at = 0.0  # When the last host that had called it left.
        self.was_called = self.has_served_a_shell = False  # By clients that have left.
        self.is_spare = False  # A spare was started for nobody, or its client has moved on.
        self.projects: set[str | None] = set()  # Where its clients were.
        self.closed_because: str | None = None
        self.pending_restart: str | None = None  # Why a restart waits for the calls in flight.
        self.on_disposed: Callable[[Instance], None] | None = None
        self.watchers: set[Callable[[], None]] = set()  # Each is called after every event.
        self.paused = PausedClients(self.watchers)
        self._owner = owner
        self._make_upstream = make_upstream
        self._run: Run | None = None
        self._has_opened = False  # The last run has got as far as an open upstream.
        self._has_changed_greeting = False  # Once is enough, until a start has succeeded.
        self._is_disposed = False
        self._failure_reason = "server_unavailable"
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
        return self.was_called or any(client.has_called for client in self.clients)

    @property
    def is_unknown(self) -> bool:
        """Whether it has neither shown what it offers nor failed."""
        return not self.router.catalog.snapshot and not self.lifecycle.reason

    # Commands

    def take_profile(self, profile: Profile) -> None:
        self.profile = profile
        self.refresh()

    def refresh(self) -> None:
        """Takes in a change of the profile, of the settings or of the server's refusal."""
        self.lifecycle.start_timeout = self.settings.start_timeout
        self.lifecycle.restart = self.settings.restart
        self.lifecycle.is_remote = bool(self.settings.url)
        policy = self._owner.policy(self.profile, self.description or Description())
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

    # An upgrade

    def obstacles(self) -> Iterator[str]:
        name, state = self._owner.name, self.lifecycle.state
        if state in (State.STARTING, State.STOPPING):
            yield f"{name}, which is {state}"
        if self.pending_restart:
            yield f"{name}, which is about to restart"
        if self.router.awaits_retry:
            yield f"a client's answer to a question of {name}"
        if self.router.is_settling(time.monotonic()):
            yield f"{name} to answer a request of mcpd's own"
        if self._run:
            yield from self._run.obstacles()

    def can_carry(self, call: Call) -> bool:
        return self.router.can_carry(call, keeps_streams=not self.settings.url)

    def record(self, ledger: Ledger) -> InstanceRecord:
        session = self.router.record(keeps_streams=not self.settings.url)
        return InstanceRecord(
            number=self.number,
            profile=ledger.record_profile(self.profile),
            lifecycle=self.lifecycle.record(),
            failure_reason=self._failure_reason,
            run=self._run.record(session) if self._run and session else None,
            catalog=None if session else self.router.catalog.snapshot,
            starter=ledger.record_caller(self.starter),
            attended_at=self.attended_at,
            was_called=self.was_called,
            has_served_a_shell=self.has_served_a_shell,
            is_spare=self.is_spare,
            projects=self.projects,
            closed_because=self.closed_because,
        )

    def load(self, record: InstanceRecord, ledger: Ledger) -> None:
        """A run goes on in the loop's next turn. Its clients must have joined by then."""
        self.number, self.closed_because = record.number, record.closed_because
        self.lifecycle.load(record.lifecycle)
        self._failure_reason = record.failure_reason
        self.starter, self.attended_at = ledger.caller(record.starter), record.attended_at
        self.was_called, self.has_served_a_shell = record.was_called, record.has_served_a_shell
        self.is_spare, self.projects = record.is_spare, record.projects
        if record.run:
            self._run = Run(self, self._make_upstream, record.run)
        self._apply(None, events.CatalogOutdated(record.catalog))

    async def resumed(self) -> None:
        if self._run:
            await self._run.opened()

    # Waiting

    async def until(self, condition: Callable[[], bool]) -> None:
        if condition():
            return
        is_met = asyncio.Event()

        def watch() -> None:
            if condition():
                is_met.set()

        self.watchers.add(watch)
        try:
            await is_met.wait()
        finally:
            self.watchers.discard(watch)

    async def settled(self) -> None:
        await self.until(lambda: self.lifecycle.state is State.READY or self.is_resting)

    async def started(self) -> None:
        """Waits for the outcome of a start, and raises if that is a failure."""
        await self.settled()
        if self.lifecycle.state is not State.READY:
            raise self._unavailable()

    async def tried(self) -> None:
        """Waits until a start has succeeded or has failed once."""
        lifecycle = self.lifecycle
        await self.until(
            lambda: bool(lifecycle.reason) or lifecycle.state in (State.READY, State.STOPPED)
        )

    async def lists_fetched(self) -> None:
        await self.until(lambda: not self.router.catalog.fetching)

    async def stopped(self) -> None:
        await self.until(lambda: self.lifecycle.state is not State.STOPPING)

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
        return McpdError(owner.secrets.mask("\n".join(lines)), self._failure_reason)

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
            self._has_changed_greeting = False
            self._end_turn()
            self._owner.log.note(f"ready, protocol {notice.version}")
            self.check_idle()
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
            self._failure_reason = "server_unavailable"
            self._has_opened = False
            lifecycle.await_turn()
            self._run = Run(self, self._make_upstream)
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
        if self._run:
            self._run.end()
        message = f"{self._owner.name} {cause or 'was stopped'}"
        return events.UpstreamClosed(reason, message, crashed=bool(cause))

    # What the run asks and reports

    async def prepare_start(self) -> Recipe:
        owner = self._owner
        self._end_turn = await owner.turn_to_start(self)
        recipe = await owner.recipe(self)
        self.lifecycle.begin(time.monotonic())
        self._wake_at(self.lifecycle.due)
        owner.log.stderr_since_start.clear()
        return recipe

    async def recipe(self) -> Recipe:
        return await self._owner.recipe(self)

    def on_opened(self, description: Description, session: SessionRecord | None) -> None:
        self.description, self._has_opened = description, True
        self._owner.on_opened(self)
        policy = self._owner.policy(self.profile, description)
        opened = UpstreamAdopted(session) if session else events.UpstreamOpened()
        self.pump.feed(events.PolicyChanged(policy), opened)

    def on_crashed(self, cause: str, reason: str = "server_exited", hopeless: bool = False) -> None:
        if not self.lifecycle.is_running:
            return
        if not hopeless and self._may_have_died_of_greeting():
            return
        self._failure_reason = "server_unavailable" if reason == "server_exited" else reason
        cause = self._owner.secrets.mask(cause)[:_MAX_REASON]
        action = self.lifecycle.crashed(
            time.monotonic(), cause, served=self.router.has_served, hopeless=hopeless
        )
        self._apply(action, reason=reason)

    def _may_have_died_of_greeting(self) -> bool:
        """Some servers exit when they are greeted in the other era. They get a second start."""
        era = self.router.fatal_greeting
        if not era or self._has_changed_greeting or self.settings.url:
            return False
        self._has_changed_greeting = True
        self._owner.on_era_refused(self, era)
        self._apply(self.lifecycle.start_again())
        return True

    def on_ended(self, status: int | None) -> None:
        if self.description:
            self._owner.on_exit(status, self.lifecycle.reason)
        self._run = self.description = None
        self.was_called = self.has_served_a_shell = False
        self._apply(self.lifecycle.ended(time.monotonic()))
        if self.is_resting:
            self._owner.on_resting(self)
