"""A server's recent traffic, in bounded memory.

Entries are kept and dropped in blocks, so that a message pays for little more than being appended.
"""

from collections import deque
from datetime import UTC, datetime
from itertools import chain, takewhile

TO_SERVER = b"client_to_server"
TO_CLIENT = b"server_to_client"

# An entry has the sequence number, the time, the client, the direction and the message.
Entry = tuple[int, float, str, bytes, bytes]

_ENTRY_OVERHEAD = 200  # Python spends this on an entry besides the message's bytes.
_MAX_BLOCK = 16 << 10
_MIN_BLOCKS = 64  # A small capture has small blocks, so that dropping one loses little.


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
        self.time = 0.0  # The pump sets this to the wall clock before each event.
        self.unrecorded: list[Entry] | None = None  # The entries wait for a recording.
        self._blocks: deque[tuple[list[Entry], int]] = deque()  # Each block has its bytes.
        self._used = 0
        self._open_block: list[Entry] = []
        self._block_size = self._room = 0
        # Every client of a group gets the same lists, so the latest large message of each length
        # is known, with its number.
        self._large: dict[int, tuple[int, bytes]] = {}

    def add(self, client: str, direction: bytes, message: bytes) -> None:
        self.seq += 1
        entry = (self.seq, self.time, client, direction, message)
        if self.unrecorded is not None:
            self.unrecorded.append(entry)
        self._open_block.append(entry)
        self._room -= len(message) + _ENTRY_OVERHEAD
        if self._room < 0:
            self._close_block()

    def _close_block(self) -> None:
        """A large message always closes its block, so only the last entry can be large."""
        block, size = self._open_block, self._block_size - self._room
        self._open_block = []
        self._block_size = self._room = min(self.size // _MIN_BLOCKS, _MAX_BLOCK)
        seq, time, client, direction, last = block.pop()
        if len(last) + _ENTRY_OVERHEAD > self.size:
            size -= len(last) + _ENTRY_OVERHEAD  # One gap is better than an empty history.
        else:
            block.append((seq, time, client, direction, self._one_copy_of(last, seq)))
        if block:
            self._blocks.append((block, size))
            self._used += size
        while self._used + self._block_size > self.size and len(self._blocks) > 1:
            dropped, size = self._blocks.popleft()
            self._used -= size
            seq, _, _, _, last = dropped[-1]
            if self._large.get(len(last)) == (seq, last):
                del self._large[len(last)]

    def _one_copy_of(self, message: bytes, seq: int) -> bytes:
        if len(message) >= _MAX_BLOCK:
            _, known = self._large.get(len(message), (0, b""))
            message = known if known == message else message
            self._large[len(message)] = (seq, message)
        return message

    def load(self, entries: list[Entry], seq: int) -> None:
        """Takes over all that another capture has kept."""
        unrecorded, self.unrecorded = self.unrecorded, None
        for number, self.time, client, direction, message in entries:
            self.seq = number - 1
            self.add(client, direction, message)
        self.seq, self.unrecorded = seq, unrecorded

    def after(self, seq: int) -> list[Entry]:
        """The kept entries past `seq`, oldest first."""
        blocks = chain([self._open_block], (block for block, _ in reversed(self._blocks)))
        latest_first = chain.from_iterable(map(reversed, blocks))
        return list(takewhile(lambda entry: entry[0] > seq, latest_first))[::-1]
