"""Opens a run's session with a remote server, and replaces it when it is lost.

The router makes the first handshake, and the keeper watches it to choose the carrier. Later the
server may forget a legacy session, or fail every request in it. The keeper then repeats that
handshake by itself, and tells the router, which restores the subscriptions and the log level.

A session may hold the user's state, so one that merely fails is given up only if a new one answers
a ping which the old one still does not. An outage, in which neither works, costs no session.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Protocol

from mcpd.daemon.upstream.base import Recipe
from mcpd.daemon.upstream.http import failures, messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, RunLost, SessionForgotten
from mcpd.daemon.upstream.http.http_sse import SseCarrier
from mcpd.daemon.upstream.http.legacy import LegacyCarrier
from mcpd.daemon.upstream.http.messages import Outgoing, RemoteSession
from mcpd.daemon.upstream.http.modern import ModernCarrier
from mcpd.daemon.upstream.http.responses import Deliver, Responses
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Oversize
from mcpd.wire.protocol import RESUMABLE

SessionCarrier = LegacyCarrier | SseCarrier
Carrier = SessionCarrier | ModernCarrier

_LISTEN_TIMEOUT = 1.0
_PING_TIMEOUT = 10.0
_END_TIMEOUT = 2.0
_FAILURES_BEFORE_A_CHECK = 2
# A session is fruitless if it is lost this young, and before it has answered a call.
_YOUNG = 10.0
_MAX_FRUITLESS = 5
_GREETING_ID = b'"mcpd-renewal"'
_INITIALIZED = messages.outgoing(jsonrpc.notification("notifications/initialized"))


class KeeperOwner(Protocol):
    """What the keeper needs of its transport."""

    def spawn(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        """A failure of the work ends the run, unless it is a forgotten session."""

    def deliver(self, line: bytes | Oversize, request_id: bytes) -> None: ...

    def on_renewed(self, version: str, result: bytes) -> None: ...

    def lose(self, cause: str) -> None: ...


class SessionKeeper:
    def __init__(
        self, recipe: Recipe, channel: Channel, responses: Responses, owner: KeeperOwner
    ) -> None:
        self._recipe = recipe
        self._responses = responses
        self._owner = owner
        self.carrier = self._carrier_for(channel)
        self._change: asyncio.Task[None] | None = None  # Messages wait until this has ended.
        self._listener: asyncio.Task[None] | None = None
        self._check: asyncio.Task[None] | None = None
        self._failures = 0  # So many requests in a row have failed.
        self._fruitless = 0
        self._renewed_at = 0.0
        self._takes_pings = True

    @property
    def session(self) -> RemoteSession:
        return self.carrier.channel.session

    async def ready(self) -> Carrier:
        """Calls could overtake the end of a handshake, or cause messages that have no stream."""
        while self._change and not self._change.done():
            await asyncio.wait([self._change])
        return self.carrier

    @property
    def is_changing(self) -> bool:
        return not _has_ended(self._change)

    def resume(self) -> None:
        """Takes up a session that another transport has let go of."""
        if isinstance(self.carrier, SseCarrier):
            self.replace(self.session)
        else:
            self._change = self._owner.spawn(self._listen())

    async def end_session(self) -> None:
        await _end(self.carrier)

    def _carrier_for(self, channel: Channel) -> Carrier:
        deliver = self._owner.deliver
        if channel.session.transport == "modern":
            return ModernCarrier(channel, self._responses, deliver, self._recipe.log.note)
        if channel.session.transport == "http_sse":
            return SseCarrier(channel, self._responses, deliver)
        return LegacyCarrier(channel, self._responses, deliver)

    # The router's handshake

    async def shake_hands(self, message: Outgoing) -> None:
        """The router may try both eras, in either order. The last one decides the carrier."""
        channel, deliver = self.carrier.channel, self._owner.deliver
        channel.session.transport = "legacy" if message.method == "initialize" else "modern"
        channel.session.greeting = str(message.params, "utf-8")
        self.carrier = self._carrier_for(channel)
        if isinstance(self.carrier, ModernCarrier):
            await self.carrier.carry(message)
            return
        try:
            await _initialize(self.carrier, message, deliver)
        except HttpError as error:
            older = SseCarrier(channel, self._responses, deliver)
            if not failures.may_be_http_sse(error) or not await older.connect():
                raise
            self.carrier, channel.session.transport = older, "http_sse"
            self._recipe.log.note("the server speaks HTTP+SSE")
            await _initialize(older, message, deliver)

    def finish_handshake(self, initialized: Outgoing) -> None:
        async def finish() -> None:
            await self._tell_initialized(self.carrier, initialized)
            await self._listen()

        self._change = self._owner.spawn(finish())

    async def _tell_initialized(self, carrier: Carrier, initialized: Outgoing) -> None:
        try:
            await carrier.carry(initialized)
        except SessionForgotten:
            raise RunLost("has forgotten the session right after its handshake") from None
        except HttpError as error:
            if failures.may_pass(error):  # Without this message, many servers refuse every call.
                raise
            self._recipe.log.note(f"could not send {initialized.method}: the server {error}")

    async def _listen(self) -> None:
        if not isinstance(self.carrier, ModernCarrier):
            is_tried = asyncio.Event()
            self._listener = self._owner.spawn(self.carrier.listen(is_tried))
            with suppress(TimeoutError):  # Some servers send no headers until they have an event.
                async with asyncio.timeout(_LISTEN_TIMEOUT):
                    await is_tried.wait()

    # Replacing a session

    def replace(self, forgotten: RemoteSession) -> None:
        """Many requests may find the same session forgotten, and all get the same new one."""
        if forgotten is self.session and not self.is_changing:
            for task in filter(None, (self._check, self._listener)):
                task.cancel()
            self._change = self._owner.spawn(self._renew())

    def on_answered(self, method: str) -> None:
        self._failures = 0
        if method in RESUMABLE:
            self._fruitless = 0

    def on_failed(self, method: str, error: McpdError) -> None:
        """A call or a probe has failed in a way that may be the session's fault."""
        self._failures += 1
        if self._failures < _FAILURES_BEFORE_A_CHECK:
            return
        if isinstance(self.carrier, ModernCarrier):
            self.session.cookies.clear()  # Only they can tie the requests to a machine that fails.
            if method == "server/discover":
                self._owner.lose(f"has failed its probes: it {error}")
        else:
            self.check()

    def check(self) -> None:
        """Begins to find out whether the session is broken, and to replace it if it is."""
        is_idle = _has_ended(self._check) and not self.is_changing
        if is_idle and self._takes_pings and not isinstance(self.carrier, ModernCarrier):
            self._check = self._owner.spawn(self._replace_if_broken(self.carrier))

    async def _renew(self) -> None:
        if time.monotonic() - self._renewed_at > _YOUNG:
            self._fruitless = 0
        self._fruitless += 1
        self._renewed_at = time.monotonic()
        if self._fruitless > _MAX_FRUITLESS:
            raise RunLost("keeps forgetting its sessions")
        carrier = self._new_carrier()
        self._adopt(carrier, await self._greet(carrier), "the server has forgotten the session")
        await self._listen()

    async def _replace_if_broken(self, old: SessionCarrier) -> None:
        if await _answers_ping(old):
            return
        new = self._new_carrier()
        with suppress(McpdError):
            result = await self._greet(new)
            self._takes_pings = await _answers_ping(new)
            if self._takes_pings and not await _answers_ping(old):
                self._adopt(new, result, "the session has failed its probes")
                self._change = self._owner.spawn(self._listen())
        await _end(old if self.carrier is new else new)

    def _new_carrier(self) -> SessionCarrier:
        session = RemoteSession(transport=self.session.transport, greeting=self.session.greeting)
        carrier = self._carrier_for(self.carrier.channel.for_session(session))
        assert not isinstance(carrier, ModernCarrier)
        return carrier

    async def _greet(self, carrier: SessionCarrier) -> bytes:
        """Repeats the router's handshake, and returns the result of `initialize`."""
        greeting = jsonrpc.request(_GREETING_ID, "initialize", self.session.greeting.encode())
        limit = self._recipe.settings.start_timeout
        try:
            async with asyncio.timeout(limit or None):
                result = await _initialize(carrier, messages.outgoing(greeting), lambda *_: None)
                if not carrier.channel.session.version:
                    raise RunLost("has lost the session, and refuses a new one")
                await self._tell_initialized(carrier, _INITIALIZED)
        except TimeoutError:
            fault = f"gave no new session within its start_timeout of {limit:g}s"
            cure = f"mcpd set {self._recipe.name} start_timeout=DURATION"
            raise RunLost(f"{fault}; to wait longer, run: {cure}") from None
        return result

    def _adopt(self, carrier: SessionCarrier, result: bytes, cause: str) -> None:
        if self._listener:
            self._listener.cancel()
        self.carrier, self._failures = carrier, 0
        self._recipe.log.note(f"{cause}, so a new one has begun")
        self._owner.on_renewed(self.session.version, result)


def _has_ended(task: asyncio.Task[None] | None) -> bool:
    return not task or task.done()


async def _initialize(carrier: SessionCarrier, message: Outgoing, deliver: Deliver) -> bytes:
    """Returns the result. The session has its version before the reply is delivered."""
    result = b""

    def watch(line: bytes | Oversize, request_id: bytes) -> None:
        nonlocal result
        if isinstance(line, bytes) and messages.reply_to(message.request_id, line):
            result = bytes(jsonrpc.read_envelope(line).result)
            version = jsonrpc.string(jsonrpc.member(result, "protocolVersion"))
            carrier.channel.session.version = version or ""
        deliver(line, request_id)

    await carrier.initialize(message, watch)
    return result


async def _answers_ping(carrier: SessionCarrier) -> bool:
    try:
        async with asyncio.timeout(_PING_TIMEOUT):
            await carrier.ping()
    except (McpdError, TimeoutError):
        return False
    return True


async def _end(carrier: Carrier) -> None:
    if not isinstance(carrier, ModernCarrier):
        with suppress(McpdError, TimeoutError):
            async with asyncio.timeout(_END_TIMEOUT):
                await carrier.end_session()
