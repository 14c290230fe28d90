"""A server's recent traffic, in bounded memory."""

from collections import deque
from datetime import UTC, datetime
from itertools import takewhile

TO_SERVER = b"client_to_server"
TO_CLIENT = b"server_to_client"

# An entry has the sequence number, the time, the client, the direction and the message.
Entry = tuple[int, float, str, bytes, bytes]

_ENTRY_OVERHEAD = 200  # Python spends this on an entry besides the message's bytes.
_LARGE = 16 << 10


def timestamp(time: float) -> bytes:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:23].encode() + b"Z"


def render(entry: Entry) -> bytes:
    seq, time, client, direction, message = entry
    form = b'{"seq":%d,"time":"%b","client":"%b","direction":"%b","message":%b}'
    return form % (seq, timestamp(time), client.encode(), direction, message.strip())


class Capture:
    def __init__(self, size: int) -> None:
        self.size = size
        self.seq = 0
        self.time = 0.0  # The router sets this to the wall clock before each event.
        self.unrecorded: list[Entry] | None = None  # These entries wait for a recording.
        self._entries: deque[Entry] = deque()
        self._used = 0
        # The latest large message of each length. Every client of a group gets the same lists.
        self._large: dict[int, bytes] = {}

    def add(self, client: str, direction: bytes, message: bytes) -> None:
        self.seq = seq = self.seq + 1
        cost = len(message) + _ENTRY_OVERHEAD
        if _LARGE < cost <= self.size:
            message = self._one_copy_of(message)
        entry = (seq, self.time, client, direction, message)
        if self.unrecorded is not None:
            self.unrecorded.append(entry)
        if cost > self.size:
            return  # One gap is better than an empty history.
        self._entries.append(entry)
        self._used += cost
        if self._used > self.size:
            self._drop_oldest()

    def _one_copy_of(self, message: bytes) -> bytes:
        if self._large.get(len(message)) != message:
            self._large[len(message)] = message
        return self._large[len(message)]

    def _drop_oldest(self) -> None:
        """A little more is dropped than must be, so that this does not run for every message."""
        entries, used = self._entries, self._used
        limit = self.size - min(self.size // 64, _LARGE)
        while used > limit and len(entries) > 1:
            length = len(entries.popleft()[4])
            used -= length + _ENTRY_OVERHEAD
            if self._large:
                self._large.pop(length, None)
        self._used = used

    def after(self, seq: int) -> list[Entry]:
        """The kept entries past `seq`, oldest first."""
        return list(takewhile(lambda entry: entry[0] > seq, reversed(self._entries)))[::-1]
