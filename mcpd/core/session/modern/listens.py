"""The `subscriptions/listen` streams that are open at a modern server.

A modern client's listen is relayed. For legacy clients mcpd holds its own: one for the list
changes, and one for each subscribed URI.
"""

from mcpd.core.capture import TO_CLIENT
from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge, fanout
from mcpd.core.session.handshake import own_meta
from mcpd.core.session.record import SessionRecord
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call, Listen
from mcpd.core.subscriptions import covering
from mcpd.wire import jsonrpc
from mcpd.wire.errors import METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Json, Members, build, member, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import ACKNOWLEDGED, LIST_CHANGES, LISTEN, RESOURCE_UPDATED

# What a stream is for: a client's listen, a subscribed URI, or the list changes.
_Purpose = Listen | str
_LIST_CHANGES = ""

_REOPEN_DELAY = 1.0


class Listens:
    def __init__(self, table: CallTable, handshake: Handshake) -> None:
        self._table = table
        self._subscriptions = table.subscriptions
        kinds = [kind for kind in LIST_CHANGES.values() if handshake.offers(kind, "listChanged")]
        self._list_filter = {f"{kind}ListChanged": True for kind in kinds}
        self._purposes: dict[bytes, _Purpose] = {}
        self._upstream_ids: dict[_Purpose, bytes] = {}
        # By URI, these `resources/subscribe` requests wait for the stream's acknowledgement.
        self._unacknowledged: dict[str, list[Call]] = {}
        self._to_reopen: list[str] = []
        self._subscriptions.mark_changed(_LIST_CHANGES)

    def save(self, record: SessionRecord) -> None:
        for purpose, upstream_id in self._upstream_ids.items():
            if isinstance(purpose, Listen):
                call = purpose.call
                record.clients_listens.setdefault(call.client.name, {})[call.id] = upstream_id
            else:
                record.own_listens[purpose] = upstream_id

    def load(self, record: SessionRecord) -> None:
        """A stream that the record lacks is opened anew."""
        for uri, upstream_id in record.own_listens.items():
            self._purposes[upstream_id] = uri
        for listen in self._subscriptions.listens:
            of_client = record.clients_listens.get(listen.call.client.name, {})
            if listen.call.id in of_client:
                self._purposes[of_client[listen.call.id]] = listen
        self._upstream_ids = {purpose: id for id, purpose in self._purposes.items()}

    def subscribe(self, call: Call, uri: str) -> None:
        self.sync()
        if uri in self._unacknowledged:
            self._unacknowledged[uri].append(call)
        else:
            self._table.answer(call, True, b"{}")

    def sync(self) -> None:
        for purpose in self._subscriptions.take_changes():
            is_open = purpose in self._upstream_ids
            if self._is_wanted(purpose) and not is_open:
                self._open(purpose)
            elif is_open and not self._is_wanted(purpose):
                self._close(purpose)

    def _is_wanted(self, purpose: _Purpose) -> bool:
        if isinstance(purpose, Listen):
            return purpose in self._subscriptions.listens
        if purpose == _LIST_CHANGES:
            return bool(self._list_filter)
        return purpose in self._subscriptions.clients_by_uri

    def _open(self, purpose: _Purpose) -> None:
        table = self._table
        upstream_id = self._upstream_ids[purpose] = table.next_upstream_id()
        self._purposes[upstream_id] = purpose
        if isinstance(purpose, Listen):
            call = purpose.call
            meta = call.meta
            if not call.modern:
                meta = meta | bridge.modern_meta(call, table.policy)
            params = jsonrpc.with_meta(call.fields, meta)
            table.pass_on(jsonrpc.request(upstream_id, LISTEN, params))
            return
        wanted = encode({"resourceSubscriptions": [purpose]})
        if purpose == _LIST_CHANGES:
            wanted = encode(self._list_filter)
        params = jsonrpc.with_meta({"notifications": wanted}, own_meta(table.policy))
        self._unacknowledged[purpose] = []
        table.tell_server(jsonrpc.request(upstream_id, LISTEN, params))

    def _close(self, purpose: _Purpose) -> None:
        upstream_id = self._upstream_ids[purpose]
        self._forget(upstream_id)
        if isinstance(purpose, str):
            self._settle(purpose, True, b"{}")
        self._table.tell_server(jsonrpc.cancellation(upstream_id, "nobody listens any more"))

    def _forget(self, upstream_id: bytes) -> _Purpose | None:
        purpose = self._purposes.pop(upstream_id, None)
        if purpose is not None:
            del self._upstream_ids[purpose]
        return purpose

    def _settle(self, uri: str, ok: bool, body: Json) -> None:
        for call in self._unacknowledged.pop(uri, ()):
            self._table.answer(call, ok, body)

    def _reopen(self) -> None:
        while self._to_reopen:
            self._subscriptions.mark_changed(self._to_reopen.pop())
        self.sync()

    # What the server sends

    def on_notification(self, upstream_id: bytes, method: str, params: Json) -> None:
        table = self._table
        purpose = self._purposes.get(upstream_id)
        if purpose is None:
            return
        if isinstance(purpose, Listen):
            # After a restart the client has had its acknowledgement already.
            if not (method == ACKNOWLEDGED and purpose.acknowledged):
                table.tell_listens([purpose], method, params)
            purpose.acknowledged = True
        elif method == ACKNOWLEDGED:
            self._on_acknowledged(purpose, params)
        elif method in LIST_CHANGES and purpose == _LIST_CHANGES:
            table.tell_legacy(table.clients, method, fanout.off_stream(params))
        elif method == RESOURCE_UPDATED and purpose in covering(
            string(member(params, "uri")) or ""
        ):
            clients = self._subscriptions.clients_by_uri.get(purpose, ())
            fanout.tell_subscribers(table, clients, fanout.off_stream(params))

    def _on_acknowledged(self, uri: str, params: Json) -> None:
        table = self._table
        line = jsonrpc.notification(ACKNOWLEDGED, params)
        table.capture.add(table.own.name, TO_CLIENT, line)
        if jsonrpc.elements(member(params, "notifications", "resourceSubscriptions")):
            self._settle(uri, True, b"{}")
        else:
            refusal = jsonrpc.error(METHOD_NOT_FOUND, f"the server sends no updates for {uri}")
            self._settle(uri, False, refusal)
            self.sync()  # This ends the stream, which its clients have now left.

    def on_end(self, upstream_id: bytes, ok: bool, body: Json) -> None:
        purpose = self._forget(upstream_id)
        if isinstance(purpose, Listen):
            self._subscriptions.remove_listen(purpose)
            if ok:
                body = purpose.marked(body)
            self._table.answer(purpose.call, ok, body, is_done=False)
        elif purpose is not None:
            if purpose not in self._unacknowledged:
                # The stream has worked until now, so it is worth another try.
                self._to_reopen.append(purpose)
                self._table.after(_REOPEN_DELAY, self._reopen)
            elif purpose == _LIST_CHANGES:
                self._list_filter = {}
            self._settle(purpose, ok, b"{}" if ok else body)

    def on_cancelled(self, upstream_id: bytes, fields: Members) -> None:
        listen = self._purposes.get(upstream_id)
        if not isinstance(listen, Listen):
            self.on_end(upstream_id, True, b"{}")
            return
        self._forget(upstream_id)
        self._subscriptions.remove_listen(listen)
        params = build(fields | {"requestId": listen.call.id})
        self._table.tell_listens([listen], "notifications/cancelled", params)
