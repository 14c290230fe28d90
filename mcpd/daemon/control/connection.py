"""A connection to the control socket: takes its requests one at a time and calls their methods."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec

from mcpd.daemon import background
from mcpd.daemon.budget import Account
from mcpd.daemon.control.leases import Leases, LeasesRecord
from mcpd.daemon.io.sockets import Peer, PeerRecord
from mcpd.daemon.lock import Lock
from mcpd.daemon.projects import project_of_request
from mcpd.daemon.registry import Registry
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.sharing.profile import Caller
from mcpd.daemon.upgrade.hold import HOLD
from mcpd.wire import jsonrpc, jsontext, parse
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError, own_error, suggest
from mcpd.wire.framer import Lines, Oversize

P = TypeVar("P")
Method = Callable[["Control", P], Awaitable[object]]

MAX_REQUEST = 16 << 20
_COPIES = 2  # While its method runs, a request is held as its line and as its params.
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# The surrogates that are left out here stand for bytes that are not UTF-8, as in a file's name.
_LONE_SURROGATE = "[\ud800-\udc7f\udd00-\udfff]"
# A method goes on while an upgrade waits if it shows what the upgrade waits for, or can end that.
_NEVER_HELD = r"daemon/.*|jobs/(?!start).*|servers/(list|status|state|stop|kill)|login/finish"

METHODS: dict[str, tuple[type[Any], Method[Any]]] = {}


def method(name: str, params: type[P]) -> Callable[[Method[P]], Method[P]]:
    def register(function: Method[P]) -> Method[P]:
        METHODS[name] = (params, function)
        return function

    return register


class Nothing(msgspec.Struct):
    """The params of a method that takes none."""


class Located(msgspec.Struct, kw_only=True):
    """As in all params, unknown fields are ignored, so that a newer command can send more."""

    cwd: str | None = None  # The caller's directory picks the project, and may pick the process.
    session: str | None = None
    environment: dict[str, str] | None = None
    entry_variables: list[str] | None = None

    def caller(self) -> Caller:
        return Caller(
            cwd=self.cwd,
            project=project_of_request(self.cwd) if self.cwd else None,
            session=self.session,
            environment=self.environment,
            entry_variables=frozenset(self.entry_variables or ()),
        )


class Named(Located, kw_only=True):
    name: str


class ControlOwner(Protocol):
    """What the control methods need of the daemon."""

    registry: Registry
    stopping: asyncio.Event  # Setting it stops the daemon.
    lock: Lock
    service_variables: dict[str, str]  # What systemd has set, and an upgrade passes on.

    def load_methods(self) -> None:
        """A new daemon has only some of them."""

    def say(self, text: str) -> None: ...


class ControlRecord(msgspec.Struct, tag="control"):
    peer: PeerRecord
    requests: list[bytes]  # Those that the new daemon is to answer.
    leases: LeasesRecord


class Control:
    def __init__(self, daemon: ControlOwner, peer: Peer) -> None:
        self.daemon = daemon
        self.registry = daemon.registry
        self.stopping = daemon.stopping
        self.peer = peer
        self.peer.hand_to(self)
        self.woken = asyncio.Event()  # The event is set when the socket has drained or closed.
        # The successor takes the connection over after the reply.
        self.successor: Callable[[], None] | None = None
        self._requests: deque[bytes | Oversize] = deque()
        self._account = Account(self.peer.holder, "{}, whose requests wait", self._drop)
        self._worker: asyncio.Task[None] | None = None  # The task exists while requests do.
        self.leases = Leases()
        self._open: tuple[bytes, str] | None = None  # The id and the method that are being served.
        self._repetition: tuple[str, jsonrpc.Json] | None = None

    async def server(self, params: Named) -> Server:
        return await self.registry.arrived(params.name, params.cwd)

    def instance(self, server: Server, params: Located) -> Instance:
        return self.leases.instance(server, params.caller())

    async def notify(self, lines: list[bytes]) -> None:
        """Sends notifications, and returns when the peer has taken them or has left."""
        self.peer.writer.write(b"".join(lines))
        await self._drained()

    def repeat_after_upgrade(self, method: str, params: object) -> None:
        """For a method that may wait for ever: after an upgrade, this call gives its answer."""
        self._repetition = (method, jsontext.encode(msgspec.to_builtins(params)))

    def obstacles(self) -> Iterator[str]:
        if self._open and not self._repetition:
            yield f"the control method {self._open[1]} to end"
        if self.successor or not all(isinstance(line, bytes) for line in self._requests):
            yield "a control connection to read its replies"

    def record(self, ledger: Ledger) -> ControlRecord:
        requests = [line for line in self._requests if isinstance(line, bytes)]
        if self._open and self._repetition:
            id = self._open[0]
            build = partial(jsonrpc.request, id) if id else jsonrpc.notification
            requests.insert(0, build(*self._repetition).rstrip())
        return ControlRecord(self.peer.record(), requests, self.leases.record(ledger))

    def load(self, record: ControlRecord, ledger: Ledger, servers: dict[int, Server]) -> None:
        self.leases.load(record.leases, ledger, servers)
        if record.requests:
            self._requests += record.requests
            self._worker = background.spawn(self._work_after_upgrade())

    async def _work_after_upgrade(self) -> None:
        await HOLD.lifted()
        await self._work()

    async def _drained(self) -> None:
        while self.peer.writer.unsent:
            self.woken.clear()
            await self.woken.wait()

    def on_lines(self, lines: Lines) -> None:
        self._requests += lines
        size = sum(len(line) for line in lines if isinstance(line, bytes))
        self._account.set(self._account.size + _COPIES * size)
        if self._worker:
            self.peer.pause()
        else:
            self._worker = background.spawn(self._work())

    def on_end_of_input(self) -> None:
        if not self._worker:
            self.peer.close()

    def on_drained(self) -> None:
        self.woken.set()

    def on_closed(self) -> None:
        self.woken.set()
        if not self._worker:
            self.leases.release()

    def _drop(self) -> None:
        """The request that is being served goes too, since it may wait long for its server."""
        self._requests.clear()
        if self._worker:
            self._worker.cancel()
            self._worker = None
        self.peer.close()
        self.leases.release()  # The peer may have left earlier.

    async def _work(self) -> None:
        peer = self.peer
        while self._requests and not self.successor:
            await self._serve(self._requests.popleft())
            await self._drained()
            if self._requests and not self.successor:
                await asyncio.sleep(0)  # Each request is one turn on the loop.
        self._worker = None
        self._account.set(0)
        if peer.is_closed:
            self.leases.release()
            return
        peer.reader.resume()
        if self.successor:
            self.successor()
            self.leases.release()
            # What came right behind the request was framed under the control socket's limit.
            lines = [peer.reader.framer.checked(line) for line in self._requests]
            self._requests.clear()
            peer.handler.on_lines(lines)
        if peer.has_ended:
            peer.handler.on_end_of_input()

    async def _serve(self, line: bytes | Oversize) -> None:
        self.peer.writer.write(await self._answer(line))
        if isinstance(line, bytes):
            self._account.set(max(0, self._account.size - _COPIES * len(line)))

    async def _answer(self, line: bytes | Oversize) -> bytes:
        try:
            if isinstance(line, Oversize):
                raise parse.refuse_oversize(line, "the control socket", MAX_REQUEST)
            if not line.strip():
                return b""
            try:
                id, name, params, _ = parse.open_request(parse.read_from_client(line)[0])
            except RecursionError:
                raise parse.refuse_too_deep(line) from None
        except parse.Refusal as refusal:
            return refusal.reply()
        self._open, self._repetition = (id, name), (name, params)
        if HOLD.is_on and not re.fullmatch(_NEVER_HELD, name):
            await HOLD.lifted()
        self._repetition = None
        ok, body = await self._call(name, params)
        self._open = None
        return jsonrpc.response(id, ok, body) if id else b""

    async def _call(self, name: str, params: jsonrpc.Json) -> tuple[bool, bytes]:
        project_of_request.cache_clear()
        try:
            if name not in METHODS:
                self.daemon.load_methods()
            if name not in METHODS:
                fault = f"no method is named '{name}'{suggest(name, list(METHODS))}"
                return False, jsonrpc.error(METHOD_NOT_FOUND, fault)
            params_type, function = METHODS[name]
            if self.stopping.is_set() and not name.startswith("daemon/"):
                raise McpdError("the daemon is stopping", "daemon_exited")
            result = await function(self, _read_params(params, params_type))
            return True, jsontext.encode(result)
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            return False, jsontext.encode(own_error("bad_input", f"bad params for {name}: {error}"))
        except McpdError as error:
            return False, jsontext.encode(own_error(error.reason, str(error)))
        except Exception as error:  # The caller is owed an answer even for a fault of mcpd's own.
            asyncio.get_running_loop().call_exception_handler(
                {"message": f"{name} failed", "exception": error}
            )
            return False, jsonrpc.error(
                INTERNAL_ERROR, f"{name} failed: {error!r}", {"reason": "internal"}
            )


def _read_params(params: jsonrpc.Json, params_type: type[P]) -> P:
    value = jsonrpc.decode(params) or {}
    if _ESCAPED_SURROGATE.search(params):
        _check_text(value)
    return msgspec.convert(value, params_type)


def _check_text(params: object) -> None:
    """Refuses half of a surrogate pair, which no path, variable or log line can hold."""
    unchecked = [params]
    while unchecked:
        value = unchecked.pop()
        if isinstance(value, dict):
            unchecked += [*value, *value.values()]
        elif isinstance(value, list):
            unchecked += value
        elif isinstance(value, str) and (found := re.search(_LONE_SURROGATE, value)):
            raise msgspec.ValidationError(f"{found[0]!a} is half of a character")
