"""Where a client belongs, as a pure function of its key and the keys of the processes.

A client's key lacks its roots until the server has asked for some. From then on each client must
tell its own before its calls go on, since a server may keep what it is told.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from msgspec import Struct

from mcpd.core.state import NO_ROOTS
from mcpd.daemon.sharing.process_key import PENDING, REFUSED, UNASKED, ProcessKey


class Seeker(Struct, frozen=True, kw_only=True):
    """What the decision needs to know of a client."""

    roots: bytes | None  # As a part of a key, or None if it has some and has not yet told them.
    is_modern: bool = False  # A modern client can be asked only through a call of its own.
    is_initialized: bool = True
    has_called: bool = False  # Its present process may hold state for it.
    is_calling: bool = False  # One of its calls is at the server.
    is_alone: bool = False  # Its present process has served it, and serves no other host.


class Step(Enum):
    USE = auto()  # Use the process with this key, which may have to be made.
    ASK = auto()  # Wait at the process with this key, and tell your roots.
    RETAKE = auto()  # Stay: the present process takes this key.


def decide(
    client: Seeker, wanted: ProcessKey, here: ProcessKey, existing: Collection[ProcessKey]
) -> tuple[Step, ProcessKey]:
    """`wanted` is the client's key without roots, and `here` that of its present process."""
    kin = [key for key in existing if key.with_roots(UNASKED) == wanted]
    if all(key.roots == UNASKED for key in kin):
        return Step.USE, wanted
    if client.roots is None:
        # A legacy client gets only its handshake while it waits. A modern one gets the lists too,
        # and must not see what a process has made of another client's roots.
        is_harmless = not client.is_modern or client.is_calling or client.has_called
        waiting_rooms = [key for key in kin if is_harmless or key.roots in (PENDING, REFUSED)]
        if here in waiting_rooms:
            return Step.ASK, here
        return Step.ASK, waiting_rooms[0] if waiting_rooms else wanted.with_roots(PENDING)
    key = wanted.with_roots(client.roots)
    # When a lone client's roots change, its server hears of that, as on a direct connection.
    has_changed = here in kin and here.has_roots and key.has_roots and client.is_alone
    return (Step.RETAKE if has_changed and key not in existing else Step.USE), key


class Undecided(Enum):
    AWAITED = auto()  # A client is about to tell, and everybody waits for it.
    OPEN = auto()  # Nobody can tell now, so the first who does will decide.
    AMBIGUOUS = auto()  # The question may belong to any of several calls, whose roots differ.


def whose_roots(hosts: Sequence[Seeker]) -> int | Undecided:
    """Which of its hosts answers a process that asks for roots for the first time.

    Callers have left state in the process, and one of their calls may be what asks. So they come
    before a client that has only joined.
    """
    calling = [host for host in hosts if host.has_called and host.is_calling]
    callers = calling or [host for host in hosts if host.has_called]

    def can_tell(host: Seeker) -> bool:
        if host.roots is not None:
            return False
        return calling == [host] if host.is_modern else host.is_initialized

    if any(map(can_tell, callers)):
        return Undecided.AWAITED
    told = {host.roots for host in calling}
    if len(told) > 1 or None in told:
        return Undecided.AMBIGUOUS
    for host in callers:
        if host.roots is not None:
            return hosts.index(host)
    # The process was told that its client has roots, so it waits for one that does.
    for host in hosts:
        if host.roots not in (None, NO_ROOTS):
            return hosts.index(host)
    return Undecided.AWAITED if any(map(can_tell, hosts)) else Undecided.OPEN
