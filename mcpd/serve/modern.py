"""The requests of one modern caller.

This era has no sessions. But under `share = "none"` or `"auto"` each connection to the daemon may
cost a process, so a caller's requests share one link. Their ids may then clash, so each request
travels under a number of its own, and gets its own id back on the way out.

The daemon's values of `requestState` can be guessed, which is harmless on a socket, where each
counts for one connection alone. Over HTTP a retry may come on any connection. So a state is sealed:
it names its session, and is signed with a random key that lasts as long as this process.
"""

import asyncio
import hmac
import itertools
import secrets
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from mcpd.client.conversation import CANCELLED
from mcpd.serve.headers import check_arguments
from mcpd.serve.posts import Post, refusal
from mcpd.serve.session import HttpSession, as_json, say_once
from mcpd.serve.streams import Stream
from mcpd.wire import jsonrpc
from mcpd.wire.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    McpdError,
)
from mcpd.wire.http_headers import HEADER_MISMATCH, ToolHeaders
from mcpd.wire.jsonrpc import Envelope, Json, build, member, members, string, with_meta
from mcpd.wire.jsontext import encode
from mcpd.wire.pager import Pages
from mcpd.wire.protocol import LISTEN, MODERN_REQUEST_KEYS, RESUMABLE

LIST_TIMEOUT = 10.0

_KEY = secrets.token_bytes(32)

# The specification fixes the status of these errors. Any other comes with 200.
_STATUS_OF_CODE = {
    METHOD_NOT_FOUND: 404,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
}


class _Asked(NamedTuple):
    id: bytes  # as the client wrote it
    method: str


