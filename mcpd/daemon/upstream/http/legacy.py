"""Streamable HTTP from revision 2025-03-26 to 2025-11-25: a session, and streams that resume."""

import asyncio
import time
from contextlib import suppress

from mcpd.daemon.upstream.http import messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, SessionForgotten
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.responses import Deliver, Responses, deliver_shared
from mcpd.web.client import Dropped, Response, Unreachable
from mcpd.web.sse import EventReader
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Oversize

MAX_RESUMPTIONS = 3  # This many in a row may bring nothing.
_DEFAULT_RETRY = 1.0
_MIN_RETRY = 0.05
_MAX_LISTEN_DELAY = 30.0
_UNKNOWN_SESSION = (400, 404)


class LegacyCarrier:
    def __init__(self, channel: Channel, responses: Responses, deliver: Deliver) -> None:
        self.channel = channel
        self._session = channel.session
        self._responses = responses
        self._deliver = deliver

    @property
    def _headers(self) -> dict[str, str]:
        named = {"Mcp-Session-Id": self._session.id, "MCP-Protocol-Version": self._session.version}
        return {name: value for name, value in named.items() if value}

    async def initialize(self, message: Outgoing, deliver: Deliver) -> None:
        response = await self.channel.post(message.body, {})
        self._session.id = response.headers.get("Mcp-Session-Id", "")
        await self._follow(response, message.request_id, deliver)

    async def carry(self, message: Outgoing) -> None:
        try:
            response = await self.channel.post(message.body, self._headers)
        except HttpError as error:
            if refusal := await self._refusal_of_session(error):
                # A ping runs nothing, so a request that got the very same refusal has not run.
                raise SessionForgotten(self._session, has_not_run=error.is_like(refusal)) from None
            raise
        if message.request_id:
            await self._follow(response, message.request_id, self._deliver)
        else:
            response.release()

    async def ping(self) -> None:
        def check(line: bytes | Oversize, request_id: bytes) -> None:
            if messages.is_failed_ping(line):
                raise McpdError("answers a ping with an error", "http_error")

        response = await self.channel.post(messages.OWN_PING.body, self._headers)
        reader = self._responses.new_reader()
        await self._responses.read_reply(response, messages.OWN_PING.request_id, reader, check)

    async def _refusal_of_session(self, error: HttpError) -> HttpError | None:
        """A server may answer 400 or 404 to an unknown session, and also to a request that fails.

        A ping tells the two apart. Returns the ping's refusal, if the session is unknown.
        """
        if error.status not in _UNKNOWN_SESSION or not self._session.id:
            return None
        try:
            await self.ping()
        except HttpError as refusal:
            if refusal.status in _UNKNOWN_SESSION:
                return refusal
        except Unreachable:
            raise
        except McpdError:
            pass  # Such an error says nothing of the session, so the first one stands.
        return None

    async def _check_session(self, error: HttpError) -> None:
        if await self._refusal_of_session(error):
            raise SessionForgotten(self._session) from None

    async def _follow(self, response: Response, request_id: bytes, deliver: Deliver) -> None:
        """Reads a request's stream. If it breaks off, asks for the rest; never for a second run."""
        reader = self._responses.new_reader()
        fruitless = 0
        while True:
            last_id, opened_at = reader.last_id, time.monotonic()
            with suppress(Dropped):
                if await self._responses.read_reply(response, request_id, reader, deliver):
                    return
            if reader.last_id != last_id or time.monotonic() - opened_at > _DEFAULT_RETRY:
                fruitless = 0
            fruitless += 1
            if not reader.last_id or fruitless > MAX_RESUMPTIONS:
                raise Dropped("ended the stream before it answered")
            await asyncio.sleep(_retry_delay(reader))
            try:
                response = await self._open_stream(reader)
            except HttpError as error:
                await self._check_session(error)
                message = f"ended the stream before it answered. Asked for the rest, it {error}"
                raise Dropped(message) from None

    async def _open_stream(self, reader: EventReader) -> Response:
        headers = self._headers
        if reader.last_id:
            headers = headers | {"Last-Event-ID": reader.last_id}
        return await self.channel.get_stream(headers)

    async def listen(self, is_tried: asyncio.Event) -> None:
        """Holds the stream for what the server sends unasked, such as list changes."""
        reader = self._responses.new_reader(self._session.last_event_id)
        has_worked = False
        delay = 0.0
        while True:
            opened_at = time.monotonic()
            try:
                async with await self._open_stream(reader) as response:
                    has_worked = True
                    is_tried.set()
                    async for event in self._responses.events(response, reader, is_shared=True):
                        self._session.last_event_id = reader.last_id
                        deliver_shared(event, self._deliver)
            except Unreachable:
                raise
            except HttpError as error:
                if not has_worked and error.status < 500 and error.status not in (408, 409, 429):
                    return  # The server offers no such stream, which it may.
                await self._check_session(error)
                if error.status == 400:
                    reader = self._responses.new_reader()  # The server may not know the last id.
            except McpdError:
                pass  # The stream broke, or a login is needed. The next call will say so.
            finally:
                is_tried.set()
            # A stream that had lasted is reopened at once, which finds a restarted server early.
            if time.monotonic() - opened_at > _DEFAULT_RETRY:
                delay = 0
            await asyncio.sleep(max(delay, reader.retry or 0, _MIN_RETRY))
            delay = min(max(2 * delay, _DEFAULT_RETRY), _MAX_LISTEN_DELAY)

    async def end_session(self) -> None:
        if self._session.id:
            await self.channel.delete(self._headers)


def _retry_delay(reader: EventReader) -> float:
    if reader.retry is None:
        return _DEFAULT_RETRY
    return max(reader.retry, _MIN_RETRY)
