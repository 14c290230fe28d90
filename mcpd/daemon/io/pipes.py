"""Non-blocking reading and writing of a descriptor, be it a pipe or a socket.

asyncio's transports cannot be drained at once when a process exits, and cannot tell a peer that
has stopped writing from one that has left. They also copy what they cannot yet write.

Two things must stay true. No peer holds up the loop, so a `Reader` makes one bounded read a turn.
Every byte that is kept for a peer, an unfinished line or an unsent message, counts in the budget.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from time import perf_counter

from mcpd.daemon.budget import BUDGET, Account, Holder
from mcpd.daemon.io.loop import add_reader, remove_reader
from mcpd.wire.framer import Framer, Lines, Unfinished

# One read is one turn on the loop. Reads shrink while their lines take longer than this to handle.
_MAX_TURN = 0.004
_TINY_READ = 256
_SMALL_READ = 16 << 10
_LARGE_READ = 256 << 10  # The rest of a long line is read in pieces of this size.
_MAX_DRAINED = 1 << 20  # No pipe holds more. Beyond it, somebody is still writing.
_MAX_BUFFERS = 256  # One `writev` gets at most this many.


class Reader:
    def __init__(
        self,
        fd: int,
        limit: int,
        holder: Holder,
        on_lines: Callable[[Lines], None],
        on_end: Callable[[], None],
    ) -> None:
        os.set_blocking(fd, False)
        self.framer = Framer(limit)
        self.is_reading = False
        self.on_lines = on_lines
        self._fd = fd
        self._size = self._turn_size = _SMALL_READ
        self._on_end = on_end
        self._is_open = True
        self._account = Account(holder, "an unfinished line of {}", self.framer.give_up)
        self.resume()

    def resume(self) -> None:
        if self._is_open and not self.is_reading:
            self.is_reading = True
            add_reader(self._fd, self._read)

    def pause(self) -> None:
        if self.is_reading:
            self.is_reading = False
            remove_reader(self._fd)

    def close(self) -> None:
        self.pause()
        self._is_open = False
        # A closed peer lasts until the garbage collector comes by, and its line should not.
        self.framer.give_up()
        self._account.set(0)

    def load(self, unfinished: Unfinished) -> None:
        """Goes on with a line whose start another reader has taken."""
        self.framer.load(unfinished)
        self._count_unfinished()

    def drain(self) -> None:
        """Takes in what has been written so far, an unfinished line too."""
        total = 0
        while self._is_open and total <= _MAX_DRAINED and (size := self._read()):
            total += size
        if self._is_open:
            self._hand_on(self._finish())

    def _finish(self) -> Lines:
        self._account.set(0)
        # The limit may have been lowered since the line began.
        return [self.framer.checked(line) for line in self.framer.finish()]

    def _hand_on(self, lines: Lines) -> None:
        if lines:
            self.on_lines(lines)

    def _read(self) -> int:
        try:
            chunk = os.read(self._fd, self._size)
        except BlockingIOError:
            return 0
        except OSError:
            chunk = b""
        except MemoryError:
            # The unfinished line has taken the room that its next piece needs.
            self.framer.give_up()
            self._count_unfinished()
            return 0
        if not chunk:
            last = self._finish()
            self.close()
            self._hand_on(last)
            self._on_end()
            return 0
        lines = self.framer.feed(chunk)
        if self.framer.pending or self._account.size:
            self._count_unfinished()
        if len(lines) == 1 and self._turn_size == _SMALL_READ:
            self._size = _SMALL_READ
            self.on_lines(lines)
        elif lines:
            self._take_timed_turn(lines, len(chunk))
        elif self.framer.pending > _SMALL_READ:
            self._size = _LARGE_READ
            BUDGET.enforce()  # This cannot wait for the turns of a thousand other peers.
        else:
            self._size = max(self._turn_size, self.framer.pending)
        return len(chunk)

    def _count_unfinished(self) -> None:
        BUDGET.admit(self.framer.held)
        self._account.set(self.framer.held)

    def _take_timed_turn(self, lines: Lines, size: int) -> None:
        """What a line costs is not known ahead: it may have to go to a thousand clients."""
        start = perf_counter()
        self.on_lines(lines)
        seconds = perf_counter() - start
        if seconds > _MAX_TURN:
            self._turn_size = max(_TINY_READ, int(size * _MAX_TURN / seconds))
        elif seconds < _MAX_TURN / 2:
            self._turn_size *= 2
        self._size = self._turn_size = min(self._turn_size, _SMALL_READ)


class Writer:
    """Keeps what it cannot yet write by reference, so a message for many peers is held once.

    The callbacks come from the loop, never from within `write`.
    """

    def __init__(
        self,
        fd: int,
        holder: Holder,
        *,
        on_drained: Callable[[], None],
        on_broken: Callable[[], None],
        on_dropped: Callable[[], None],
    ) -> None:
        """`on_dropped` follows when the memory budget has closed this writer."""
        os.set_blocking(fd, False)
        self.unsent = 0  # The count is in bytes.
        self._fd = fd
        self._backlog: deque[bytes] = deque()
        self._offset = 0  # How much of the backlog's first message has been written.
        self._on_drained = on_drained
        self._on_broken = on_broken
        self._on_dropped = on_dropped
        self._is_open = True
        self._account = Account(holder, "{}, which does not read", self._drop)

    def write(self, data: bytes) -> None:
        if self.unsent:
            self._keep(data)
        elif self._is_open:
            try:
                sent = os.write(self._fd, data)
            except OSError:
                sent = 0  # If the peer is gone, `_continue` finds that out.
            if sent < len(data):
                self._offset, self.unsent = sent, -sent
                self._keep(data)
                asyncio.get_running_loop().add_writer(self._fd, self._continue)

    def write_all(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self.write(message)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            while self._backlog:
                BUDGET.release(self._backlog.popleft())
            self.unsent = 0
            self._account.set_shared(0, has_moved=True)
            asyncio.get_running_loop().remove_writer(self._fd)

    def record(self) -> list[bytes]:
        """What is still to be written."""
        backlog = list(self._backlog)
        return [backlog[0][self._offset :], *backlog[1:]] if backlog else []

    def _keep(self, data: bytes) -> None:
        if data:
            self._backlog.append(data)
            self.unsent += len(data)
            self._account.set_shared(self.unsent, has_moved=False)
            BUDGET.hold(data)

    def _drop(self) -> None:
        self.close()
        self._on_dropped()

    def _continue(self) -> None:
        backlog = self._backlog
        first = memoryview(backlog[0])[self._offset :]
        try:
            sent = os.writev(self._fd, [first, *islice(backlog, 1, _MAX_BUFFERS)])
        except BlockingIOError:
            return
        except OSError:
            self.close()
            self._on_broken()
            return
        self.unsent -= sent
        self._offset += sent
        while backlog and self._offset >= len(backlog[0]):
            self._offset -= len(backlog[0])
            BUDGET.release(backlog.popleft())
        self._account.set_shared(self.unsent, has_moved=True)
        if not backlog:
            asyncio.get_running_loop().remove_writer(self._fd)
            self._on_drained()
