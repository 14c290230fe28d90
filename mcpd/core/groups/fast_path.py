"""The short way of nearly every call: to a tool that this client has called before.

It takes one decoding and one encoding. Whatever it does not recognize goes the long way, and the
member's router checks the rest of the request as it would for a client of its own.
"""

from typing import Literal

import msgspec

from mcpd.core.groups.member import Member
from mcpd.wire.jsontext import ID_STARTS, encode

_ID_STARTS = frozenset(ID_STARTS.encode())


class _ToolCall(msgspec.Struct, kw_only=True, gc=False):
    jsonrpc: Literal["2.0"] = "2.0"
    id: msgspec.Raw
    method: Literal["tools/call"]
    params: dict[str, msgspec.Raw]


_decode = msgspec.json.Decoder(_ToolCall).decode
_encode = msgspec.json.Encoder().encode


class Shortcuts:
    def __init__(self) -> None:
        # By the group's name for a tool: its member and its own name. Both names are JSON.
        self._targets: dict[bytes, tuple[Member, msgspec.Raw]] = {}

    def add(self, name: str, member: Member, own_name: str) -> None:
        self._targets[encode(name)] = (member, msgspec.Raw(encode(own_name)))

    def clear(self) -> None:
        self._targets.clear()

    def rename(self, line: bytes) -> tuple[Member, bytes, bytes] | None:
        """The member, the id, and the line for that member; or None for the long way."""
        try:
            call = _decode(line)
            member, own_name = self._targets[bytes(call.params.pop("name"))]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, KeyError):
            return None
        id = bytes(call.id)
        if id[0] not in _ID_STARTS or not id.isascii():
            return None
        call.params["name"] = own_name  # It comes last, as in `calls.renamed`.
        return member, id, _encode(call)
