"""A plain-MCP connection to the daemon, which is made again whenever it has been lost."""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any, Protocol

from mcpd import paths
from mcpd.client.connection import Connection, caller, too_old
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.framing import Framer

MAX_UNSENT = 64 << 20  # bytes that the daemon has yet to read
MAX_TRIES = 5

_RETRY_DELAY = 0.05
_NO_LIMIT = 1 << 62  # The daemon has applied `max_reply`.

# One thread starts the daemon while the other links wait for it.
_dialling = asyncio.Lock()


class Owner(Protocol):
    """What a link needs of the session that it belongs to."""

    def lasting_requests(self) -> list[str]:
        """The requests whose effect a new daemon must restore."""

    def on_attached(self, server: dict[str, Any]) -> None:
        """Takes the result of `servers/connect`."""

    def on_message(self, line: bytes) -> None: ...

    def on_lost(self, error: McpdError) -> None:
        """Nothing that was sent until now will be answered."""


class _Socket(asyncio.Protocol):
    """The first line that comes is the reply to `servers/connect`, and the rest is MCP."""

    def __init__(self, on_line: Callable[[bytes], None], on_closed: Callable[[], None]) -> None:
        self.greeting: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._on_line = on_line
        self._on_closed = on_closed
        self._framer = Framer(_NO_LIMIT)

    def data_received(self, data: bytes) -> None:
        for line in self._framer.feed(data):
            assert isinstance(line, bytes)
            if self.greeting.done():
                self._on_line(line)
            else:
                self.greeting.set_result(line)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.greeting.done():
            self.greeting.set_result(b"")
        self._on_closed()


class Link:
    def __init__(self, name: str, owner: Owner) -> None:
        self._name = name
        self._owner = owner
        self._transport: asyncio.Transport | None = None
        self._opening: asyncio.Task[None] | None = None
        self._unsent = bytearray()
        self._was_open = False
        self._daemon_crashed = False

    @property
    def is_open(self) -> bool:
        return self._transport is not None

    @property
    def is_congested(self) -> bool:
        buffered = self._transport.get_write_buffer_size() if self._transport else 0
        return buffered + len(self._unsent) > MAX_UNSENT

    def send(self, line: bytes) -> None:
        """Connects if need be, and starts the daemon. What one turn sends goes in one write."""
        if not self._transport:
            self.reopen()
        elif not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += line

    def follow_up(self, line: bytes) -> None:
        """Sends an answer or a notification, unless what it refers to has gone with a daemon."""
        if self._transport or self._unsent:
            self.send(line)

    def reopen(self) -> None:
        """Connects in the background. With nothing to send, it leaves a stopped daemon alone."""
        if not self._transport and not self._opening:
            self._opening = asyncio.create_task(self._open())

    def close(self) -> None:
        """Hanging up cancels the open calls."""
        if self._opening:
            self._opening.cancel()
        transport, self._transport = self._transport, None
        if transport:
            transport.abort()

    def _flush(self) -> None:
        if self._transport:
            self._transport.write(self._unsent)
            self._unsent = bytearray()

    async def _open(self) -> None:
        options: dict[str, object] = {"host": True}
        if self._was_open:
            options["restore"] = self._owner.lasting_requests()
        may_start, self._daemon_crashed = self._daemon_crashed, False
        try:
            transport, server = await attach(
                self._name,
                options,
                lambda: may_start or bool(self._unsent),
                self._owner.on_message,
                self._on_closed,
            )
        except McpdError as error:
            self._fail(error)
        else:
            self._transport, self._was_open = transport, True
            self._owner.on_attached(server)
            self._flush()
        finally:
            self._opening = None

    def _on_closed(self) -> None:
        if self._transport and self._transport.is_closing():
            self._transport = None
            # A daemon that stops removes its socket first. One that crashed could not.
            self._daemon_crashed = os.path.exists(paths.control_socket())
            self._fail(_lost())

    def _fail(self, error: McpdError) -> None:
        self._unsent = bytearray()
        self._owner.on_lost(error)


async def describe(name: str) -> dict[str, Any]:
    """What `servers/connect` says of a server or group. Raises McpdError if there is none."""
    try:
        transport, server = await attach(name, {}, lambda: True, lambda line: None, lambda: None)
    except McpdError as error:
        if error.reason == "unknown_server" and name.startswith("@"):
            await asyncio.to_thread(_require_groups)
        raise
    transport.abort()
    return server


def _require_groups() -> None:
    with Connection.open() as connection:
        connection.require_api(2, "groups")


async def attach(
    name: str,
    options: dict[str, object],
    may_start_daemon: Callable[[], bool],
    on_line: Callable[[bytes], None],
    on_closed: Callable[[], None],
) -> tuple[asyncio.Transport, dict[str, Any]]:
    """Connects to a server. It tries again if it meets a daemon that is on its way out."""
    params = {"name": name, **caller(), **options}
    request = jsonrpc.request(b"0", "servers/connect", jsontext.encode(params))
    loop = asyncio.get_running_loop()
    for _ in range(MAX_TRIES):
        transport, protocol = await loop.create_unix_connection(
            lambda: _Socket(on_line, on_closed), sock=await _dial(may_start_daemon)
        )
        try:
            transport.write(request)
            greeting = await protocol.greeting
            if greeting and not transport.is_closing():
                return transport, _read_greeting(greeting, params)
        except BaseException:
            transport.abort()
            raise
        await asyncio.sleep(_RETRY_DELAY)
    raise _lost()


async def _dial(may_start_daemon: Callable[[], bool]) -> socket.socket:
    try:
        async with _dialling:
            connection = await asyncio.to_thread(Connection.existing)
            if connection is None and may_start_daemon():
                connection = await asyncio.to_thread(Connection.open)
    except OSError as error:
        raise McpdError(f"cannot reach the daemon: {error}", "daemon_exited") from None
    if connection is None:
        raise _lost()
    return socket.socket(fileno=connection.socket.detach())


def _read_greeting(line: bytes, params: dict[str, Any]) -> dict[str, Any]:
    reply = jsontext.loads(line.decode())
    if "error" in reply:
        reason = reply["error"].get("data", {}).get("reason", "bad_input")
        raise McpdError(reply["error"]["message"], reason)
    # An old daemon ignores the label, and would silently offer the shared process.
    if params["session"] and "session" not in reply["result"]:
        raise too_old("sessions")
    return dict(reply["result"])


def _lost() -> McpdError:
    return McpdError("the connection to the mcpd daemon was lost", "daemon_exited")
