"""An asyncio connection to one server, for `serve` and `AsyncClient`.

A link connects when it first has something to send, and again whenever it has been lost, by the
rules of `reconnect`. The blocking `Connection` does the connecting, in a thread, and then hands its
socket to the loop. So starting the daemon, and telling an old or a frozen one, are written once.
"""

import asyncio
import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar, cast

from mcpd.client import reconnect
from mcpd.client.connection import Connection
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer

T = TypeVar("T")

NO_LIMIT = 1 << 62  # for a line from the daemon, which has applied `max_reply`

_WRITE_SIZE = 8 << 10  # With this much the daemon can begin, while the turn makes more requests.

_starting_daemon = threading.Lock()


def start_in_turn(start_daemon: Callable[[], Connection]) -> Connection:
    """One thread starts the daemon while the others wait for it."""
    with _starting_daemon:
        return Connection.existing() or start_daemon()


async def in_thread(function: Callable[[], T]) -> T:
    """Unlike with `asyncio.to_thread`, a slow call holds up neither a pool nor the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


class Link(asyncio.Protocol):
    def __init__(
        self,
        name: str,
        options: Callable[[], dict[str, object]],
        on_line: Callable[[bytes], None],
        on_lost: Callable[[McpdError], None],
        start_daemon: Callable[[], Connection] = Connection.open,
    ) -> None:
        """`options` gives the params of `servers/connect`.

        After `on_lost`, nothing that was sent until then will be answered.
        """
        self.server: dict[str, Any] = {}  # the last result of `servers/connect`
        self._name = name
        self._options = options
        self._on_line = on_line
        self._on_lost = on_lost
        self._start_daemon = start_daemon
        self._transport: asyncio.Transport | None = None
        self._opening: asyncio.Task[McpdError | None] | None = None
        self._may_start_daemon = False
        self._framer = Framer(NO_LIMIT)
        self._read_ahead = b""
        self._unsent = bytearray()
        self._is_drained = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self._transport is not None

    @property
    def backlog(self) -> int:
        """The bytes that the daemon has yet to read."""
        buffered = self._transport.get_write_buffer_size() if self._transport else 0
        return buffered + len(self._unsent)

    def send(self, line: bytes) -> None:
        """Connects if need be, and starts the daemon. Short lines of one turn share a write."""
        if not self._transport:
            self._may_start_daemon = True
            self.reopen()
        elif not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += line
        if len(self._unsent) > _WRITE_SIZE:
            self._flush()

    def follow_up(self, line: bytes) -> None:
        """Sends an answer or a notification, unless what it refers to has gone with a daemon."""
        if self._transport:
            self.send(line)
        elif self._opening:
            self._unsent += line

    async def drain(self) -> None:
        """Returns when all that was sent has been written, or the link has been lost."""
        self._flush()
        await self._is_drained.wait()

    async def open(self) -> None:
        """Returns once the link is open. Raises McpdError if that cannot be."""
        if self._transport and _has_hung_up(self._transport):
            self.close(reconnect.connection_lost())
        if not self._transport:
            self._may_start_daemon = True
            self.reopen()
            assert self._opening
            # Others may wait for the same task, and `wait` does not cancel it with this caller.
            (opened,), _ = await asyncio.wait([self._opening])
            if not self._transport:
                error = None if opened.cancelled() else opened.result()
                raise error or reconnect.connection_lost()

    def reopen(self) -> None:
        """Connects in the background. With nothing to send, it leaves a stopped daemon alone."""
        if not self._transport and not self._opening:
            self._opening = asyncio.create_task(self._connect())

    def close(self, error: McpdError) -> None:
        """Hangs up, which cancels the open calls, and reports that error."""
        opening, self._opening = self._opening, None
        transport, self._transport = self._transport, None
        if opening:
            opening.cancel()
        if transport:
            transport.abort()
        self._unsent = bytearray()
        self._is_drained.set()
        self._on_lost(error)

    async def _connect(self) -> McpdError | None:
        try:
            connection = None if self._may_start_daemon else await self._reach(None)
            # A request may have come in the meantime.
            if not connection and self._may_start_daemon:
                connection = await self._reach(partial(start_in_turn, self._start_daemon))
            if not connection:
                raise reconnect.connection_lost()
            descriptor, self._read_ahead = connection.detach()
            loop = asyncio.get_running_loop()
            await loop.create_unix_connection(lambda: self, sock=socket.socket(fileno=descriptor))
            return None
        except McpdError as error:
            fault = error
        except (OSError, RuntimeError) as error:  # No descriptor or no thread is left.
            fault = McpdError(f"cannot reach the daemon: {error}", "daemon_exited")
        self._opening, self._may_start_daemon = None, False
        self.close(fault)
        return fault

    async def _reach(self, start_daemon: Callable[[], Connection] | None) -> Connection | None:
        options = self._options()

        def attach(connection: Connection) -> None:
            self.server = connection.attach(self._name, None, **options)

        return await in_thread(lambda: reconnect.reach(attach, start_daemon))

    def _flush(self) -> None:
        if self._transport and self._unsent:
            unsent, self._unsent = self._unsent, bytearray()
            self._transport.write(unsent)

    # What the transport reports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if not self._opening:
            return  # The link was closed a moment ago, and the loop is closing this transport.
        self._opening, self._may_start_daemon = None, False
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)
        self._is_drained.set()
        self._framer = Framer(NO_LIMIT)
        self._flush()
        self.data_received(self._read_ahead)

    def data_received(self, data: bytes) -> None:
        for line in self._framer.feed(data):
            assert isinstance(line, bytes)
            self._on_line(line)

    def pause_writing(self) -> None:
        self._is_drained.clear()

    def resume_writing(self) -> None:
        self._is_drained.set()

    def connection_lost(self, error: Exception | None) -> None:
        if self._transport and self._transport.is_closing():
            self._may_start_daemon = reconnect.daemon_has_crashed()
            self.close(reconnect.connection_lost())


def _has_hung_up(transport: asyncio.Transport) -> bool:
    """A loop that was busy has not seen it yet, and a request sent now would needlessly fail."""
    if transport.is_closing():
        return True
    poller = select.poll()
    poller.register(transport.get_extra_info("socket"), select.POLLHUP)
    return bool(poller.poll(0))
