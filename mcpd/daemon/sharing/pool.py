"""The instances of one server: which one a caller gets, and how long each is kept."""

import time
from collections.abc import Callable

from mcpd.core.router import events
from mcpd.core.state import NO_ROOTS, ClientState
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.servers.cache import Cache
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing import differences, wishes
from mcpd.daemon.sharing.profile import Caller, Definition, Origin, Profile

_UNATTENDED_TIMEOUT = 600.0
_SESSION_TIMEOUT = 3600.0
_MAX_DEFINITIONS = 100


class Pool:
    def __init__(
        self, definition: Definition, cache: Cache, make_instance: Callable[[Profile], Instance]
    ) -> None:
        self.definitions = [definition]  # The last is the newest.
        self.instances: list[Instance] = []
        self.attachments: dict[ClientState, Attachment] = {}
        self.failure = ""  # Why an instance that is no longer kept has failed.
        self._cache = cache
        self._make_instance = make_instance

    def attached_to(self, instance: Instance) -> list[Attachment]:
        return [self.attachments[client] for client in instance.pump.clients]

    # Definitions

    def add_definition(self, definition: Definition) -> None:
        """It takes the place of a host's that the server could not tell from it."""
        own = [each for each in self.definitions if each.origin is not Origin.CONNECT]
        of_hosts = [
            other
            for other in self.definitions[-_MAX_DEFINITIONS:]
            if other.origin is Origin.CONNECT and not _is_alike(other, definition)
        ]
        self.definitions = [*own, *of_hosts, definition]

    def drop_definition(self, definition: Definition) -> None:
        """A server always keeps one, and the one that `new` has given it."""
        if definition.origin is not Origin.CONNECT:
            return
        others = [other for other in self.definitions if other is not definition]
        self.definitions = others or self.definitions

    def profile_for(self, caller: Caller) -> Profile:
        """A caller without a command borrows that of its own directory, or else the newest."""
        if caller.definition:
            return wishes.profile_for(caller.definition, caller)
        for definition in reversed(self.definitions):
            if definition.settings.cwd == caller.cwd:
                return wishes.profile_for(definition, caller)
        return wishes.profile_for(self.definitions[-1], caller)

    def borrows(self, caller: Caller) -> bool:
        """Whether it is a shell that looks in on a process which somebody else has defined."""
        definition = self.definitions[-1]
        is_unsaved_auto = (
            definition.origin is not Origin.SAVED and definition.settings.share == "auto"
        )
        return is_unsaved_auto and not (caller.definition or caller.is_host)

    # Choosing

    def depends_on_roots(self, profile: Profile) -> bool:
        """Whether its server is known to ask for roots, and this process has been given none."""
        is_open = profile.follows_roots and profile.roots is None
        return is_open and self._cache.lessons(profile.settings).asks_for_roots

    def candidates(self, wanted: Profile) -> list[Instance]:
        """The instances that fit, but perhaps for their roots and their handshake."""
        if wanted.is_exclusive:
            return []
        return [instance for instance in self.instances if self.fits(instance, wanted)]

    def fits(self, instance: Instance, wanted: Profile) -> bool:
        if instance.closed_because or instance.profile.session != wanted.session:
            return False
        if wanted.session:
            return True  # A label names its process, wherever it is used.
        return not differences.differences_at_connection(instance.profile, wanted)

    def first_choice(self, caller: Caller) -> Instance:
        """The instance for a client that has said nothing yet. Placement may move it later."""
        wanted = self.profile_for(caller)
        shared = [each for each in self.candidates(wanted) if not each.profile.introduction]
        has_own_process = wanted.is_exclusive or bool(wanted.session)
        asks_for_roots = self._cache.lessons(wanted.settings).asks_for_roots
        if wanted.session and shared:
            return shared[0]
        if self.borrows(caller) and shared:
            return max(reversed(shared), key=lambda each: _suitability(each, caller))
        if wanted.follows_roots and not caller.is_host and (asks_for_roots or has_own_process):
            wanted.roots = NO_ROOTS
        for instance in shared:
            # Any process can answer a host's handshake, and a running one does so soonest.
            if instance.profile.roots == wanted.roots or (
                caller.is_host and not instance.is_resting
            ):
                return instance
        return self.create(wanted)

    def create(self, profile: Profile) -> Instance:
        if profile.settings.share == "auto":
            # Perhaps it could not start without a client's variables. That is no news any more.
            for unused in [each for each in self.instances if each.is_resting and not each.leases]:
                self._discard(unused)
        self.instances.append(self._make_instance(profile))
        return self.instances[-1]

    # Keeping

    def release(self, instance: Instance) -> None:
        instance.leases -= 1
        if instance.profile.is_exclusive and not instance.leases:
            self.close(instance, "its client has left")
        instance.check_idle()
        self.on_resting(instance)

    def on_left(self, attachment: Attachment) -> None:
        instance = attachment.instance
        del self.attachments[attachment.client]
        if _keeps_awake(attachment):
            instance.attended_at = time.monotonic()
        elif attachment.client.has_called:
            instance.has_served_a_shell = True
        self.release(instance)
        if attachment.caller.is_host:
            self.close_superseded()

    def close_superseded(self) -> None:
        """Ends unused processes whose hosts have come back with other values, such as a new key."""
        if self.definitions[-1].settings.share != "auto":
            return
        hosted: list[Instance] = []  # They are newer than the one that is looked at.
        for instance in self.instances[::-1]:
            if instance.profile.session:
                continue
            if instance.leases:
                if any(self.attachments[each].caller.is_host for each in instance.pump.clients):
                    hosted.append(instance)
            elif instance.has_served_a_shell and self._is_lasting(instance):
                continue  # Scripts rely on its state, whatever values the hosts have.
            elif any(_differ_only_in_variables(newer, instance) for newer in hosted):
                self.drop_definition(instance.profile.definition)
                self.close(instance, "its variables have changed")

    def close_unattended(self, why: str) -> None:
        """Ends the processes that were started for clients which have all left."""
        for instance in list(self.instances):
            if not (instance.leases or instance.profile.session or self._is_lasting(instance)):
                self.close(instance, why)

    def idle_limit(self, instance: Instance) -> float:
        profile = instance.profile
        definition = profile.definition
        if profile.settings.idle_timeout:
            return profile.settings.idle_timeout
        if profile.session:
            return _SESSION_TIMEOUT
        if definition.origin is not Origin.CONNECT:
            return 0 if instance.leases or self._is_lasting(instance) else _UNATTENDED_TIMEOUT
        attachments = (self.attachments[client] for client in instance.pump.clients)
        if definition.idle_timeout_is_set or any(map(_keeps_awake, attachments)):
            return 0
        return _UNATTENDED_TIMEOUT

    def _is_lasting(self, instance: Instance) -> bool:
        """Whether it is the server's own process, which owes nothing to any client."""
        profile = instance.profile
        if instance.closed_because or profile.session or profile.introduction or profile.roots:
            return False
        if profile.settings.share != "auto":
            return profile.settings.share == "all"
        if profile.definition.origin is Origin.CONNECT:
            return False
        plain = wishes.profile_for(self.definitions[0], Caller())
        return not differences.differences_at_connection(profile, plain)

    def on_resting(self, instance: Instance) -> None:
        if instance.is_resting and not instance.leases and not self._is_lasting(instance):
            if instance in self.instances and not instance.closed_because:
                self.failure = instance.lifecycle.reason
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
                instance.pump.feed(events.ListensEnded(attachment.client))
            attachment.leave()
        self.on_resting(instance)


def _is_alike(first: Definition, second: Definition) -> bool:
    if first.settings.cwd != second.settings.cwd:
        return False  # A shell finds the definition of its own directory.
    return not differences.between_definitions(first, second)


def _differ_only_in_variables(first: Instance, second: Instance) -> bool:
    # Most pairs are two projects, and this tells those apart without a look at the disk.
    if first.profile.directory != second.profile.directory:
        return False
    names = differences.differences_at_connection(first.profile, second.profile)
    return bool(names) and all(name.startswith("env.") for name in names)


def _keeps_awake(attachment: Attachment) -> bool:
    """A host that has called a process may come back for the state that it left there."""
    return attachment.caller.is_host and attachment.client.has_called


def _suitability(instance: Instance, caller: Caller) -> tuple[bool, bool]:
    return instance.settings.cwd == caller.cwd, not instance.is_resting
