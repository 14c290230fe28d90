"""Reads a stream of server-sent events, in bounded memory."""

from codecs import BOM_UTF8

import msgspec

from mcpd.wire.framer import Framer, Oversize

EVENT_STREAM = "text/event-stream"

_MAX_FIELD = 4096


class SseEvent(msgspec.Struct):
    type: bytes
    data: bytes | Oversize  # The data's lines are joined by spaces, which JSON allows as well.


class EventReader:
    """One reader serves a stream and its resumptions, so that it remembers the last id."""

    def __init__(self, limit: int, last_id: str = "") -> None:
        self.last_id = last_id
        self.retry: float | None = None  # The seconds that the server wants between connections.
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Forgets an unfinished event, for a new connection."""
        self._lines = Framer(self._limit + len(b"data: "))
        self._data = Framer(self._limit)
        self._oversize: Oversize | None = None
        self._type = b""
        self._id = self.last_id
        self._ended_in_cr = False

    @property
    def held(self) -> int:
        """The bytes that the unfinished event takes."""
        return self._lines.held + self._data.held

    @property
    def is_past_limit(self) -> bool:
        """Whether the unfinished event is too large already."""
        if self._oversize:
            return True
        return self._lines.pending > self._lines.limit or self._data.pending > self._limit

    def feed(self, chunk: bytes) -> list[SseEvent]:
        if self._ended_in_cr:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_cr = chunk.endswith(b"\r")
        events = []
        for line in self._lines.feed(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Oversize):
                self._on_oversize(line)
            elif line:
                self._on_field(line)
            elif event := self._finish_event():
                events.append(event)
        return events

    def finish(self) -> SseEvent | None:
        """The event that a stream ended in, if only its blank line is missing."""
        last_id = self.last_id
        for event in self.feed(b"\n\n"):
            if isinstance(event.data, bytes) and _is_whole_message(event.data):
                return event
        self.last_id = last_id  # A resumption must bring the event again.
        return None

    def _on_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if self._data.pending:
                self._data.feed(b" ")
            self._data.feed(value)
        elif name == b"event":
            self._type = value
        elif name == b"id" and len(value) <= _MAX_FIELD and b"\0" not in value:
            self._id = value.decode("utf-8", "replace")
        elif name == b"retry" and len(value) < 10 and value.isdigit():
            self.retry = int(value) / 1000

    def _on_oversize(self, line: Oversize) -> None:
        if line.head.startswith(b"data:"):
            head = line.head.removeprefix(b"data:").removeprefix(b" ")
            size = line.size - (len(line.head) - len(head))
            self._oversize = Oversize(head, line.tail, size)

    def _finish_event(self) -> SseEvent | None:
        kind, self._type = self._type or b"message", b""
        oversize, self._oversize = self._oversize, None
        self.last_id = self._id
        data = self._data.finish()
        if oversize:
            return SseEvent(kind, oversize)
        return SseEvent(kind, data[0]) if data else None


def _is_whole_message(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True
