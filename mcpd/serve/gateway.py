"""Takes each HTTP request to the session that it belongs to, and ends abandoned sessions."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable

from aiohttp import hdrs, web

from mcpd.serve import headers, link, posts, request_state
from mcpd.serve.errors import Refused, refusal, refusal_for
from mcpd.serve.guard import Guard
from mcpd.serve.legacy import SESSION_HEADER, LegacySession
from mcpd.serve.modern import ModernSession
from mcpd.serve.posts import EVENT_STREAM, JSON, Post
from mcpd.serve.session import VERSION_HEADER, Session, log
from mcpd.serve.streams import TooSlow
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INVALID_PARAMS, McpdError, unknown_server
from mcpd.wire.jsonrpc import string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import CLIENT_INFO_KEY, LEGACY_REVISIONS, RESUMABLE, VERSION_KEY

MAX_SESSIONS = 400  # Each may take two file descriptors, of a usual 1,024.
SESSION_TIMEOUT = 1800.0  # without a request or an open stream

_PREFIX = "/mcp/"
_TICK = 1.0

# What tells modern callers apart: the server's name, their address, and a hash of their
# `clientInfo`, which may be as large as a request.
_CallerKey = tuple[str, str | None, bytes]


class Gateway:
    def __init__(self, names: list[str], guard: Guard) -> None:
        """With no names, every server and group is offered."""
        self._names = names
        self._guard = guard
        self._limits: dict[str, int] = {}  # `max_request`, by name
        self._sessions: dict[str, Session] = {}  # by id
        self._callers: dict[_CallerKey, ModernSession] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._guard.check(request)
            name = self._name_in(request.path)
            if request.method == hdrs.METH_POST:
                return await self._post(request, name)
            return await self._get_or_delete(request, name)
        except Refused as refused:
            return refused.response()
        except McpdError as error:
            return refusal_for(error).response()
        except TooSlow:
            log.warning("cut off a client of %s that did not read its response", request.path)
        except ConnectionError:
            pass
        return web.Response()  # The connection has gone, and aiohttp wants a response all the same.

    def _name_in(self, path: str) -> str:
        name = path.removeprefix(_PREFIX).removesuffix("/")
        if not path.startswith(_PREFIX) or not name:
            raise refusal(404, f"a server's address is {_PREFIX}NAME")
        if self._names and name not in self._names:
            raise unknown_server(name, self._names)
        return name

    async def _get_or_delete(self, request: web.BaseRequest, name: str) -> web.StreamResponse:
        is_known = request.method in (hdrs.METH_GET, hdrs.METH_DELETE)
        if not is_known or SESSION_HEADER not in request.headers:
            refused = refusal(405, f"use POST, or GET and DELETE with the {SESSION_HEADER} header")
            refused.headers[hdrs.ALLOW] = "POST, GET, DELETE"
            raise refused
        session = self._legacy_session(request, name)
        if request.method == hdrs.METH_DELETE:
            session.close()
            return web.Response(status=204)
        posts.check_accept(request, EVENT_STREAM)
        return await _use(session, session.get(request))

    async def _post(self, request: web.BaseRequest, name: str) -> web.StreamResponse:
        posts.check_content_type(request)
        posts.check_accept(request, JSON, EVENT_STREAM)
        body = await self._read_body(request, name)
        batch = posts.parse_batch(body)
        if batch:
            session = self._legacy_session(request, name)
            return await _use(session, session.post_batch(request, batch))
        post = posts.parse_post(body)
        if _is_modern(request, post):
            headers.check_modern(request, post)
            caller = self._resume(name, post) or self._caller(request, name, post)
            return await _use(caller, caller.post(request, post))
        if post.method == "initialize" and post.id:
            session = LegacySession(name, self._limits)
            self._add(session)
            return await _use(session, session.initialize(request, post))
        session = self._legacy_session(request, name)
        return await _use(session, session.post(request, post))

    async def _read_body(self, request: web.BaseRequest, name: str) -> bytes:
        """Reads no further than `max_request`."""
        body = bytearray()
        size = request.content_length or 0
        if name in self._limits and size <= self._limits[name]:
            await posts.read_body(request, body, self._limits[name])
            if len(body) <= self._limits[name]:
                return bytes(body)
        # The limit is not known yet, or a reload may have raised it.
        limit = self._limits[name] = (await link.describe(name))["max_request"]
        if size <= limit:
            await posts.read_body(request, body, limit)
        size = max(size, len(body))
        if size > limit:
            raise Refused(413, parse.too_large("request", size, "max_request", limit))
        return bytes(body)

    # Sessions

    def _legacy_session(self, request: web.BaseRequest, name: str) -> LegacySession:
        id = request.headers.get(SESSION_HEADER)
        if id is None:
            raise refusal(400, f"the {SESSION_HEADER} header is missing; `initialize` gives one")
        session = self._sessions.get(id)
        if not isinstance(session, LegacySession) or session.name != name or session.is_closed:
            raise refusal(404, "that session has ended; send `initialize` to start another")
        session.check_version(request)
        return session

    def _caller(self, request: web.BaseRequest, name: str, post: Post) -> ModernSession:
        key = (name, request.remote, hashlib.sha256(post.meta.get(CLIENT_INFO_KEY, b"")).digest())
        session = self._callers.get(key)
        if session is None or session.is_closed:
            session = ModernSession(name, self._limits)
            self._add(session)
            self._callers[key] = session
        return session

    def _resume(self, name: str, post: Post) -> ModernSession | None:
        """Unseals the `requestState` of a retry. Returns its session, if that is still there."""
        if post.method not in RESUMABLE or jsonrpc.is_null(post.fields.get("requestState")):
            return None
        unsealed = request_state.unseal(name, string(post.fields["requestState"]) or "")
        if unsealed is None:
            fault = "requestState was changed, or is from before `mcpd serve` started"
            raise refusal(200, fault, post.id, INVALID_PARAMS)
        session_id, state = unsealed
        post.fields["requestState"] = encode(state)
        post.params = jsonrpc.build(post.fields)
        session = self._sessions.get(session_id)
        if isinstance(session, ModernSession) and not session.is_closed:
            return session
        return None

    def _add(self, session: Session) -> None:
        """Many clients never send DELETE, so the session that is idle longest makes room."""
        if len(self._sessions) >= MAX_SESSIONS:
            self._forget_closed()
        if len(self._sessions) >= MAX_SESSIONS:
            idle = [other for other in self._sessions.values() if not other.open_requests]
            if not idle:
                raise McpdError(f"all of {MAX_SESSIONS} sessions are in use", "overloaded")
            min(idle, key=lambda other: other.last_used).close()
            self._forget_closed()
        self._sessions[session.id] = session

    def _forget_closed(self) -> None:
        self._sessions = {id: each for id, each in self._sessions.items() if not each.is_closed}
        self._callers = {key: each for key, each in self._callers.items() if not each.is_closed}

    async def tend_sessions(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._forget_closed()
            for session in self._sessions.values():
                is_overdue = time.monotonic() - session.last_used > SESSION_TIMEOUT
                if is_overdue and not session.open_requests:
                    session.close()
                else:
                    session.tend()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close("mcpd serve has stopped")


async def _use(session: Session, response: Awaitable[web.StreamResponse]) -> web.StreamResponse:
    session.open_requests += 1
    try:
        return await response
    finally:
        session.open_requests -= 1
        session.last_used = time.monotonic()


def _is_modern(request: web.BaseRequest, post: Post) -> bool:
    """The body decides. Failing that, the header does, so that the error speaks of the body."""
    if VERSION_KEY in post.meta:
        return True
    if SESSION_HEADER in request.headers or post.method == "initialize":
        return False
    version = request.headers.get(VERSION_HEADER)
    return version is not None and version not in LEGACY_REVISIONS
