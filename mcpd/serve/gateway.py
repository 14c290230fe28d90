"""Takes each HTTP request to the session that it belongs to, and ends abandoned sessions.

A request is handled in two parts. The first reads it and passes it on, and its body is let go when
that part returns. The second writes the response, which may take as long as the call does.
"""

import asyncio
import hashlib
import secrets
import time
from typing import TypeVar

from aiohttp import hdrs, web

from mcpd.client.link import in_thread, start_in_turn
from mcpd.client.reconnect import reach
from mcpd.serve import guard, headers, modern, posts
from mcpd.serve.legacy import SESSION_HEADER, LegacyHttpSession
from mcpd.serve.modern import ModernHttpSession
from mcpd.serve.posts import JSON, VERSION_HEADER, HttpRefusal, Post, refusal
from mcpd.serve.session import HttpSession, as_json, start_daemon
from mcpd.serve.streams import Stream
from mcpd.web.sse import EVENT_STREAM
from mcpd.wire import parse
from mcpd.wire.errors import McpdError, unknown_server
from mcpd.wire.protocol import CLIENT_INFO_KEY, LEGACY_REVISIONS, VERSION_KEY

S = TypeVar("S", bound=HttpSession)

MAX_SESSIONS = 400  # Each may take two file descriptors, of a usual 1,024.
SESSION_TIMEOUT = 1800.0  # without a request or an open stream

_PREFIX = "/mcp/"
_TICK = 1.0
_STATUS_OF_REASON = {"unknown_server": 404, "bad_input": 404, "too_large": 413}


