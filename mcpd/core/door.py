"""For a `mcpd connect` of 0.1.0 that still runs after an upgrade in place. Nothing else uses it.

Such a process imports this path late, at its host's first oversize line. It holds its own release's
modules, so this one may import only from `mcpd.wire`, which that release did not have.
"""

from typing import NamedTuple

from mcpd.wire.framer import Oversize
from mcpd.wire.recovery import refuse_oversize_request


class OversizeReply(NamedTuple):
    line: bytes

    def reply(self) -> bytes:
        return self.line


def refuse_oversize(line: Oversize, key: str, limit: int) -> OversizeReply:
    return OversizeReply(refuse_oversize_request(line, key, limit))
