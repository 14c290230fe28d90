"""`pin = true`: only the tools whose definitions the user has accepted are listed or called.

Every route to a server ends at its router, and there are three checks there:

- The catalog keeps a screened list, from which searches, shells and a sleeping server are served.
- A list that the server sends to a client is screened on its way.
- A call waits for a list that was asked for after the call came, and needs its tool in that. A
  server may change without announcing it, as a remote one does with each deployment.
"""

from contextlib import suppress
from typing import NamedTuple

from mcpd.schemas import changes
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, build, member, members, string


class ScreenedTools(NamedTuple):
    result: bytes = b"{}"  # that of `tools/list`, with only the shown tools
    shown: frozenset[str] = frozenset()
    withheld: frozenset[str] = frozenset()


def screen(result: Json, accepted: frozenset[str] | None) -> ScreenedTools:
    """`accepted` has the digests of the accepted definitions. A server's first list has none."""
    fields = members(result)
    named = [(string(member(tool, "name")), tool) for tool in jsonrpc.elements(fields.get("tools"))]
    withheld = {name for name, tool in named if not _is_accepted(tool, accepted)}
    shown = [(name, tool) for name, tool in named if name not in withheld]
    return ScreenedTools(
        build(fields | {"tools": jsonrpc.build_array([tool for _, tool in shown])}),
        frozenset(name for name, _ in shown if name is not None),
        frozenset(name for name in withheld if name is not None),
    )


def _is_accepted(tool: Json, accepted: frozenset[str] | None) -> bool:
    with suppress(RecursionError):
        return accepted is None or changes.digest(jsonrpc.decode(tool)) in accepted
    return False


def refusal(server: str, tool: str) -> str:
    return f"{server}'s tool '{tool}' is new or has changed, and is pinned; see: mcpd diff {server}"
