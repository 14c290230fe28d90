"""A named server: its settings, socket, log and history, and the instances that run for it."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from mcpd.config import folders, references
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings, Table
from mcpd.core.capture import Capture, timestamp
from mcpd.core.lifecycle import State
from mcpd.core.router import events
from mcpd.core.state import ClientState, History, Policy
from mcpd.daemon.clients.attachment import Attachment, new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.pane import Pane
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.logs import Log, Recorder
from mcpd.daemon.servers.cache import Cache
from mcpd.daemon.servers.instance import Instance, numbers
from mcpd.daemon.servers.planned_restart import watch_files, watch_memory
from mcpd.daemon.servers.policy import policy_for
from mcpd.daemon.servers.run import StartLimiter
from mcpd.daemon.servers.tool_review import ToolReview
from mcpd.daemon.sharing import lifetime, modes
from mcpd.daemon.sharing.placement import Placement
from mcpd.daemon.sharing.pool import Pool
from mcpd.daemon.sharing.profile import Caller, Definition, Origin, Profile
from mcpd.daemon.upstream.base import Description, Recipe, Upstream, UpstreamEvents, UpstreamFactory
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import McpdError, own_error

Undo = Callable[[], None]

_LIST_TIMEOUT = 3.0

_start_limiter = StartLimiter()


class Server:
    def __init__(
        self,
        name: str,
        definition: Definition,
        state: Path,
        socket_path: str,
        name_is_free: Callable[[], Awaitable[None]],
        make_upstream: UpstreamFactory,
    ) -> None:
        """No process starts before `name_is_free`, when earlier holders of the name are gone."""
        self.number = next(numbers)
        self.name = name
        self.project = definition.project if definition.is_of_project else ""
        self.state = state  # The folder of its log, cache and login. Each project has its own.
        self.follow_files: Callable[[], None] | None = None  # A call applies its project's edits.
        self.file: Path | None = None  # Where it is saved.
        self.secrets = Secrets()
        self.log = Log(folders.log_file(state, name), self.secrets)
        self.history = History(Capture(definition.settings.capture_size))
        self.refusal_reason: str | None = None
        self.is_gone = False
        self.generation = 0  # Each replacement of the definition adds one.
        self.has_been_ready = False  # With its present definition.
        self.undo_change: Undo | None = None  # A call takes the last replacement back.
        self.is_arriving = False  # `daemon restart` may be about to bring more definitions.
        self.last_exit: dict[str, object] | None = None
        self.cpu_sample = (0.0, 0.0, 0.0)  # When, the CPU seconds until then, and the percentage.
        self.followers: set[asyncio.Event] = set()
        # Groups are told of an instance that is ready and, with None, of a stop or new settings.
        self.on_change: Callable[[Server, Instance | None], None] = lambda server, ready: None
        self._name_is_free = name_is_free
        self._make_upstream = make_upstream
        self._cache = Cache(state, name)
        self.review = ToolReview(folders.accepted_file(state, name), name, self.log, self._refresh)
        self._recorder: Recorder | None = None
        self.last_pane: Pane | None = None
        self.pool = Pool(name, definition, self._make_instance)
        self.placement = Placement(self.pool, self._cache, self.log)
        self._take_on_settings()
        if socket_path:  # The rehearsal of an upgrade must leave the daemon's sockets alone.
            self.listener = Listener(socket_path, self._on_connection)

    @property
    def definition(self) -> Definition:
        return self.pool.definitions.all[-1]

    @property
    def settings(self) -> Settings:
        return self.definition.settings

    @property
    def instances(self) -> list[Instance]:
        """A copy, since what is done to an instance may end it."""
        return list(self.pool.instances)

    @property
    def has_failed(self) -> bool:
        return all(instance.lifecycle.state is State.FAILED for instance in self.instances)

    def _take_on_settings(self) -> None:
        settings, capture = self.settings, self.history.capture
        self.secrets.add_settings(settings)
        capture.size, capture.unrecorded = settings.capture_size, None
        recording = folders.recording_file(self.state, self.name)
        self._recorder = Recorder(recording, capture) if settings.record else None

    def _make_instance(self, profile: Profile) -> Instance:
        return Instance(self, profile, self._cache.load(profile))

    # Clients

    def is_member_for(self, caller: Caller) -> bool:
        """A name that only other projects' hosts have defined is in no group of this caller's."""
        try:
            self.pool.definitions.for_caller(caller, may_borrow=False)
        except McpdError:
            return False
        return True

    def lease(self, caller: Caller) -> Instance:
        """The instance for a resolved caller. It is kept at least until `release`."""
        instance = self.pool.first_choice(self.pool.profile_for(caller))
        self.pool.lease(instance, caller)
        return instance

    def release(self, instance: Instance) -> None:
        self.pool.release(instance)

    def attach(
        self,
        sink: Sink,
        caller: Caller,
        client: ClientState | None = None,
        leased: Instance | None = None,
    ) -> Attachment:
        """Makes `sink` a client of the caller's instance, or of one that the caller has leased."""
        pool = self.pool
        caller = pool.resolve(caller)
        wanted = pool.profile_for(caller)
        instance = leased if leased and not leased.closed_because else pool.first_choice(wanted)
        pool.lease(instance, caller)
        client = client or new_client()
        is_placeable = modes.needs_placement(wanted.settings, caller)
        client.on_attached(is_placeable=is_placeable, any_process=caller.any_process)
        attachment = Attachment(sink, client, caller, wanted, instance, self)
        pool.attachments[client] = attachment
        attachment.join()
        return attachment

    def pane(self) -> Pane:
        if not self.last_pane or not self.last_pane.attachment.is_attached:
            self.last_pane = Pane(self.name, lambda sink: self.attach(sink, Caller()))
        return self.last_pane

    def _on_connection(self, connection: socket.socket) -> None:
        if self.follow_files:
            self.follow_files()
        if self.is_gone:
            connection.close()
            return
        try:
            caller = self.pool.resolve(Caller(is_host=True))
        except McpdError as error:
            # The socket does not tell in which of several projects its client is.
            refusal = jsontext.encode(own_error(error.reason, str(error)))
            with connection, suppress(OSError):
                connection.send(jsonrpc.response(b"null", False, refusal))
            return
        peer = Peer(connection, self.settings.max_request)
        client = SocketClient(peer, lambda sink: self.attach(sink, caller), self.log)
        client.follow_files = self.follow_files

    def on_left(self, attachment: Attachment) -> None:
        instance = attachment.instance
        self.pool.on_left(attachment)
        if attachment.client.is_held:  # Others may have waited for its roots.
            asyncio.get_running_loop().call_soon(self.placement.place_all, instance)

    # What instances ask and report

    def policy(self, profile: Profile, upstream: Description, tried_era: str = "") -> Policy:
        era = tried_era or self._cache.only_era(profile)
        policy = policy_for(self.name, profile, upstream, era)
        return replace(policy, accepted_tools=self.review.pinned()) if policy.pin else policy

    def _refresh(self) -> None:
        for instance in self.instances:
            instance.refresh()

    async def turn_to_start(self, instance: Instance) -> Callable[[], None]:
        await self._name_is_free()
        await self.pool.give_way(instance)
        return await _start_limiter.turn(is_urgent=lambda: instance.leases > 0)

    def make_upstream(self, instance: Instance, reports: UpstreamEvents) -> Upstream:
        return self._make_upstream(self.recipe(instance), reports)

    def recipe(self, instance: Instance) -> Recipe:
        starter = instance.starter
        if (client := instance.router.first_waiting) in self.pool.attachments:
            starter = self.pool.attachments[client].caller
        setup = modes.setup_for(instance.profile, starter)
        # A value that a host's entry has brought may be a key, whatever its name.
        own = instance.profile.caller.environment or {}
        self.secrets.add(own[name] for name in setup.settings.entry_env if name in own)
        recipe = Recipe(name=self.name, secrets=self.secrets, log=self.log, **asdict(setup))
        if self.project:  # The daemon's variables may be those of another checkout's shell.
            return replace(recipe, command_variables=starter.environment or {})
        return recipe

    def idle_limit(self, instance: Instance) -> tuple[float, float]:
        return lifetime.idle_limit(instance, self.pool.attachments)

    def flush_recording(self) -> None:
        if self._recorder:
            self._recorder.flush()

    def on_notice(self, instance: Instance, notice: events.Notice) -> None:
        profile, router = instance.profile, instance.router
        if isinstance(notice, events.CatalogChanged):
            if router.catalog.snapshot and not router.catalog.fetching:
                self._cache.store(profile, router.catalog.snapshot)
            self.review.note(profile, router)
        self.placement.on_notice(instance, notice)

    def on_ready(self, instance: Instance) -> None:
        profile, router = instance.profile, instance.router
        self.has_been_ready = True
        if router.handshake and profile.settings.protocol == "auto":
            opened_modern = router.policy.opens_modern
            self._cache.note_era(profile, router.handshake, opened_modern, instance.tried_era)
        if router.policy.introduction and profile.definition.origin is Origin.SAVED:
            self._cache.note_handshake(router.policy.introduction)
        self.on_change(self, instance)
        self.pool.trim()

    def on_opened(self, instance: Instance) -> None:
        watch_files(instance, self.log, self._cache.clear)
        watch_memory(instance, self.log)

    def on_exit(self, status: int | None, cause: str) -> None:
        self.last_exit = {
            "time": timestamp(time.time()).decode(),
            "status": status,
            "reason": self.secrets.mask(cause or "was stopped"),
        }

    def on_resting(self, instance: Instance) -> None:
        self.pool.on_resting(instance)

    # Commands

    def autostart(self) -> None:
        definition, mode = self.definition, modes.of(self.settings)
        if not self.settings.autostart or self.refusal_reason:
            return
        caller = Caller()
        if mode.merges_twins:
            is_running = any(not instance.is_resting for instance in self.instances)
            needs_place = not definition.cwd_is_set and references.names_relative_path(
                self.settings
            )
            if is_running or needs_place:
                return
            if modes.is_fixed(definition) and (last := self._cache.last_handshake()):
                caller = Caller(is_host=True, introduction=last)  # The last host finds it running.
        elif mode.follows_place:
            return
        instance = self.pool.first_choice(self.pool.profile_for(self.pool.resolve(caller)))
        instance.use.is_spare = True
        instance.demand()

    def accept_requests(self) -> None:
        self.pool.failure = ""
        if self.refusal_reason:
            self.refusal_reason = None
            self._refresh()
            self._reconsider()  # Meanwhile every client was let through, to get its errors.

    def _reconsider(self) -> None:
        for instance in self.instances:
            self.placement.reconsider(instance)

    def forget_all(self) -> None:
        """The next server of this name owes nothing to this one."""
        self.forget_cached()
        self._cache.remove()
        self.review.forget()

    def forget_cached(self) -> None:
        self._cache.clear()
        self.history.dies_of_cancellation = False
        for instance in self.instances:
            instance.replace_catalog()

    async def started(self, instances: list[Instance]) -> None:
        for instance in instances:
            await instance.settled()
            # An instance that was closed because its client left has not failed.
            if instance.leases or not instance.closed_because or self.is_gone:
                await instance.started()
        # A server that may sleep should have its lists in the cache before anybody stops it.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LIST_TIMEOUT):
                for instance in instances:
                    await instance.lists_fetched()

    def restart(self, session: str | None = None) -> list[Instance]:
        """Replaces the processes that run, or only that session's, and returns their instances."""
        chosen = [each for each in self.instances if session in (None, each.profile.key.session)]
        running = [instance for instance in chosen if instance.lifecycle.is_running]
        for instance in chosen:
            instance.stop()
        self.forget_cached()
        for instance in running:
            instance.start()
        return running

    def stop(self, why: str) -> None:
        self.refusal_reason, self.pool.failure = why, ""
        self.on_change(self, None)
        for instance in self.instances:
            instance.stop()

    async def stopped(self) -> None:
        for instance in self.instances:
            await instance.stopped()

    def add_definition(self, definition: Definition) -> Undo:
        """Takes the definition of one more host, and returns what takes that back."""
        self.secrets.add_settings(definition.settings)
        displaced = self.pool.definitions.add(definition, self.pool.definitions_in_use())
        return lambda: self.pool.definitions.drop(definition, displaced)

    def redefine(self, definition: Definition) -> None:
        """Its clients stay connected, unless they are now to be divided up differently."""
        pool, share = self.pool, self.settings.share
        is_of_host = definition.origin is Origin.CONNECT and modes.of(self.settings).follows_host
        if definition.settings.share == share and (pool.definitions.are_of_hosts or is_of_host):
            self._close_instances(f"{self.name} was replaced; connect again")
        pool.definitions.all = [self.definition]
        self.has_been_ready, self.undo_change = False, None
        self.amend(lambda earlier: definition)

    def apply_defaults(self, defaults: Table) -> bool:
        """For an unsaved server. Returns whether that has changed it."""
        definitions = self.pool.definitions.all
        if all(each.with_defaults(defaults).settings == each.settings for each in definitions):
            return False
        self.amend(lambda each: each.with_defaults(defaults))
        return True

    def amend(self, change: Callable[[Definition], Definition]) -> None:
        """Changes each of its definitions, and restarts its processes."""
        if change(self.definition).settings.share != self.settings.share:
            self._close_instances(f"{self.name} is now shared differently; connect again")
        self.pool.amend(change)
        self.generation += 1
        self._take_on_settings()
        for attachment in self.pool.attachments.values():
            if attachment.framer:
                attachment.frame_with(attachment.framer)
        self.pool.failure = ""
        self.on_change(self, None)
        self.restart()
        self._reconsider()  # Other differences may count now.

    def _close_instances(self, why: str, reason: str = "server_exited") -> None:
        for instance in self.instances:
            self.pool.close(instance, why, reason)

    def close(self, why: str, reason: str = "server_exited") -> None:
        """Ends it for good. `stopped` tells when its processes are gone."""
        self.is_gone = True
        self.listener.close()
        self.refusal_reason = why
        self._close_instances(why, reason)
        for follower in self.followers:
            follower.set()
