"""Whose roots a process gets if it was called before it asked for any.

Its callers have left state in it, and one of their calls may be what asks. So they come before any
client that has only joined.
"""

from mcpd.core.state import NO_ROOTS, ClientState
from mcpd.daemon.servers.instance import Instance


def roots_of(client: ClientState) -> bytes | None:
    """None if the client has roots and has not yet said which."""
    if client.declares("roots"):
        return client.roots
    return NO_ROOTS


class Callers:
    """The clients with a call in flight or, if there is none, all that have called."""

    def __init__(self, instance: Instance) -> None:
        have_called = [client for client in instance.pump.clients if client.has_called]
        self._running = [client for client in have_called if client.has_call_at_server]
        self._clients = self._running or have_called

    def awaited(self) -> ClientState | None:
        """A caller whose roots must be known before the choice is made."""
        for client in self._clients:
            # A modern client answers only through a call, and its next one may never come.
            can_answer = client.legacy or len(self._running) == 1
            if can_answer and client.roots is None and client.declares("roots"):
                return client
        return None

    def are_ambiguous(self) -> bool:
        """Whether the question may belong to any of several calls that would answer it apart."""
        roots = set(map(roots_of, self._running))
        return len(roots) > 1 or None in roots

    def roots(self) -> bytes | None:
        """Those of the first caller that has told its own, or None if the choice stays open."""
        for client in self._clients:
            if (roots := roots_of(client)) is not None:
                return roots
        return None
