"""The messages on their way to one HTTP response, and the writing of that response.

A reply that comes alone is sent as JSON, and anything else as server-sent events. So nothing is
written until the first message is known, which also settles the status.

All responses share one memory budget. Past it, the one that has gone longest without being read is
cut off, and then the next. The daemon is never made to wait, since that would hold up a session's
other responses too.
"""

import asyncio
import time

from aiohttp import web

from mcpd.serve.posts import JSON
from mcpd.web.sse import EVENT_STREAM

MAX_HELD = 256 << 20  # bytes that all responses together have yet to write
MAX_UNREAD = 16 << 20  # bytes that may wait behind one response's next message
WRITE_TIMEOUT = 60.0  # for a reader to take one more piece
KEEP_ALIVE_INTERVAL = 15.0

_PIECE_SIZE = 1 << 16
_EVENT_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class _HeldBytes:
    """Counts the streams that hold more than a piece. Less fits into the socket's own buffer."""

    def __init__(self) -> None:
        self._total = 0
        self._sizes: dict[Stream, int] = {}  # The first has gone longest without being read.

    def set(self, stream: "Stream", size: int) -> None:
        self._total += size - self._sizes.get(stream, 0)
        self._sizes[stream] = size
        # One message may be as large as `max_reply`, so the last stream is left alone.
        while self._total > MAX_HELD and len(self._sizes) > 1:
            next(iter(self._sizes)).cut()

    def note_reading(self, stream: "Stream") -> None:
        if stream in self._sizes:
            self._sizes[stream] = self._sizes.pop(stream)

    def release(self, stream: "Stream") -> None:
        self._total -= self._sizes.pop(stream, 0)


_held = _HeldBytes()


class Stream:
    def __init__(self, request: web.BaseRequest) -> None:
        self.is_open = True  # More messages may be added.
        self.was_cut = False
        self.headers: dict[str, str] = {}
        self.ids: set[bytes] = set()  # of the JSON-RPC requests whose replies are to come here
        self._request = request
        self._messages: list[bytes] = []
        self._size = 0  # of the messages that wait, and of those that are being written
        self._unread = 0
        self._status = 200
        self._has_reply = False
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0

    def add(self, message: bytes) -> None:
        """Takes one line of JSON, without its line feed."""
        if not self.is_open:
            return
        if self._unread > MAX_UNREAD:
            self.cut()
            return
        if self._messages:  # One message may be as large as `max_reply`, however fast the reader.
            self._unread += len(message)
        self._messages.append(message)
        self._size += len(message)
        if self._size > _PIECE_SIZE:
            _held.set(self, self._size)
        self._wake()

    def reply(self, message: bytes, status: int = 200) -> None:
        self.add(message)
        self._status, self._has_reply = status, True
        self.end()

    def end(self) -> None:
        """The response ends after the messages that it has."""
        self.is_open = False
        self._wake()

    def cut(self) -> None:
        """Drops a client that does not read. Losing its connection cancels `respond`."""
        self.was_cut = True
        self._discard()
        if self._request.transport:
            self._request.transport.abort()

    def keep_alive(self) -> None:
        """To be called now and then, which costs less than a timer for each request."""
        if time.monotonic() - self._waiting_since >= KEEP_ALIVE_INTERVAL:
            self._wake()

    async def respond(self, headers: dict[str, str]) -> web.StreamResponse:
        """Writes the response to its end."""
        self.headers |= headers
        try:
            if self.ids:
                await self._wait()
            if not self._has_reply or len(self._messages) != 1:
                return await self._write_events()
            if self._size > _PIECE_SIZE:
                return await self._write_large()
            body, headers = self._messages[0], self.headers
            return web.Response(status=self._status, body=body, headers=headers, content_type=JSON)
        except TimeoutError:
            self.cut()
            raise ConnectionError from None
        finally:
            self._discard()

    async def take_reply(self) -> bytes:
        """In place of `respond`, for a request that `serve` makes itself."""
        try:
            while self.is_open:
                self._messages.clear()
                await self._wait()
            return self._messages[-1] if self._messages else b""
        finally:
            self._discard()

    def _discard(self) -> None:
        self._messages = []
        if self._size > _PIECE_SIZE:
            _held.release(self)
        if self.is_open:
            self.end()

    async def _wait(self) -> None:
        """Returns when there is something to write, which may be a keep-alive."""
        if self.is_open and not self._messages:
            self._waiter = asyncio.Future()
            self._waiting_since = time.monotonic()
            await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _write_large(self) -> web.StreamResponse:
        response = web.StreamResponse(status=self._status, headers=self.headers)
        response.content_type, response.content_length = JSON, self._size
        await response.prepare(self._request)
        await self._write(response, self._take(b"%b"))
        return await _finish(response)

    async def _write_events(self) -> web.StreamResponse:
        response = web.StreamResponse(headers=_EVENT_HEADERS | self.headers)
        response.content_type = EVENT_STREAM
        await response.prepare(self._request)
        while self.is_open or self._messages:
            size = self._size
            # A comment keeps the client, and any proxy, from giving up on a quiet stream.
            await self._write(response, self._take(b"event: message\ndata: %b\n\n") or b":\n\n")
            self._size -= size
            _held.release(self)
            if self._size > _PIECE_SIZE:
                _held.set(self, self._size)
            await self._wait()
        return await _finish(response)

    def _take(self, form: bytes) -> bytes:
        messages, self._messages, self._unread = self._messages, [], 0
        return b"".join([form % message for message in messages])

    async def _write(self, response: web.StreamResponse, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PIECE_SIZE):
                async with asyncio.timeout(WRITE_TIMEOUT):
                    await response.write(data[start : start + _PIECE_SIZE])
                _held.note_reading(self)
        finally:
            del data  # An exception's traceback may keep this frame for long.


async def _finish(response: web.StreamResponse) -> web.StreamResponse:
    async with asyncio.timeout(WRITE_TIMEOUT):
        await response.write_eof()
    return response