class ModernHttpSession(HttpSession):
    def __init__(self, name: str, id: str) -> None:
        super().__init__(name, id)
        self._asked: dict[bytes, _Asked] = {}  # by number, until the response has ended
        self._numbers = itertools.count(1)
        self._listed_tools = ToolHeaders()
        self._listing = asyncio.Lock()

    # From the client

    async def post(self, request: web.BaseRequest, post: Post) -> Stream | None:
        """None for a notification."""
        assert post.method is not None
        self.check_room()
        if not post.id:
            # A request is cancelled by closing its stream. Its id may be another request's too.
            if post.method != CANCELLED:
                self.link.send(post.line)
            return None
        if "inputResponses" in post.fields:
            self._warn_of_shared_roots(post)
        if post.method == "tools/call":
            if not self._listed_tools.is_complete:
                await self._list_tools(request, post)
            check_arguments(request, post, self._listed_tools)
        return self._ask(request, _Asked(post.id, post.method), post.params)

    def _ask(self, request: web.BaseRequest, asked: _Asked, params: Json) -> Stream:
        if self.is_closed:
            raise McpdError("the session has ended", "server_unavailable")
        number, stream = b"%d" % next(self._numbers), Stream(request)
        self._asked[number] = asked
        line = jsonrpc.request(number, asked.method, params)
        self.send(line, stream, [number], is_lasting=asked.method == LISTEN)
        return stream

    def on_response_ended(self, stream: Stream) -> None:
        (number,) = stream.ids
        del self._asked[number]
        if number in self.streams:
            self.forget(stream)
            cancellation = jsonrpc.cancellation(number, "the client has hung up")
            self.tracker.from_host(cancellation)
            self.link.follow_up(cancellation)

    def _warn_of_shared_roots(self, retry: Post) -> None:
        """The daemon asks a client for its roots once, and one caller may be several windows."""
        answers = members(retry.fields["inputResponses"]).values()
        if any("roots" in members(answer) for answer in answers):
            say_once(
                f"{self.name} has asked a client for its roots, and other windows of that host "
                "may get the same ones; for several projects, use `mcpd connect` or a serve each"
            )

    async def _list_tools(self, request: web.BaseRequest, call: Post) -> None:
        """Only a tool's schema says which headers a call needs, and a caller need never list."""
        meta = {key: value for key, value in call.meta.items() if key in MODERN_REQUEST_KEYS}
        pages = Pages("tools/list")
        # A server that gives no list can still be called, and its next call asks again.
        with suppress(TimeoutError):
            async with asyncio.timeout(LIST_TIMEOUT), self._listing:
                while pages.params is not None and not self._listed_tools.is_complete:
                    params = with_meta(pages.params, meta)
                    stream = self._ask(request, _Asked(b"0", pages.method), params)
                    try:
                        page = member(await stream.take_reply(), "result")
                    finally:
                        self.on_response_ended(stream)
                    if not page:
                        return
                    try:
                        pages.add(members(page))
                    except McpdError:
                        break  # The pages go round, so there is no more to see.
                self._listed_tools.is_complete = True

    # From the daemon

    def on_message(self, tag: bytes, message: Envelope, line: bytes) -> None:
        if message.method == "notifications/tools/list_changed":
            self._listed_tools.is_complete = False
        stream = self.streams.get(tag)
        if not stream:
            if not tag and message.method == "notifications/message":
                say_once(
                    f"{self.name} logs while a client has several calls open, so those messages "
                    f"belong on no one stream; `mcpd capture {self.name}` has them"
                )
            return
        asked = self._asked[tag]
        if message.method is None:
            self.forget(stream)
            self._reply(stream, asked, *message.outcome())
        elif asked.method != LISTEN:
            stream.add(line)
        elif message.method == CANCELLED:  # The server has ended the listen, and so its stream.
            self.forget(stream)
            stream.end()
        else:
            params = jsonrpc.of_listen(message.params, asked.id)
            stream.add(jsonrpc.notification(str(message.method), params).rstrip())

    def _reply(self, stream: Stream, asked: _Asked, ok: bool, body: Json) -> None:
        status = 200
        if not ok:
            code = jsonrpc.decode(member(body, "code"))
            if isinstance(code, int):
                status = _STATUS_OF_CODE.get(code, 200)
        elif asked.method in RESUMABLE:
            body = self._with_sealed_state(body)
        elif asked.method == "tools/list":
            self._listed_tools.learn(members(body))
        elif asked.method == LISTEN:
            body = jsonrpc.of_listen(body, asked.id)
        stream.reply(jsonrpc.response(asked.id, ok, body).rstrip(), status)

    def _with_sealed_state(self, result: Json) -> Json:
        fields = members(result)
        state = string(fields.get("requestState"))
        if state is None:
            return result
        sealed = f"{_signature(self.name, self.id, state)}.{self.id}.{state}"
        return build(fields | {"requestState": encode(sealed)})

    # Upkeep

    @property
    def is_listening(self) -> bool:
        return any(self.tracker.is_listen(number.decode()) for number in self.streams)

    def on_lost(self, error: McpdError) -> None:
        self._listed_tools.is_complete = False
        status = 404 if error.reason == "unknown_server" else 200
        for number, stream in list(self.streams.items()):
            if self.is_closed or not self.tracker.is_listen(number.decode()):
                self.forget(stream)
                reply = jsonrpc.response(self._asked[number].id, False, as_json(error))
                stream.reply(reply.rstrip(), status)


def unseal(name: str, post: Post) -> str:
    """Gives a retry the daemon's own `requestState` back. Returns its session's id, if any."""
    if post.method not in RESUMABLE or jsonrpc.is_null(post.fields.get("requestState")):
        return ""
    signature, _, rest = (string(post.fields["requestState"]) or "").partition(".")
    session_id, _, state = rest.partition(".")
    expected = _signature(name, session_id, state)
    if not signature.isascii() or not hmac.compare_digest(signature, expected):
        fault = "requestState was changed, or is from before `mcpd serve` started"
        raise refusal(200, fault, post.id, INVALID_PARAMS)
    post.fields["requestState"] = encode(state)
    post.params = build(post.fields)
    return session_id


def _signature(name: str, session_id: str, state: str) -> str:
    text = f"{name}/{session_id}/{state}".encode("utf-8", "surrogatepass")
    return hmac.digest(_KEY, text, "sha256")[:16].hex()
