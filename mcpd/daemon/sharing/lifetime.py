"""How long a process is kept. These functions only look, and the pool acts on what they say.

A process may hold state for whoever has called it, so the rules ask who that was. A process that
nobody has called costs only a start to get back.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mcpd.core.lifecycle import State
from mcpd.core.state import ClientState
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.process_key import ProcessKey
from mcpd.daemon.sharing.profile import Caller, Origin

UNATTENDED_TIMEOUT = 600.0
_SESSION_TIMEOUT = 3600.0


def is_lasting(instance: Instance) -> bool:
    """Whether it is the one process that the user has named for everybody."""
    key = instance.profile.key
    if instance.closed_because or key.session or key.connection or key.handshake:
        return False
    return not modes.of(instance.settings).follows_place


def is_editor(caller: Caller) -> bool:
    """Whether it is a host behind `connect`. One on the server's socket may well be a script."""
    return caller.is_host and caller.cwd is not None


def idle_limit(instance: Instance, attached: dict[ClientState, Attachment]) -> tuple[float, float]:
    """For how long it may be unused, where 0 is for ever, and since when it has been."""
    definition = instance.profile.definition
    last_used = max(instance.router.last_used, instance.use.attended_at)
    if limit := definition.settings.idle_timeout:
        return limit, last_used
    if instance.profile.key.session:
        return _SESSION_TIMEOUT, last_used
    is_auto = modes.of(definition.settings).merges_twins
    if not is_auto and definition.origin is not Origin.CONNECT:
        is_kept = bool(instance.leases) or is_lasting(instance)
    elif definition.idle_timeout_is_set:
        is_kept = True
    elif is_auto and not instance.is_called:
        # Hosts list and ping whether or not anybody wants the server.
        return UNATTENDED_TIMEOUT, instance.lifecycle.started_at
    else:
        # A host that has called a process may come back for the state that it left there.
        callers = (attached[each].caller for each in instance.clients if each.has_called)
        is_kept = _serves_scripts(instance) or any(map(is_editor, callers))
    return (0 if is_kept else UNATTENDED_TIMEOUT), last_used


def needless_spares(instances: Sequence[Instance]) -> list[Instance]:
    """Those that were started for nobody, once another is ready."""
    spares = [each for each in _unused(instances) if each.use.is_spare and not each.use.was_called]
    spares = [each for each in spares if not is_lasting(each)]
    ready = [each for each in instances if each.lifecycle.state is State.READY]
    if ready and set(ready) <= set(spares):
        spares.remove(ready[-1])  # One has to stay.
    return spares if ready else []


def beyond(limit: int, instances: Sequence[Instance]) -> list[Instance]:
    """The longest idle ones, as far as more than `limit` have no connection."""
    unused = _unused(instances)
    free = [each for each in unused if not (each.profile.key.session or is_lasting(each))]
    free.sort(key=lambda each: each.router.last_used)
    return free[: max(0, len(unused) - limit)]


def superseded(
    instances: Sequence[Instance], has_host: Callable[[Instance], bool]
) -> list[Instance]:
    """The unused ones whose hosts have come back with other values, such as a new key."""
    found = []
    hosted: set[ProcessKey] = set()  # The keys of the newer instances.
    for instance in reversed(instances):
        if instance.profile.key.session:
            continue
        but_for_values = replace(instance.profile.key, env=())
        if has_host(instance):
            hosted.add(but_for_values)
        elif but_for_values in hosted and not (instance.leases or _serves_scripts(instance)):
            found.append(instance)
    return found


def _unused(instances: Sequence[Instance]) -> list[Instance]:
    return [each for each in instances if not each.leases and each.lifecycle.is_running]


def _serves_scripts(instance: Instance) -> bool:
    """Scripts rely on the state of a server that the user has named, however long they pause."""
    return (
        instance.use.has_served_a_shell and instance.profile.definition.origin is not Origin.CONNECT
    )
