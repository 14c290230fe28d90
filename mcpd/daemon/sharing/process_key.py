"""All that a process gets from its clients. Clients with equal keys share one process."""

from msgspec import Struct
from msgspec.structs import replace

from mcpd.core.state import NO_ROOTS, Introduction
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import members

# Besides a JSON list of URIs and `NO_ROOTS`, a key's roots are one of these three.
UNASKED = b"unasked"  # The server has not asked, so its clients' roots are no part of the key.
PENDING = b"pending"  # The server has asked, and no client has told its roots yet.
REFUSED = b"refused"  # The server could not wait for the answer, and runs without one.


class ProcessKey(Struct, frozen=True, kw_only=True):
    command: str  # A digest of the definition's settings, but for `cwd` and `env`.
    cwd: str = ""
    env: tuple[tuple[str, str], ...] = ()  # Sorted by name.
    # The era and the capabilities, or None for the handshake that the settings give.
    handshake: Introduction | None = None
    roots: bytes = UNASKED
    session: str | None = None
    connection: int = 0  # Under `share = "none"`, the one connection that it is for.

    @property
    def has_roots(self) -> bool:
        """Whether the process knows of some client's folders."""
        return self.roots not in (UNASKED, PENDING, REFUSED, NO_ROOTS)

    def with_roots(self, roots: bytes) -> "ProcessKey":
        return replace(self, roots=roots)

    def at_connection(self) -> "ProcessKey":
        """The parts that are known before a client has said anything."""
        return replace(self, handshake=None, roots=UNASKED)


def handshake_part(introduction: Introduction | None) -> Introduction | None:
    """A client's name and version are left out, so that an updated host finds its twins."""
    return introduction and Introduction(introduction.modern, introduction.capabilities)


def roots_part(answer: bytes) -> bytes:
    """The URIs in a client's answer to `roots/list`. What it calls them makes no difference."""
    if answer == NO_ROOTS:
        return NO_ROOTS
    roots = jsonrpc.elements(members(answer).get("roots"))
    return jsonrpc.build_array([members(root).get("uri", b"null") for root in roots])


def differences(first: ProcessKey, second: ProcessKey) -> set[str]:
    """The names of the parts that differ. A value may be a secret, so none is given."""
    parts = ("command", "cwd", "handshake")
    names = {part for part in parts if getattr(first, part) != getattr(second, part)}
    names.update(f"env.{name}" for name, _ in set(first.env) ^ set(second.env))
    # Having no roots and not having been given any count only if nothing else does.
    if first.roots != second.roots and (first.has_roots or second.has_roots or not names):
        names.add("roots")
    return names
