"""HTTP+SSE of revision 2024-11-05: one stream brings everything, and names where to post."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, SessionLost
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.responses import Deliver, Responses, deliver_shared
from mcpd.web import client, urls
from mcpd.web.sse import Event
from mcpd.wire.errors import McpdError

ENDPOINT_TIMEOUT = 10.0
_MAX_ACCEPTANCE = 4096


class SseCarrier:
    _events: AsyncIterator[Event]
    _post_url: str

    def __init__(self, channel: Channel, responses: Responses, deliver: Deliver) -> None:
        self._channel = channel
        self._responses = responses
        self._deliver = deliver

    async def connect(self) -> bool:
        """Returns whether the server speaks this transport."""
        try:
            async with asyncio.timeout(ENDPOINT_TIMEOUT):
                self._events = self._read(await self._channel.get_stream({}))
                first = await anext(self._events, None)
        except (HttpError, TimeoutError):
            return False
        if not first or first.type != b"endpoint" or not isinstance(first.data, bytes):
            return False
        url = self._channel.url
        self._post_url = client.join(url, first.data.decode("utf-8", "replace").strip())
        if urls.origin(self._post_url) != urls.origin(url):
            other = urls.origin(self._post_url)
            message = f"wants its messages at another origin, {other}, where mcpd sends none"
            raise McpdError(message, "server_unavailable")
        return True

    async def _read(self, response: client.Response) -> AsyncIterator[Event]:
        reader = self._responses.new_reader()
        async with response:
            with suppress(client.Dropped):
                async for event in self._responses.events(response, reader, is_shared=True):
                    yield event

    async def listen(self) -> None:
        async for event in self._events:
            deliver_shared(event, self._deliver)
        raise SessionLost("ended its event stream, and with it the session")

    async def carry(self, message: Outgoing) -> None:
        try:
            response = await self._channel.post(message.body, {}, self._post_url)
        except HttpError as error:
            if error.status == 404:
                raise SessionLost("has forgotten the session") from None
            raise
        async with response:
            # A connection can be used again only if its response, "Accepted", was read.
            await client.read(response, _MAX_ACCEPTANCE)