class Gateway:
    def __init__(self, names: list[str], door: guard.Guard) -> None:
        """With no names, every server and group is offered."""
        self._names = names
        self._guard = door
        self._limits: dict[str, int] = {}  # `max_request`, by name
        self._sessions: dict[str, HttpSession] = {}  # by id

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        cors: dict[str, str] = {}
        try:
            cors = self._guard.check_names(request)
            if cors and request.method == hdrs.METH_OPTIONS:
                return web.Response(status=204, headers=cors | guard.preflight_headers(request))
            self._guard.check_token(request)
            session, stream = await self._pass_on(request)
            if not stream:
                return web.Response(status=204 if session.is_closed else 202, headers=cors)
            return await session.respond(stream, cors)
        except HttpRefusal as refused:
            return _error(refused.status, refused.reply(), cors | refused.headers)
        except parse.Refusal as fault:
            return _error(400, fault.reply(), cors)
        except McpdError as error:
            reply = parse.Refusal(as_json(error)).reply()
            return _error(_STATUS_OF_REASON.get(error.reason, 503), reply, cors)
        except ConnectionError:
            return web.Response()  # aiohttp wants a response even for a client that has gone.

    async def _pass_on(self, request: web.BaseRequest) -> tuple[HttpSession, Stream | None]:
        name = self._name_in(request.path)
        if request.method == hdrs.METH_POST:
            return await self._post(request, name)
        is_known = request.method in (hdrs.METH_GET, hdrs.METH_DELETE)
        if not is_known or SESSION_HEADER not in request.headers:
            refused = refusal(405, f"use POST, or GET and DELETE with the {SESSION_HEADER} header")
            refused.headers[hdrs.ALLOW] = guard.METHODS
            raise refused
        session = self._legacy_session(request, name)
        if request.method == hdrs.METH_DELETE:
            session.close()
            return session, None
        posts.check_accept(request, EVENT_STREAM)
        return session, session.get(request)

    def _name_in(self, path: str) -> str:
        name = path.removeprefix(_PREFIX).removesuffix("/")
        if not path.startswith(_PREFIX) or not name:
            raise refusal(404, f"a server's address is {_PREFIX}NAME")
        if self._names and name not in self._names:
            raise unknown_server(name, self._names)
        return name

    async def _post(self, request: web.BaseRequest, name: str) -> tuple[HttpSession, Stream | None]:
        posts.check_content_type(request)
        posts.check_accept(request, JSON, EVENT_STREAM)
        body = await self._read_body(request, name)
        try:
            post = posts.read_post(body)
        except parse.BatchRefusal as fault:
            if SESSION_HEADER not in request.headers:
                raise
            session = self._legacy_session(request, name)
            return session, session.post_batch(request, body, fault)
        if _is_modern(request, post):
            headers.check_modern(request, post)
            caller = self._caller(request, name, post)
            return caller, await caller.post(request, post)
        if post.method == "initialize" and post.id:
            session = self._add(LegacyHttpSession(name, secrets.token_urlsafe(24)))
        else:
            session = self._legacy_session(request, name)
        return session, session.post(request, post.line, [post])

    async def _read_body(self, request: web.BaseRequest, name: str) -> bytes:
        """Reads no further than `max_request`."""
        body = bytearray()
        size = request.content_length or 0
        if name in self._limits and size <= self._limits[name]:
            await posts.read_body(request, body, self._limits[name])
            if len(body) <= self._limits[name]:
                return bytes(body)
        # The limit is not known yet, or a reload may have raised it.
        limit = self._limits[name] = await in_thread(lambda: max_request(name))
        if size <= limit:
            await posts.read_body(request, body, limit)
        size = max(size, len(body))
        if size > limit:
            raise HttpRefusal(413, parse.too_large("request", size, "max_request", limit, name))
        return bytes(body)

    # Sessions

    def _legacy_session(self, request: web.BaseRequest, name: str) -> LegacyHttpSession:
        id = request.headers.get(SESSION_HEADER)
        if id is None:
            raise refusal(400, f"the {SESSION_HEADER} header is missing; `initialize` gives one")
        session = self._find(id, LegacyHttpSession)
        if not session or session.name != name:
            raise refusal(404, "that session has ended; send `initialize` to start another")
        session.check_version(request)
        return session

    def _caller(self, request: web.BaseRequest, name: str, post: Post) -> ModernHttpSession:
        """A retry goes to the session that its `requestState` names, if that is still there."""
        if resumed := self._find(modern.unseal(name, post), ModernHttpSession):
            return resumed
        id = _caller_id(name, request, post)
        return self._find(id, ModernHttpSession) or self._add(ModernHttpSession(name, id))

    def _find(self, id: str, kind: type[S]) -> S | None:
        session = self._sessions.get(id)
        return session if isinstance(session, kind) and not session.is_closed else None

    def _add(self, session: S) -> S:
        """Many clients never send DELETE, so the session that is idle longest makes room."""
        self._forget_closed()
        if len(self._sessions) >= MAX_SESSIONS:
            idle = [other for other in self._sessions.values() if not other.open_streams()]
            if not idle:
                fault = f"all of {MAX_SESSIONS} sessions are in use; end one with DELETE"
                raise McpdError(fault, "overloaded")
            min(idle, key=lambda other: other.last_used).close()
        self._sessions[session.id] = session
        return session

    def _forget_closed(self) -> None:
        self._sessions = {id: each for id, each in self._sessions.items() if not each.is_closed}

    async def tend_sessions(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._forget_closed()
            for session in self._sessions.values():
                session.tend()
                if time.monotonic() - session.last_used > SESSION_TIMEOUT:
                    session.close()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close("mcpd serve has stopped")


def max_request(name: str) -> int:
    """Asks the daemon, and blocks. Raises McpdError if it has no such server or group."""
    server: dict[str, int] = {}
    connection = reach(
        lambda connection: server.update(connection.attach(name, tagged=True)),
        lambda: start_in_turn(start_daemon),
    )
    assert connection
    connection.close()
    return server["max_request"]


def _error(status: int, reply: bytes, headers: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=reply, headers=headers, content_type=JSON)


def _caller_id(name: str, request: web.BaseRequest, post: Post) -> str:
    """What tells modern callers apart, as a hash, since a `clientInfo` may be large."""
    digest = hashlib.sha256(repr((name, request.remote)).encode())
    digest.update(post.meta.get(CLIENT_INFO_KEY, b""))
    return digest.hexdigest()


def _is_modern(request: web.BaseRequest, post: Post) -> bool:
    """The body decides. Failing that, the header does, so that the error speaks of the body."""
    if VERSION_KEY in post.meta:
        return True
    if SESSION_HEADER in request.headers or post.method == "initialize":
        return False
    version = request.headers.get(VERSION_HEADER)
    return version is not None and version not in LEGACY_REVISIONS
