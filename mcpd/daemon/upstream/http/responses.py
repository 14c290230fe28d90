"""Reads the messages in a server's responses, within `max_reply` and the daemon's memory budget."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from mcpd.config.remote import set_command
from mcpd.config.secrets import Secrets
from mcpd.daemon.budget import BUDGET, Account, Holder
from mcpd.daemon.upstream.http import failures, messages
from mcpd.web import client
from mcpd.web.client import Response
from mcpd.web.sse import EVENT_STREAM, EventReader, SseEvent
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Oversize

_STREAM_END_TIMEOUT = 1.0

# Takes a message from the server, with the id of the request that it belongs to, if any.
Deliver = Callable[[bytes | Oversize, bytes], None]


class Responses:
    def __init__(self, holder: Holder, secrets: Secrets, max_reply: int) -> None:
        self._holder = holder
        self._secrets = secrets
        self._max_reply = max_reply

    def new_reader(self, last_id: str = "") -> EventReader:
        return EventReader(self._max_reply, last_id)

    async def read_reply(
        self, response: Response, request_id: bytes, reader: EventReader, deliver: Deliver
    ) -> bool:
        """Passes on the messages in a request's response. Returns whether its reply came."""
        async with response:
            if response.content_type == EVENT_STREAM:
                return await self._read_stream(response, request_id, reader, deliver)
            if response.content_type != "application/json" or response.status == 202:
                raise await failures.http_error(response, self._secrets)
            body = await self._read_body(response)
        if not _deliver_all(body, request_id, deliver):
            raise McpdError("answered with JSON that is no reply to the request", "http_error")
        return True

    async def _read_body(self, response: Response) -> bytes:
        pieces, size = [], 0
        with self._counting(response) as count:
            async for chunk in client.chunks(response):
                pieces.append(chunk)
                size += len(chunk)
                if size > self._max_reply:
                    raise self._too_large()
                count(size)
        return b"".join(pieces)

    async def _read_stream(
        self, response: Response, request_id: bytes, reader: EventReader, deliver: Deliver
    ) -> bool:
        async with aclosing(self.events(response, reader, is_shared=False)) as events:
            async for event in events:
                if isinstance(event.data, Oversize):
                    raise self._too_large()
                if event.type == b"message" and _deliver_all(event.data, request_id, deliver):
                    break
            else:
                return False
        # A connection can be used again only if its response was read to the end.
        with suppress(TimeoutError, McpdError):
            async with asyncio.timeout(_STREAM_END_TIMEOUT):
                async for _ in client.chunks(response):
                    pass
        return True

    async def events(
        self, response: Response, reader: EventReader, *, is_shared: bool
    ) -> AsyncGenerator[SseEvent]:
        """A stream that calls share is read past a large event. One call's own ends there."""
        with self._counting(response) as count:
            try:
                async for chunk in client.chunks(response):
                    for event in reader.feed(chunk):
                        yield event
                    if reader.is_past_limit and not is_shared:
                        raise self._too_large()
                    count(reader.held)
            except client.Dropped:
                if last := reader.finish():
                    yield last
                raise
            else:
                if last := reader.finish():
                    yield last
            finally:
                reader.restart()

    def _too_large(self) -> McpdError:
        cure = set_command(self._holder.name, "max_reply=SIZE")
        message = f"sent a message past its max_reply of {self._max_reply:,} bytes"
        return McpdError(f"{message}; to allow more, run: {cure}", "too_large")

    @contextmanager
    def _counting(self, response: Response) -> Iterator[Callable[[int], None]]:
        def drop() -> None:
            message = "sent a message for which the daemon had no memory left"
            response.content.set_exception(McpdError(message, "too_large"))

        def count(size: int) -> None:
            BUDGET.admit(size)
            account.set(size)

        account = Account(self._holder, "an unfinished message from {}", drop)
        try:
            yield count
        finally:
            account.set(0)


def _deliver_all(data: bytes, request_id: bytes, deliver: Deliver) -> bool:
    is_answered = False
    for line in messages.lines_of(data):
        if reply := messages.reply_to(request_id, line):
            is_answered = True
        deliver(reply or line, request_id)
    return is_answered


def deliver_shared(event: SseEvent, deliver: Deliver) -> None:
    """Passes on an event of a stream that belongs to no request."""
    if event.type != b"message":
        return
    if isinstance(event.data, Oversize):
        deliver(event.data, b"")
        return
    for line in messages.lines_of(event.data):
        deliver(line, b"")
