"""The HTTP proxy that is a sandboxed server's only way out.

Each connection has one destination, which its first request names: a `CONNECT`, or a plain request
with a whole address. Once that is allowed the proxy only copies bytes, so it never opens TLS. It
connects to the very address that it has judged, and a second lookup cannot change that.
"""

import asyncio
import base64
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from mcpd.config.sandbox import entry_for, plain_host
from mcpd.daemon import background
from mcpd.daemon.sandbox.destinations import Destinations, known_addresses
from mcpd.wire.errors import McpdError

_MAX_CONNECTIONS = 128  # Further ones wait, so that no server can use up the daemon's descriptors.
_CHUNK = 64 << 10
_CONNECT_TIMEOUT = 10  # For each address.
_LINGER = 30  # How long one direction may go on after the other has ended.
_ACCEPT_RETRY_DELAY = 1
_FIRST_LINE = re.compile(rb"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_PLAIN_TARGET = re.compile(r"(?i:http)://(?:[^/?#]*@)?([^/?#]+)([^#]*)")
_HOP_HEADERS = (b"host:", b"connection:", b"keep-alive:", b"proxy-")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _ProxyError(Exception):
    """Its arguments are the status and the text of the response."""


class _Head(NamedTuple):
    """A connection's first request, without its body."""

    method: str
    authority: str
    path: str
    version: str
    headers: list[bytes]
    host: str
    port: int

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    def encode(self, target: str, *more: bytes) -> bytes:
        """Asks the destination to close, so that no request for another host follows."""
        lines = [f"{self.method} {target} {self.version}", f"Host: {self.authority}"]
        if not self.is_tunnel:
            lines.append("Connection: close")
        return b"\r\n".join([*map(str.encode, lines), *self.headers, *more, b"", b""])


def _parse(data: bytes) -> _Head:
    first, *headers = data.removesuffix(b"\r\n\r\n").split(b"\r\n")
    try:
        if not (line := _FIRST_LINE.fullmatch(first)):
            raise ValueError(first)
        method, target, version = map(bytes.decode, line.groups())
        if method == "CONNECT":
            authority, path = target, ""
        elif plain := _PLAIN_TARGET.fullmatch(target):
            authority, path = plain[1], "/" + plain[2].removeprefix("/")
        else:
            raise ValueError(target)
        parts = urlsplit(f"//{authority}")
        host, port = plain_host(parts.hostname or ""), parts.port or 80
    except ValueError:
        text = "mcpd's proxy takes CONNECT, or a request for a whole http:// address"
        raise _ProxyError("400 Bad Request", text) from None
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    return _Head(method, authority, path, version, kept, host, port)


class Proxy:
    def __init__(
        self,
        listener: int,
        hosts: Sequence[str],
        variables: Mapping[str, str],
        on_refused: Callable[[str, str], None],
    ) -> None:
        """`variables` name the user's own proxy, if there is one.

        `on_refused` gets the entry that `hosts` lacks, and the words for what was refused.
        """
        self._listener = socket.socket(fileno=listener)
        self._listener.setblocking(False)
        self._destinations = Destinations(hosts)
        self._variables = variables
        self._on_refused = on_refused
        self._tasks = {background.spawn(self._accept())}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._listener.close()

    async def _accept(self) -> None:
        slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        while True:
            await slots.acquire()
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # The daemon is out of descriptors, for now.
                slots.release()
                await asyncio.sleep(_ACCEPT_RETRY_DELAY)
                continue
            task = background.spawn(self._serve(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: slots.release())

    async def _serve(self, connection: socket.socket) -> None:
        broken = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
        with suppress(*broken), ExitStack() as opened:
            reader, writer = await asyncio.open_connection(sock=connection)
            opened.callback(writer.transport.abort)
            try:
                head = _parse(await reader.readuntil(b"\r\n\r\n"))
                far_reader, far_writer = await self._open(head, writer)
            except _ProxyError as error:
                await _answer(reader, writer, *error.args)
                return
            opened.callback(far_writer.transport.abort)
            await _relay((reader, far_writer), (far_reader, writer))

    async def _open(self, head: _Head, client: asyncio.StreamWriter) -> _Streams:
        """Connects, and sends each side what comes before the copying."""
        entry = entry_for(head.host, head.port)
        if not self._destinations.allows_host(head.host, head.port):
            raise self._refuse(entry, entry)
        try:
            if parent := self._parent_for(head):
                # Behind a proxy, a machine can often look up only the names of its own network.
                with suppress(socket.gaierror):
                    await self._addresses(head)
                return await _through(parent, head, self._variables)
            reader, writer = await _connect(await self._addresses(head), head.port)
        except (OSError, McpdError) as error:
            text = f"mcpd's proxy cannot reach {entry}: {str(error) or 'timed out'}"
            raise _ProxyError("502 Bad Gateway", text) from None
        if head.is_tunnel:
            client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            writer.write(head.encode(head.path))
        return reader, writer

    def _parent_for(self, head: _Head) -> str | None:
        if not self._variables:
            return None
        from mcpd.web import network  # The module loads urllib.request, which few users need.

        scheme = "https" if head.is_tunnel else "http"
        return network.proxy_for(f"{scheme}://{head.authority}/", self._variables)

    async def _addresses(self, head: _Head) -> list[str]:
        """The allowed addresses of an allowed host. There is at least one."""
        host, port = head.host, head.port
        addresses = list(known_addresses(host))
        if not addresses:
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = [plain_host(str(address[0])) for *_, address in found]
        allowed = [each for each in addresses if self._destinations.allows_address(each, port)]
        if not allowed:
            entry = entry_for(addresses[0], port)
            raise self._refuse(entry, f"{entry}, the private address of {host}")
        return allowed

    def _refuse(self, entry: str, what: str) -> _ProxyError:
        self._on_refused(entry, what)
        return _ProxyError("403 Forbidden", f"mcpd's sandbox has refused {what}")


async def _connect(addresses: Sequence[str], port: int) -> _Streams:
    for address in addresses[:-1]:
        with suppress(OSError):
            return await _connect([address], port)
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        return await asyncio.open_connection(addresses[-1], port)


async def _through(parent: str, head: _Head, variables: Mapping[str, str]) -> _Streams:
    """Hands the request to the user's own proxy, whose answer is the client's."""
    from mcpd.web import network

    parts = urlsplit(parent)
    context = None
    if parts.scheme == "https":
        context = await background.in_thread(lambda: network.tls_context(variables))
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        port = parts.port or socket.getservbyname(parts.scheme)
        reader, writer = await asyncio.open_connection(parts.hostname, port, ssl=context)
    credentials = []
    if user := parts.netloc.rpartition("@")[0]:
        credentials = [b"Proxy-Authorization: Basic " + base64.b64encode(unquote_to_bytes(user))]
    target = head.authority if head.is_tunnel else f"http://{head.authority}{head.path}"
    writer.write(head.encode(target, *credentials))
    return reader, writer


async def _answer(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, status: str, text: str
) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    writer.write(f"{head}Connection: close\r\n\r\n".encode() + body)
    writer.write_eof()
    # To close with a body unread would reset the connection, and the answer could be lost.
    async with asyncio.timeout(_LINGER):
        while await reader.read(_CHUNK):
            pass


async def _relay(*directions: _Streams) -> None:
    copies = [asyncio.create_task(_copy(reader, writer)) for reader, writer in directions]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(copies, timeout=_LINGER)
    finally:
        for copy in copies:
            copy.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # With no buffer, all has been handed to the system by the time that a connection is dropped.
    writer.transport.set_write_buffer_limits(0)
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        if writer.can_write_eof():
            writer.write_eof()
