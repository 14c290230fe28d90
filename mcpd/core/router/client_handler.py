"""What a router does with its clients' calls and notifications, and when a client goes."""

from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.router.unplaced_clients import UnplacedClients
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.state import Call, Listen
from mcpd.wire import jsonrpc

# Sent as notifications, these would confuse a session that others share.
_KEPT_BACK = ("initialize", "tools/", "resources/", "logging/", "server/", "subscriptions/")


class ClientHandler:
    def __init__(
        self,
        table: CallTable,
        dispatcher: Dispatcher,
        unplaced: UnplacedClients,
        suspended: SuspendedCalls,
    ) -> None:
        self._table = table
        self._dispatcher = dispatcher
        self._unplaced = unplaced
        self._suspended = suspended

    def version_for(self, requested: str) -> str:
        session = self._dispatcher.session
        return session.handshake.version_for(requested) if session else requested

    def on_request(self, call: Call) -> None:
        self._table.restart_clock(call)
        client = call.client
        if client.is_placeable and call.method == "initialize" and not client.has_called:
            client.hold()  # The client may have tried the modern era first, and given that up.
        if client.is_held:
            self._unplaced.on_call(call)
        else:
            self._dispatcher.admit(call)

    def on_notification(self, call: Call) -> None:
        if call.method == "notifications/cancelled":
            self._cancel(call)
        elif call.method == "notifications/initialized":
            self._unplaced.on_initialized(call.client)
        elif call.method == "notifications/roots/list_changed":
            self._unplaced.on_roots_changed(call.client)
        elif call.method == "notifications/progress":
            # Progress can only be about a legacy server's question, whose token was passed on.
            session = self._dispatcher.session
            if call.client.questions and session and not session.handshake.modern:
                self._dispatcher.admit(call)
        elif not call.method.startswith(_KEPT_BACK):
            self._dispatcher.admit(call)

    def _cancel(self, cancellation: Call) -> None:
        cancelled = self._table.named_by(cancellation)
        if isinstance(cancelled, Listen):
            self._table.subscriptions.remove_listen(cancelled)
            self._dispatcher.sync()
        elif cancelled:
            reason = jsonrpc.string(cancellation.fields.get("reason"))
            self._dispatcher.cancel(cancelled, reason or "cancelled by the client")

    def on_listens_ended(self, event: events.ListensEnded) -> None:
        cause = f"{self._table.policy.name} was stopped"
        self._table.close_listens(event.client, "server_exited", cause)
        self._dispatcher.sync()

    def on_input_closed(self, event: events.ClientInputClosed | events.ClientLeft) -> None:
        self._table.close_input(event.client)
        self._suspended.on_input_closed(event.client)

    def on_left(self, event: events.ClientLeft) -> None:
        client = event.client
        self._table.remove_client(client)
        self._unplaced.forget(client)
        for call in [*client.calls, *client.parked]:
            self._dispatcher.cancel(call, "the client has left")
        self.on_input_closed(event)
        self._suspended.drop(client)
        self._dispatcher.sync()
