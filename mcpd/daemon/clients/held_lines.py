"""A client's new requests, which wait for an upgrade as the lines that they came in.

What the calls in flight may need in order to end must not wait: an answer, a cancellation, and the
retry by which a modern client answers.
"""

from contextlib import suppress

from mcpd.core.router.events import Lines
from mcpd.wire import jsonrpc


class HeldLines:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self._ids: set[bytes] = set()

    def sift(self, lines: Lines) -> Lines:
        """Keeps the lines that must wait, and returns the others."""
        passing: Lines = []
        for line in lines:
            if isinstance(line, bytes) and self._must_wait(line):
                self.lines.append(line)
                self.size += len(line)
            else:
                passing.append(line)
        return passing

    def _must_wait(self, line: bytes) -> bool:
        with suppress(RecursionError):
            message = jsonrpc.read_envelope(line)
            fields = jsonrpc.members(message.params)
            if message.method == "notifications/cancelled":
                return bytes(fields.get("requestId", b"")) in self._ids
            if message.result or message.error or "inputResponses" in fields:
                return False
            if message.method and not message.id:
                return bool(self.lines)  # A notification keeps its place among the requests.
            self._ids.add(bytes(message.id))
        return True
