"""What clients send: requests become calls, and answers and cancellations find theirs."""

from contextlib import suppress

from mcpd.core import fanout, requests
from mcpd.core.capture import TO_SERVER
from mcpd.core.router import events
from mcpd.core.router.call_table import Exchange
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.router.unplaced_clients import Holding
from mcpd.core.session.legacy.suspended_calls import Parking
from mcpd.core.state import NOTIFICATION, Batch, Call, ClientState, Listen
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INTERNAL_ERROR
from mcpd.wire.recovery import recover_id

# These count for each client.
MAX_OPEN_CALLS = 20_000
_MAX_RETAINED = 128 << 20

# Sent as notifications, these would confuse a session that others share.
_KEPT_BACK = ("initialize", "tools/", "resources/", "logging/", "server/", "subscriptions/")


class ClientReader:
    def __init__(
        self, exchange: Exchange, dispatcher: Dispatcher, holding: Holding, parking: Parking
    ) -> None:
        self._exchange = exchange
        self._dispatcher = dispatcher
        self._holding = holding
        self._parking = parking

    def on_lines(self, event: events.ClientLines) -> None:
        exchange, client = self._exchange, event.client
        for line in event.lines:
            try:
                if not isinstance(line, bytes):
                    raise parse.refuse_oversize(line, "max_request", exchange.policy.max_request)
                if line and not line.isspace():
                    self._on_line(client, line, None)
            except parse.BatchRefusal as refusal:
                assert isinstance(line, bytes)
                self._on_batch(client, line, refusal)
            except parse.Refusal as refusal:
                self._refuse(client, refusal, None)

    def _refuse(self, client: ClientState, refusal: parse.Refusal, batch: Batch | None) -> None:
        request = b"" if refusal.is_response else refusal.id
        if batch:
            self._exchange.add_to_batch(batch, refusal.reply(), request)
        else:
            self._exchange.emit(client, refusal.reply(), request)
        if refusal.is_response and refusal.id in client.questions:
            client.questions.pop(refusal.id)(False, refusal.error)

    def _on_batch(self, client: ClientState, line: bytes, refusal: parse.BatchRefusal) -> None:
        """Serves each member as if it had come alone. `refusal` is for the other revisions."""
        version, session = client.version, self._dispatcher.session
        if version and session:
            version = session.handshake.version_for(version)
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
        self._exchange.leave_batch(batch)

    def on_listens_ended(self, event: events.ListensEnded) -> None:
        exchange = self._exchange
        for listen in list(event.client.listens):
            exchange.subscriptions.remove_listen(listen)
            if listen.acknowledged:
                exchange.answer(listen.call, True, fanout.closing_result(listen), is_done=False)
            else:
                cause = f"{exchange.policy.name} was stopped"
                exchange.answer_own_error(listen.call, "server_exited", cause)
        if session := self._dispatcher.session:
            session.sync()

    def on_input_closed(self, event: events.ClientInputClosed | events.ClientLeft) -> None:
        client = event.client
        client.input_closed = True
        error = jsonrpc.error(INTERNAL_ERROR, "the client can no longer answer")
        while client.questions:
            _, on_answer = client.questions.popitem()
            on_answer(False, error)
        self._parking.on_input_closed(client)

    def on_left(self, event: events.ClientLeft) -> None:
        client = event.client
        self._exchange.remove_client(client)
        self._holding.forget(client)
        for call in [*client.calls, *client.parked]:
            self._dispatcher.cancel(call, "the client has left")
        self.on_input_closed(event)
        self._parking.drop(client)
        if session := self._dispatcher.session:
            session.sync()

    def restore(self, client: ClientState, lines: list[bytes]) -> None:
        for line in lines:
            with suppress(parse.Refusal, RecursionError):
                message, _ = parse.read_from_client(line)
                call = requests.open_call(client, message, 0)
                requests.restore(call, self._exchange.subscriptions)
        client.served = True
        # A late answer to one of the last daemon's questions must fit none of this one's.
        client.questions_asked = int(self._exchange.now * 1000)

    def _on_line(self, client: ClientState, line: bytes, batch: Batch | None) -> None:
        exchange = self._exchange
        try:
            message, line = parse.read_from_client(line)
            exchange.capture.add(client.name, TO_SERVER, line)
            if message.method is None and (message.result or message.error):
                if on_answer := client.questions.pop(bytes(message.id), None):
                    on_answer(*message.outcome())
                return
            call = requests.open_call(client, message, exchange.now)
        except RecursionError:
            raise parse.refuse_too_deep(line) from None
        except MemoryError:
            raise parse.Refusal(parse.no_memory("request", len(line)), *recover_id(line)) from None
        if call.state is NOTIFICATION:
            self._on_notification(call)
            return
        if call.method == "tools/call":
            if exchange.policy.hides_tools:
                requests.screen_tool(call, exchange.policy)
        elif call.method == "initialize" and not batch:
            # A batch may follow before this is answered.
            client.version = jsonrpc.string(call.fields.get("protocolVersion"))
        if batch:
            _join_batch(call, batch)
        client.calls[call] = None
        if client.has_cancelled:
            client.by_id[call.id] = call
        if exchange.policy.timeout:
            call.deadline = exchange.now + exchange.policy.timeout
            if call.deadline < exchange.survey_at:  # This spares most calls a function call.
                exchange.set_deadline(call, call.deadline)
        open_calls = len(client.calls) + len(client.lingering)
        if open_calls > MAX_OPEN_CALLS or client.retained > _MAX_RETAINED:
            exchange.answer_own_error(call, "overloaded", "this client has too many calls open")
        elif client.is_held:
            self._holding.on_call(call)
        else:
            self._dispatcher.admit(call)

    def _on_notification(self, call: Call) -> None:
        if call.method == "notifications/cancelled":
            id = bytes(call.fields.get("requestId", b"null"))
            reason = jsonrpc.string(call.fields.get("reason")) or "cancelled by the client"
            self._cancel(call.client, id, reason)
        elif call.method == "notifications/initialized":
            self._holding.on_initialized(call.client)
        elif call.method == "notifications/roots/list_changed":
            self._holding.on_roots_changed(call.client)
        elif call.method == "notifications/progress":
            # It can only be about a legacy server's question, whose token was passed on as it was.
            session = self._dispatcher.session
            if call.client.questions and session and not session.handshake.modern:
                self._dispatcher.admit(call)
        elif not call.method.startswith(_KEPT_BACK):
            self._dispatcher.admit(call)

    def _cancel(self, client: ClientState, id: bytes, reason: str) -> None:
        if not client.has_cancelled:
            client.has_cancelled = True
            # A parked call's id is free again, so an open call with that id is the one meant.
            client.by_id.update((call.id, call) for call in (*client.parked, *client.calls))
        cancelled = client.by_id.get(id)
        if isinstance(cancelled, Listen):
            self._exchange.subscriptions.remove_listen(cancelled)
            if session := self._dispatcher.session:
                session.sync()
        elif cancelled:
            self._dispatcher.cancel(cancelled, reason)


def _join_batch(call: Call, batch: Batch) -> None:
    requests.check_fits_batch(call)
    call.batch = batch
    batch.open += 1
