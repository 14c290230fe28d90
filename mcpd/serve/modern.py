"""The requests of one modern caller.

This era has no sessions. But under `share = "none"` or `"auto"` each connection to the daemon may
cost a process, so a caller's requests share one link. Their ids and progress tokens may then clash,
so each request travels under a number of its own, and gets its own values back on the way out.
"""

import asyncio
import itertools
from contextlib import suppress

from aiohttp import web
from msgspec import Struct

from mcpd.client.conversation import CANCELLED
from mcpd.serve import request_state
from mcpd.serve.errors import as_json
from mcpd.serve.headers import ListedTools
from mcpd.serve.posts import Post
from mcpd.serve.session import Session, say_once
from mcpd.serve.streams import Stream
from mcpd.wire import jsonrpc
from mcpd.wire.errors import METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION, McpdError
from mcpd.wire.http_headers import HEADER_MISMATCH
from mcpd.wire.jsonrpc import Envelope, Json, Members, build, members, string, with_meta
from mcpd.wire.jsontext import encode
from mcpd.wire.pager import Pages
from mcpd.wire.protocol import (
    ACKNOWLEDGED,
    LISTEN,
    MODERN_REQUEST_KEYS,
    RESUMABLE,
    SUBSCRIPTION_KEY,
)

LIST_TIMEOUT = 10.0

# The specification fixes the status of these errors. Any other comes with 200.
_STATUS_OF_CODE = {
    METHOD_NOT_FOUND: 404,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
}


class _Call(Struct):
    stream: Stream
    id: bytes  # as the client wrote it
    token: bytes  # for progress, as the client wrote it
    method: str
    listen_line: bytes = b""
    is_acknowledged: bool = False


