"""What a server's behaviour has shown about the clients that cannot share its process."""

from msgspec import Struct

from mcpd.core.session.bridge import can_answer
from mcpd.core.state import Introduction, Need
from mcpd.wire.jsonrpc import members


class Lessons(Struct):
    has_run: bool = False
    asks_for_roots: bool = False
    needs: list[Need] = []

    def concern(self, client: Introduction) -> bool:
        """Whether a call has failed for a client like this one, under the shared handshake."""
        return any(_lacks(client, need) for need in self.needs)


def extensions_in(capabilities: bytes) -> set[str]:
    return set(members(members(capabilities).get("extensions")))


def _lacks(client: Introduction, need: Need) -> bool:
    if need.kind == "modern":
        return client.modern
    if need.kind == "extensions":
        return client.modern and bool(extensions_in(client.capabilities))
    return not can_answer(client.capabilities, need.kind, need.question)
