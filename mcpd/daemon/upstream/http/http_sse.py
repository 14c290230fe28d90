"""HTTP+SSE of revision 2024-11-05: one stream brings everything, and names where to post."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from mcpd.daemon.upstream.http import messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, RunLost, SessionForgotten
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.responses import Deliver, Responses, deliver_shared
from mcpd.web import client, urls
from mcpd.web.sse import SseEvent
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Oversize

ENDPOINT_TIMEOUT = 10.0
_MAX_ACCEPTANCE = 4096
_STREAM_ENDED = "ended its event stream, and with it the session"


class SseCarrier:
    _events: AsyncIterator[SseEvent]

    def __init__(self, channel: Channel, responses: Responses, deliver: Deliver) -> None:
        self.channel = channel
        self._responses = responses
        self._deliver = deliver
        self._stream: client.Response | None = None
        self._post_url = ""

    async def connect(self) -> bool:
        """Returns whether the server speaks this transport."""
        try:
            async with asyncio.timeout(ENDPOINT_TIMEOUT):
                self._stream = await self.channel.get_stream({})
                self._events = self._read(self._stream)
                first = await anext(self._events, None)
        except (HttpError, TimeoutError):
            return False
        if not first or first.type != b"endpoint" or not isinstance(first.data, bytes):
            return False
        url = self.channel.url
        self._post_url = client.join(url, first.data.decode("utf-8", "replace").strip())
        if urls.origin(self._post_url) != urls.origin(url):
            other = urls.origin(self._post_url)
            message = f"wants its messages at another origin, {other}, where mcpd sends none"
            raise McpdError(message, "server_unavailable")
        return True

    async def _read(self, response: client.Response) -> AsyncIterator[SseEvent]:
        reader = self._responses.new_reader()
        async with response:
            with suppress(client.Dropped):
                async for event in self._responses.events(response, reader, is_shared=True):
                    yield event

    async def initialize(self, message: Outgoing, deliver: Deliver) -> None:
        """Reads the stream as far as the reply. `listen` reads the rest."""
        is_answered = False

        def watch(line: bytes | Oversize, request_id: bytes) -> None:
            nonlocal is_answered
            if isinstance(line, bytes) and messages.reply_to(message.request_id, line):
                is_answered = True
            deliver(line, request_id)

        if not self._post_url and not await self.connect():
            raise RunLost("has lost the session, and opens no new event stream")
        try:
            await self.carry(message)
        except SessionForgotten:
            raise McpdError(
                f"names {urls.shown(self._post_url)} as the address for its messages, and answers "
                "HTTP 404 there; a server behind a proxy may need to be told its public path",
                "server_unavailable",
            ) from None
        async for event in self._events:
            deliver_shared(event, watch)
            if is_answered:
                return
        raise RunLost(_STREAM_ENDED)

    async def listen(self, is_tried: asyncio.Event) -> None:
        is_tried.set()
        async for event in self._events:
            deliver_shared(event, self._deliver)
        raise RunLost(_STREAM_ENDED)

    async def carry(self, message: Outgoing) -> None:
        try:
            response = await self.channel.post(message.body, {}, self._post_url)
        except HttpError as error:
            if error.status == 404:  # A POST only hands a message in, so this one has not run.
                raise SessionForgotten(self.channel.session, has_not_run=True) from None
            raise
        async with response:
            # A connection can be used again only if its response, "Accepted", was read.
            await client.read(response, _MAX_ACCEPTANCE)

    async def ping(self) -> None:
        await self.carry(messages.OWN_PING)

    async def end_session(self) -> None:
        if self._stream:
            self._stream.close()
