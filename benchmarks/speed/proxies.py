"""Starts `mcpd serve` or a peer that does the like over Streamable HTTP, and is its client."""

import select
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from http.client import HTTPException, HTTPResponse
from pathlib import Path

from .calls import INITIALIZE, INITIALIZED, PROTOCOL
from .contestants import Mcpd
from .errors import PATIENCE, Failure, excerpt
from .home import Home
from .peers import Peer, Proxy

LOOPBACK = "127.0.0.1"
ISOLATED = str(Path(__file__).with_name("isolated.py"))

_STALE_AFTER = 2  # seconds; the proxies close a connection that has been idle for 5


class HttpChannel:
    """One MCP session, with a kept-alive connection for each call in flight."""

    def __init__(
        self, dial: Callable[[], socket.socket], port: int, path: str = "/mcp", token: str = ""
    ) -> None:
        self._dial = dial
        self._head = (
            f"POST {path} HTTP/1.1\r\nHost: {LOOPBACK}:{port}\r\nContent-Type: application/json\r\n"
            "Accept: application/json, text/event-stream\r\n"
        ).encode()
        if token:
            self._head += f"Authorization: Bearer {token}\r\n".encode()
        self._idle: deque[tuple[float, socket.socket]] = deque()
        self._busy: list[socket.socket] = []

    def initialize(self) -> None:
        self.send([INITIALIZE])
        response, _ = self._read(self._busy[0])
        if session := response.getheader("Mcp-Session-Id"):
            self._head += f"Mcp-Session-Id: {session}\r\n".encode()
        self._head += f"MCP-Protocol-Version: {PROTOCOL}\r\n".encode()
        self.send([INITIALIZED])
        self._read(self._busy[0])

    def send(self, requests: list[bytes]) -> None:
        while self._idle and time.monotonic() - self._idle[0][0] > _STALE_AFTER:
            self._idle.popleft()[1].close()
        for request in requests:
            self._busy.append(self._idle.pop()[1] if self._idle else self._dial())
            length = b"Content-Length: %d\r\n\r\n" % len(request)
            self._busy[-1].sendall(self._head + length + request)

    def receive(self) -> list[bytes]:
        ready = select.select(self._busy, [], [], PATIENCE)[0]
        if not ready:
            raise Failure(f"no answer in {PATIENCE} s")
        response, body = self._read(ready[0])
        if "event-stream" not in response.getheader("Content-Type", ""):
            return [body]
        events = [line[5:] for line in body.split(b"\n") if line.startswith(b"data:")]
        return [data for data in events if data.strip()] or [body]

    def wait_for_latest(self) -> None:
        """Returns when the response to the last request has begun, and leaves it unread."""
        if not select.select(self._busy[-1:], [], [], PATIENCE)[0]:
            raise Failure(f"no answer in {PATIENCE} s")

    def read_latest(self) -> bytes:
        return self._read(self._busy[-1])[1]

    def close(self) -> None:
        for connection in [*self._busy, *(connection for _, connection in self._idle)]:
            connection.close()

    def _read(self, connection: socket.socket) -> tuple[HTTPResponse, bytes]:
        with HTTPResponse(connection) as response:
            try:
                response.begin()
                body = response.read()
            except (HTTPException, TimeoutError) as error:
                raise Failure(f"no whole answer: {error!r}") from error
        if response.status >= 300:
            raise Failure(f"HTTP {response.status}: {excerpt(body)}")
        self._busy.remove(connection)
        self._idle.append((time.monotonic(), connection))
        return response, body


def over_serve(mcpd: Mcpd) -> HttpChannel:
    home = mcpd.home
    token = home.run(mcpd.program, "serve", "--print-token").output.decode().strip()
    process = home.spawn(mcpd.program, "serve", "--port", "0", piped=True)
    assert process.stdout
    url = process.stdout.readline()
    if not url:
        raise Failure(f"mcpd serve does not listen: {excerpt(home.log.read_bytes())}")
    port = int(url.rpartition(b":")[2])

    def dial() -> socket.socket:
        connection = socket.create_connection((LOOPBACK, port), PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    channel = HttpChannel(dial, port, f"/mcp/{mcpd.names[0]}", token)
    home.callback(channel.close)
    channel.initialize()
    return channel


def over_proxy(home: Home, peer: Peer, server: Sequence[str]) -> HttpChannel:
    assert isinstance(peer.package, Proxy)
    with socket.create_server((LOOPBACK, 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = peer.command(peer.package.serve, server, port=port)
    new_socket: Callable[[], socket.socket] = socket.socket
    if peer.package.has_host_option:
        home.spawn(*command)
    else:
        new_socket = _spawn_isolated(home, command)

    def dial() -> socket.socket:
        connection = new_socket()
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if connection.connect_ex((LOOPBACK, port)):
            connection.close()
            raise ConnectionRefusedError(f"it does not listen: {excerpt(home.log.read_bytes())}")
        return connection

    _wait_until_listening(home, dial)
    channel = HttpChannel(dial, port)
    home.callback(channel.close)
    channel.initialize()
    return channel


def _wait_until_listening(home: Home, dial: Callable[[], socket.socket]) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return dial().close()
        except ConnectionRefusedError:
            time.sleep(0.1)
            if time.monotonic() > deadline or not home.processes():
                raise


def _spawn_isolated(home: Home, command: list[str]) -> Callable[[], socket.socket]:
    try:
        home.run("unshare", "-n", "ip", "link", "set", "lo", "up")
    except (Failure, OSError) as error:
        cause = f"it would listen on every address, and `unshare -n` does not work: {error}"
        raise Failure(cause) from error
    ours, theirs = socket.socketpair()
    home.enter_context(ours).settimeout(PATIENCE)
    with theirs:
        fd = theirs.fileno()
        home.spawn("unshare", "-n", sys.executable, ISOLATED, str(fd), *command, pass_fds=[fd])

    def new_socket() -> socket.socket:
        ours.sendall(b".")
        if not (fds := socket.recv_fds(ours, 1, 1)[1]):
            raise Failure(f"its network namespace is gone: {excerpt(home.log.read_bytes())}")
        return socket.socket(fileno=fds[0])

    return new_socket