class ModernSession(Session):
    def __init__(self, name: str, limits: dict[str, int]) -> None:
        super().__init__(name, limits)
        self._calls: dict[bytes, _Call] = {}  # by number
        self._numbers = itertools.count(1)
        self._listed_tools = ListedTools()
        self._listing = asyncio.Lock()
        self._own_pages: dict[bytes, asyncio.Future[bytes]] = {}  # by number

    # From the client

    async def post(self, request: web.BaseRequest, post: Post) -> web.StreamResponse:
        assert post.method is not None
        self.check_room()
        if not post.id:
            # A request is cancelled by closing its stream. Its id may be another request's too.
            if post.method != CANCELLED:
                self.link.send(post.line)
            return web.Response(status=202)
        if "inputResponses" in post.fields:
            self._warn_of_shared_roots(post)
        if post.method == "tools/call":
            if not self._listed_tools.is_complete:
                await self._list_tools(post)
            self._listed_tools.check(request, post)

        number = b"%d" % next(self._numbers)
        call = _Call(Stream(request), post.id, b"", post.method)
        params = post.params
        if not jsonrpc.is_null(post.meta.get("progressToken")):
            call.token = bytes(post.meta["progressToken"])
            params = with_meta(post.fields, post.meta | {"progressToken": number})
        line = jsonrpc.request(number, post.method, params)
        if post.method == LISTEN:
            call.listen_line = line
        self._calls[number] = call
        self.link.send(line)
        try:
            return await call.stream.respond()
        finally:
            is_unanswered = self._calls.pop(number, None) is not None
            if is_unanswered:
                self.link.follow_up(jsonrpc.cancellation(number, "the client has hung up"))

    def _warn_of_shared_roots(self, retry: Post) -> None:
        """The daemon asks a client for its roots once, and one caller may be several windows."""
        answers = members(retry.fields["inputResponses"]).values()
        if any("roots" in members(answer) for answer in answers):
            say_once(
                f"{self.name} has asked a client for its roots, and other windows of that host "
                "may get the same ones; for several projects, use `mcpd connect` or a serve each"
            )

    async def _list_tools(self, call: Post) -> None:
        """Only a tool's schema says which headers a call needs, and a caller need never list."""
        tools = self._listed_tools
        meta = {key: value for key, value in call.meta.items() if key in MODERN_REQUEST_KEYS}
        # A server that gives no list can still be called, and its next call asks again.
        with suppress(TimeoutError):
            async with asyncio.timeout(LIST_TIMEOUT), self._listing:
                pages = Pages("tools/list")
                params: Members = {}
                while not tools.is_complete:
                    page = await self._list_page(with_meta(params, meta))
                    if not page:
                        return
                    tools.learn(page)
                    cursor = None
                    with suppress(McpdError):  # If the pages go round, there is no more to see.
                        pages.add(page.decode())
                        cursor = (pages.params or {}).get("cursor")
                    tools.is_complete = cursor is None
                    params = {"cursor": encode(cursor)}

    async def _list_page(self, params: bytes) -> bytes:
        """The result, or no bytes if the request has failed."""
        number = b"%d" % next(self._numbers)
        page = self._own_pages[number] = asyncio.Future()
        self.link.send(jsonrpc.request(number, "tools/list", params))
        try:
            return await asyncio.shield(page)
        finally:
            if self._own_pages.pop(number, None):
                self.link.follow_up(jsonrpc.cancellation(number, "the list is no longer needed"))

    # From the daemon

    def on_reply(self, message: Envelope, line: bytes) -> None:
        if page := self._own_pages.pop(bytes(message.id), None):
            page.set_result(bytes(message.result))
            return
        call = self._calls.pop(bytes(message.id), None)
        if call is None:
            return
        ok, body = message.outcome()
        status = 200
        if not ok:
            code = jsonrpc.decode(members(body).get("code"))
            if isinstance(code, int):
                status = _STATUS_OF_CODE.get(code, 200)
        elif call.method in RESUMABLE and b'"requestState"' in line:
            body = self._with_sealed_state(body)
        elif call.method == "tools/list":
            self._listed_tools.learn(bytes(body))
        elif call.method == LISTEN:
            body = _with_subscription_id(members(body), call.id)
        call.stream.reply(jsonrpc.response(call.id, ok, body).rstrip(), status)

    def _with_sealed_state(self, result: Json) -> Json:
        fields = members(result)
        state = string(fields.get("requestState"))
        if state is None:
            return result
        return build(
            fields | {"requestState": encode(request_state.seal(self.name, self.id, state))}
        )

    def on_other_message(self, message: Envelope, line: bytes) -> None:
        method, fields = str(message.method), members(message.params)
        if method == "notifications/tools/list_changed":
            self._listed_tools.is_complete = False
        subscription = members(fields.get("_meta")).get(SUBSCRIPTION_KEY)
        if subscription:
            self._tell_listen(bytes(subscription), method, fields)
        elif method == "notifications/progress":
            call = self._calls.get(bytes(fields.get("progressToken", b"")))
            if call:
                params = build(fields | {"progressToken": call.token})
                call.stream.add(jsonrpc.notification(method, params).rstrip())
        elif method == "notifications/message":
            self._tell_log(line)

    def _tell_listen(self, number: bytes, method: str, fields: Members) -> None:
        call = self._calls.get(number)
        if call is None:
            return
        if method == ACKNOWLEDGED:
            call.is_acknowledged = True
        elif method == CANCELLED:  # The server has ended it, which over HTTP ends the stream.
            del self._calls[number]
            call.stream.end()
            return
        call.stream.add(
            jsonrpc.notification(method, _with_subscription_id(fields, call.id)).rstrip()
        )

    def _tell_log(self, line: bytes) -> None:
        """On a socket a log message names no request, and a stream may bear only its own."""
        calls = [call for call in self._calls.values() if call.method != LISTEN]
        if len(calls) == 1:
            calls[0].stream.add(line)
        elif calls:
            say_once(
                f"{self.name} logs while a client has several calls open, so those messages belong "
                f"on no one stream; `mcpd capture {self.name}` has them"
            )

    # Upkeep

    @property
    def is_listening(self) -> bool:
        return any(call.is_acknowledged for call in self._calls.values())

    def streams(self) -> list[Stream]:
        return [call.stream for call in self._calls.values()]

    def lasting_requests(self) -> list[str]:
        return [call.listen_line.decode() for call in self._calls.values() if call.is_acknowledged]

    def on_lost(self, error: McpdError) -> None:
        self._listed_tools.is_complete = False
        while self._own_pages:
            self._own_pages.popitem()[1].set_result(b"")
        status = 404 if error.reason == "unknown_server" else 200
        for number, call in list(self._calls.items()):
            if self.is_closed or not call.is_acknowledged:
                del self._calls[number]
                call.stream.reply(jsonrpc.response(call.id, False, as_json(error)).rstrip(), status)


def _with_subscription_id(fields: Members, id: bytes) -> bytes:
    return with_meta(fields, members(fields.get("_meta")) | {SUBSCRIPTION_KEY: id})
