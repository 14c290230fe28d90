"""The instances of one server: which one a caller starts at, and who has leased each.

What must stay true: no two open instances have the same key, and an instance stays in the pool for
as long as anybody has leased it or its process runs.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from mcpd.core.state import ClientState
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing import lifetime, modes
from mcpd.daemon.sharing.definitions import Definitions
from mcpd.daemon.sharing.process_key import PENDING, REFUSED, UNASKED, ProcessKey
from mcpd.daemon.sharing.profile import Caller, Definition, Profile
from mcpd.projects.project_folder import home_project
from mcpd.wire.errors import McpdError

_SPARE_DELAY = 0.5

_connections = itertools.count(time.monotonic_ns())  # No number from before an upgrade comes again.


class Pool:
    def __init__(
        self, name: str, definition: Definition, make_instance: Callable[[Profile], Instance]
    ) -> None:
        self.definitions = Definitions(name, definition)
        self.instances: list[Instance] = []
        self.attachments: dict[ClientState, Attachment] = {}
        self.failure = ""  # Why an instance that is no longer kept has failed.
        self._name = name
        self._make_instance = make_instance
        self._last_wanted: Profile | None = None

    @property
    def _mode(self) -> modes.Mode:
        return modes.of(self.definitions.all[-1].settings)

    def attached_to(self, instance: Instance) -> list[Attachment]:
        return [self.attachments[client] for client in instance.clients]

    def open_instances(self) -> list[Instance]:
        return [instance for instance in self.instances if not instance.closed_because]

    def definitions_in_use(self) -> list[Definition]:
        running = [instance.profile.definition for instance in self.instances]
        return running + [each.wanted.definition for each in self.attachments.values()]

    def numbered(self, number: int) -> Instance | None:
        return next((each for each in self.instances if each.number == number), None)

    # Choosing

    def resolve(self, caller: Caller) -> Caller:
        """Settles which definition the caller runs. It keeps that while it is connected."""
        definition = caller.definition
        if labelled := self._named_by_label(caller):
            definition = labelled.definition
        definition = definition or self.definitions.for_caller(caller, may_borrow=True)
        is_exclusive = modes.has_own_process(definition.settings, caller)
        connection = (caller.connection or next(_connections)) if is_exclusive else 0
        project = caller.project or definition.project or None
        return replace(caller, definition=definition, connection=connection, project=project)

    def profile_for(self, caller: Caller) -> Profile:
        """For a resolved caller. A call asks twice, to lease and to attach, and a script often."""
        if labelled := self._named_by_label(caller):
            return labelled.with_roots(UNASKED)
        caller = replace(caller, any_process=False)  # That concerns a call, and no process.
        assert caller.definition
        if not self._last_wanted or self._last_wanted.caller != caller:
            self._last_wanted = modes.profile_for(caller.definition, caller)
        return self._last_wanted

    def _named_by_label(self, caller: Caller) -> Profile | None:
        """A label names its process wherever it is used, unless a host has brought its own."""
        if not caller.session or (caller.has_command and self._mode.follows_host):
            return None
        profiles = [each.profile for each in self._labelled(caller.session)]
        return max(profiles, key=lambda each: each.caller.project == caller.project, default=None)

    def _labelled(self, session: str) -> list[Instance]:
        return [each for each in self.open_instances() if each.profile.key.session == session]

    def find(self, key: ProcessKey) -> Instance | None:
        return next((each for each in self.open_instances() if each.profile.key == key), None)

    def suits(self, instance: Instance, wanted: Profile) -> bool:
        """Whether a client that has no handshake of its own, or none so far, may use it."""
        key, caller = instance.profile.key, wanted.caller
        if key.session or wanted.key.session or key.connection or wanted.key.connection:
            return key.at_connection() == wanted.key.at_connection()
        is_auto = modes.of(wanted.settings).merges_twins
        if is_auto and caller.is_host and caller.introduction:
            return key.with_roots(UNASKED) == wanted.key
        if is_auto and _serves_shell(instance, wanted):
            return True
        if key.has_roots or (key.handshake and not is_auto):
            return False
        return key.at_connection() == wanted.key.at_connection()

    def first_choice(self, wanted: Profile) -> Instance:
        """The instance for a client that has said nothing yet. Placement may move it later."""
        if not modes.of(wanted.settings).follows_host:
            wanted = wanted.greeted_as(None)
        suitable = [each for each in self.open_instances() if self.suits(each, wanted)]
        if not suitable:
            return self.create(wanted)
        if wanted.key.session or len(suitable) == 1:
            return suitable[0]
        is_outside = wanted.caller.project == home_project()
        return max(reversed(suitable), key=lambda each: _rank(each, wanted.caller, is_outside))

    def create(self, profile: Profile) -> Instance:
        session, limit = profile.key.session, profile.settings.max_processes
        if session and not self._labelled(session) and self._unattended_labels() >= limit:
            raise McpdError(
                f"{self._name} has {limit} sessions; end one with: mcpd kill {self._name} "
                f"--session LABEL, or allow more: mcpd set {self._name} max_processes={2 * limit}",
                "overloaded",
            )
        # Perhaps one could not start without a client's variables. That is no news any more.
        for instance in list(self.instances):
            if instance.is_resting and not instance.leases and not lifetime.is_lasting(instance):
                self._discard(instance)
        instance = self.add(profile)
        # A host that has not yet made its handshake may have to move on.
        instance.use.is_spare = profile.caller.is_host and not profile.caller.introduction
        return instance

    def add(self, profile: Profile) -> Instance:
        self.instances.append(self._make_instance(profile))
        return self.instances[-1]

    def create_apart(self, definition: Definition, caller: Caller) -> Instance:
        """A leased instance that no client can reach, and that ends with its lease."""
        caller = replace(caller, session=None, connection=next(_connections))
        instance = self.create(modes.profile_for(definition, caller))
        self.lease(instance, caller)
        return instance

    def _unattended_labels(self) -> int:
        labelled = [each for each in self.open_instances() if each.profile.key.session]
        return sum(not self._has_host(each) for each in labelled)

    def _has_host(self, instance: Instance) -> bool:
        return any(self.attachments[each].caller.is_host for each in instance.clients)

    def amend(self, change: Callable[[Definition], Definition]) -> None:
        """Gives every process and client the key that it has under its changed definition."""
        changed = {
            each: change(each) for each in {*self.definitions.all, *self.definitions_in_use()}
        }
        self.definitions.all = [changed[each] for each in self.definitions.all]
        if not self._mode.follows_host:  # The first has named the one server for everybody.
            del self.definitions.all[1:]

        def renewed(profile: Profile) -> Profile:
            return modes.profile_for(changed[profile.definition], profile.caller)

        for attachment in self.attachments.values():
            attachment.wanted = renewed(attachment.wanted)
            attachment.caller = replace(attachment.caller, definition=attachment.wanted.definition)
        by_key: dict[ProcessKey, Instance] = {}
        for instance in self.open_instances():
            earlier = instance.profile
            profile = renewed(earlier).greeted_as(earlier.introduction)
            instance.take_profile(profile.with_roots(earlier.key.roots, earlier.roots))
            # What parted two processes may no longer count.
            twin = by_key.setdefault(instance.profile.key, instance)
            if twin is not instance:
                instance.stop()
                for attachment in self.attached_to(instance):
                    self.move(attachment, twin)
                self.close(instance, "its clients now share another process")

    # Coming and going

    def lease(self, instance: Instance, caller: Caller, *, is_visit: bool = True) -> None:
        instance.leases += 1
        if instance.use.is_spare:
            instance.refresh()  # Its start may be giving way.
        if is_visit and not caller.is_host:
            instance.use.projects.add(caller.project)
        if caller.environment and not (instance.description and instance.lifecycle.is_running):
            instance.starter = caller

    def lease_again(self, instance: Instance) -> None:
        """Counts a lease from before an upgrade."""
        instance.leases += 1

    def on_placed(self, attachment: Attachment) -> None:
        instance = attachment.instance
        if attachment.caller.is_host:
            instance.use.is_spare = False
            instance.use.projects.add(attachment.caller.project)
            self._end_superseded()

    def move(self, attachment: Attachment, target: Instance) -> None:
        source = attachment.instance
        source.hold(attachment.client)  # Its waiting calls go along.
        source.use.was_called |= attachment.client.has_called
        source.use.is_spare |= len(source.clients) == 1
        self.lease(target, attachment.caller, is_visit=False)
        attachment.move_to(target)
        self.release(source)

    def on_left(self, attachment: Attachment) -> None:
        instance = attachment.instance
        del self.attachments[attachment.client]
        if attachment.client.has_called:
            instance.use.was_called = True
            if lifetime.is_editor(attachment.caller):
                instance.use.attended_at = time.monotonic()
            else:
                instance.use.has_served_a_shell = True
        self.release(instance)
        if attachment.caller.is_host:
            self._end_superseded()

    def release(self, instance: Instance) -> None:
        instance.leases -= 1
        if instance.leases:
            instance.check_idle()
            return
        if instance.profile.key.connection:
            self.close(instance, "its client has left")
        instance.check_idle()
        self.on_resting(instance)
        self.trim()

    # Ending processes. `lifetime` has the rules.

    async def give_way(self, instance: Instance) -> None:
        """Holds back the start of a process that nobody has asked for.

        The daemon may have been started by a host, whose own process should not have to share the
        machine with one that is about to be ended.
        """
        if not instance.use.is_spare or not modes.of(instance.settings).merges_twins:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_SPARE_DELAY):
                await instance.watchers.until(lambda: instance.leases > 0)
        others = (each for each in self.instances if each is not instance)
        if not instance.leases and any(each.lifecycle.is_running for each in others):
            self.close(instance, "another process has taken its place")
            await asyncio.sleep(0)  # Closing it has cancelled the start, which ends here.

    def trim(self) -> None:
        """Ends the processes that were started for nobody, and those past `max_processes`."""
        for instance in lifetime.needless_spares(self.instances):
            self.close(instance, "another process has taken its place")
        limit = self.definitions.all[-1].settings.max_processes
        for instance in lifetime.beyond(limit, self.instances):
            self.close(instance, "the server has reached max_processes")

    def _end_superseded(self) -> None:
        if self._mode.merges_twins:
            for instance in lifetime.superseded(self.instances, self._has_host):
                self.close(instance, "its variables have changed")

    def on_resting(self, instance: Instance) -> None:
        """An instance that has failed stays, so that the next client is spared the same wait."""
        if not instance.is_resting or instance.leases or lifetime.is_lasting(instance):
            return
        if instance.closed_because or not instance.lifecycle.reason:
            self._discard(instance)

    def _discard(self, instance: Instance) -> None:
        instance.dispose()
        if instance in self.instances:
            self.instances.remove(instance)

    def close(self, instance: Instance, why: str, reason: str = "server_exited") -> None:
        """Ends an instance for good, and drops its clients."""
        if instance.closed_because:
            return
        self.failure = instance.lifecycle.reason
        instance.close(why, reason)
        for attachment in self.attached_to(instance):
            if reason != "daemon_exited":  # `connect` takes its listens along to the next daemon.
                instance.end_listens(attachment.client)
            attachment.leave()
        self.on_resting(instance)


def _serves_shell(instance: Instance, wanted: Profile) -> bool:
    """A shell, or a client of the server's socket, takes a process that its project has used."""
    caller = wanted.caller
    if (
        caller.has_command
        or lifetime.is_editor(caller)
        or caller.project not in instance.use.projects
    ):
        return False
    # What was borrowed gives way to the project's own definition.
    is_borrowed = instance.profile.definition.project != caller.project
    if is_borrowed and wanted.definition.project == caller.project:
        return False
    return modes.has_same_named_values(instance.profile, wanted)


def _rank(instance: Instance, caller: Caller, is_outside: bool) -> tuple[bool | float, ...]:
    """The process last used in the caller's project comes first.

    Outside any project, folders have nothing to do with each other, so the caller's own leads.
    """
    key = instance.profile.key
    return (
        is_outside and key.cwd == caller.cwd,
        caller.project in instance.use.projects,
        key.roots not in (PENDING, REFUSED) or instance.is_called,
        not instance.is_resting,
        instance.is_called,
        instance.router.last_used,
    )
