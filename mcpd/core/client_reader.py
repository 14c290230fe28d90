"""Reads what a client sends, the same for one server and for a group.

Each line ends in one of four ways. A bad one is refused here, since it could kill a server that
others share. An answer finds its question at the port. A notification goes to the handler. A
request is entered at the port, and then goes to the handler as an open call.

Each member of a batch is served as if it had come alone, and the port gathers the replies.
"""

from collections.abc import Iterator
from typing import Protocol

from mcpd.core import requests
from mcpd.core.capture import TO_SERVER
from mcpd.core.client_port import ClientPort
from mcpd.core.router.events import ClientLines
from mcpd.core.state import NOTIFICATION, Batch, Call, ClientState
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INVALID_REQUEST
from mcpd.wire.protocol import LISTEN
from mcpd.wire.recovery import recover_id


class RequestHandler(Protocol):
    """What stands behind a port: one server's router, or a group."""

    def on_request(self, call: Call) -> None: ...

    def on_notification(self, call: Call) -> None: ...

    def version_for(self, requested: str) -> str:
        """The revision that a client which has asked for this one is to speak."""


class ClientReader:
    def __init__(self, port: ClientPort, handler: RequestHandler) -> None:
        self._port = port
        self._handler = handler

    def on_lines(self, event: ClientLines) -> None:
        client = event.client
        for line in event.lines:
            try:
                if not isinstance(line, bytes):
                    policy = self._port.policy
                    raise parse.refuse_oversize(
                        line, "max_request", policy.max_request, policy.name
                    )
                if line and not line.isspace():
                    self._on_line(client, line, None)
            except parse.BatchRefusal as refusal:
                assert isinstance(line, bytes)
                self._on_batch(client, line, refusal)
            except parse.Refusal as refusal:
                self._refuse(client, refusal, None)

    def restored_calls(self, client: ClientState, lines: list[bytes]) -> Iterator[Call]:
        """The requests that built a client's last session. None of them is entered at the port."""
        for line in lines:
            try:
                call = requests.open_call(client, parse.read_from_client(line)[0], self._port.now)
            except (parse.Refusal, RecursionError):
                continue
            if call.is_open:
                yield call
        self._port.on_restored(client)

    def _on_line(self, client: ClientState, line: bytes, batch: Batch | None) -> None:
        port = self._port
        try:
            message, line = parse.read_from_client(line)
            if port.tap:
                port.tap.add(client.name, TO_SERVER, line)
            if message.method is None and (message.result or message.error):
                port.on_answer(client, bytes(message.id), *message.outcome())
                return
            call = requests.open_call(client, message, port.now)
        except RecursionError:
            raise parse.refuse_too_deep(line) from None
        except MemoryError:
            raise parse.Refusal(parse.no_memory("request", len(line)), *recover_id(line)) from None
        if call.state is NOTIFICATION:
            self._handler.on_notification(call)
            return
        if call.method == "tools/call":
            if port.policy.hides_tools:
                requests.screen_tool(call, port.policy)
        elif call.method == "initialize" and not batch:
            client.speak(jsonrpc.string(call.fields.get("protocolVersion")))  # A batch may follow.
        elif call.method == "server/discover" and port.policy.refuses_pooling:
            requests.refuse_pooling(call)
        if batch:
            _join_batch(call, batch)
        if port.enter(call):
            self._handler.on_request(call)

    def _on_batch(self, client: ClientState, line: bytes, refusal: parse.BatchRefusal) -> None:
        """`refusal` is for a client of a revision that has no batches."""
        version = client.version and self._handler.version_for(client.version)
        try:
            members = parse.read_batch(line, version, refusal)
        except parse.Refusal as whole_refusal:
            self._refuse(client, whole_refusal, None)
            return
        batch = Batch(client)
        for member in members:
            try:
                self._on_line(client, member, batch)
            except parse.Refusal as members_refusal:
                self._refuse(client, members_refusal, batch)
        self._port.leave_batch(batch)

    def _refuse(self, client: ClientState, refusal: parse.Refusal, batch: Batch | None) -> None:
        request = b"" if refusal.is_response else refusal.id
        if batch:
            self._port.add_to_batch(batch, refusal.reply(), request)
        else:
            self._port.emit(client, refusal.reply(), request)
        if refusal.is_response:
            self._port.on_answer(client, refusal.id, False, refusal.error)


def _join_batch(call: Call, batch: Batch) -> None:
    if call.modern or call.method in ("initialize", LISTEN):
        cause = "neither initialize nor a modern request may be part of a batch"
        raise parse.Refusal(jsonrpc.error(INVALID_REQUEST, cause), call.id)
    call.batch = batch
    batch.open += 1
