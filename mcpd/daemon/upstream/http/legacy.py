"""Streamable HTTP from revision 2025-03-26 to 2025-11-25: a session, and streams that resume."""

import asyncio
import time
from contextlib import suppress

from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, SessionLost
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.responses import Deliver, Responses, deliver_shared
from mcpd.web.client import Dropped, Response, Unreachable
from mcpd.web.sse import EventReader
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.framing import Oversize

MAX_RESUMPTIONS = 3  # This many in a row may bring nothing.
_DEFAULT_RETRY = 1.0
_MIN_RETRY = 0.05
_MAX_LISTEN_DELAY = 30.0
_SESSION_CHECK = jsonrpc.request(b'"mcpd-session-check"', "ping", b"")
_FORGOTTEN = "has forgotten the session"


class LegacyCarrier:
    def __init__(self, channel: Channel, responses: Responses, deliver: Deliver) -> None:
        self._channel = channel
        self._responses = responses
        self._deliver = deliver
        self._headers: dict[str, str] = {}

    async def carry(self, message: Outgoing) -> None:
        try:
            response = await self._channel.post(message.body, self._headers)
        except HttpError as error:
            if error.status == 404 and "Mcp-Session-Id" in self._headers:
                raise SessionLost(_FORGOTTEN) from None
            await self._check_session(error)
            raise
        if not message.request_id:
            response.release()
        elif message.method == "initialize":
            if session_id := response.headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session_id
            await self._follow(response, message.request_id, self._deliver_handshake)
        else:
            await self._follow(response, message.request_id, self._deliver)

    def _deliver_handshake(self, line: bytes | Oversize, request_id: bytes) -> None:
        if isinstance(line, bytes):
            result = jsonrpc.members(jsonrpc.read_envelope(line).result)
            if version := jsonrpc.string(result.get("protocolVersion")):
                self._headers["MCP-Protocol-Version"] = version
        self._deliver(line, request_id)

    async def _check_session(self, error: HttpError) -> None:
        """Many servers answer an unknown session with 400, as they do a bad request.

        A ping is never a bad request, so it tells the two apart.
        """
        if error.status not in (400, 404) or "Mcp-Session-Id" not in self._headers:
            return
        try:
            (await self._channel.post(_SESSION_CHECK, self._headers)).release()
        except HttpError as refusal:
            if refusal.status in (400, 404):
                raise SessionLost(_FORGOTTEN) from None
        except Unreachable:
            raise
        except McpdError:
            pass  # That says nothing of the session, so the first error stands.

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
        return await self._channel.get_stream(headers)

    async def listen(self, is_tried: asyncio.Event) -> None:
        """Holds the stream for what the server sends unasked, such as list changes."""
        reader = self._responses.new_reader()
        has_worked = False
        delay = 0.0
        while True:
            opened_at = time.monotonic()
            try:
                async with await self._open_stream(reader) as response:
                    has_worked = True
                    is_tried.set()
                    async for event in self._responses.events(response, reader, is_shared=True):
                        deliver_shared(event, self._deliver)
            except (Unreachable, SessionLost):
                raise
            except HttpError as error:
                if not has_worked and error.status < 500 and error.status not in (408, 409, 429):
                    return  # The server offers no such stream, which it may.
                await self._check_session(error)
                if error.status == 400:
                    reader = self._responses.new_reader()  # It may not know the last id.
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
        if "Mcp-Session-Id" in self._headers:
            await self._channel.delete(self._headers)


def _retry_delay(reader: EventReader) -> float:
    if reader.retry is None:
        return _DEFAULT_RETRY
    return max(reader.retry, _MIN_RETRY)
