"""A session with a legacy server: legacy requests are relayed, modern ones bridged."""

from collections import Counter
from functools import partial

from mcpd.core.capture import TO_CLIENT
from mcpd.core.client_port import ignore
from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.catalog import Catalog
from mcpd.core.session import bridge, fanout, handshake_mismatch
from mcpd.core.session.base import Session
from mcpd.core.session.legacy import url_elicitation
from mcpd.core.session.legacy.cancellation import Canceller
from mcpd.core.session.legacy.questions import Questions
from mcpd.core.session.legacy.roots import Roots
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.session.legacy.tasks import LegacyTasks
from mcpd.core.session.record import SessionRecord
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import OPEN, Call
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, member, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import (
    LIST_CHANGES,
    LOG_LEVELS,
    MODERN_REQUEST_KEYS,
    RESOURCE_UPDATED,
    RESUMABLE,
)

_DEFAULT_LOG_LEVEL = LOG_LEVELS.index("info")


class LegacySession(Session):
    def __init__(
        self, table: CallTable, handshake: Handshake, catalog: Catalog, suspended: SuspendedCalls
    ) -> None:
        super().__init__(table, handshake)
        del self.served["ping"]
        self.served["resources/subscribe"] = self._subscribe
        for method in ("tasks/get", "tasks/result", "tasks/cancel"):
            self.served[method] = self._forward_task_request
        self._tasks = LegacyTasks(self, catalog)
        self._suspended = suspended
        self._questions = Questions(table, self._tasks, self._suspended)
        self._canceller = Canceller(table)
        self._subscribed: set[str] = set()
        self._subscribing: dict[Call, str] = {}  # The subscriptions that are at the server.
        self._subscribing_count: Counter[str] = Counter()
        self._has_logging = "logging" in handshake.capabilities
        self._log_level: int | None = None
        self.roots = Roots(table)

    def begin(self) -> None:
        self.roots.on_ready()

    def on_renewed(self, handshake: Handshake) -> None:
        """A remote server's new session knows none of the subscriptions, nor the log level."""
        self.handshake, self._log_level = handshake, None
        self._subscribed.clear()
        self.table.subscriptions.on_session_started()
        self.catch_up()

    def save(self, record: SessionRecord) -> None:
        record.subscribed_uris = set(self._subscribed)
        record.log_level = self._log_level
        for part in (self.roots, self._tasks, self._questions):
            part.save(record)

    def load(self, record: SessionRecord) -> None:
        self._subscribed = set(record.subscribed_uris)
        self._log_level = record.log_level
        for part in (self.roots, self._tasks, self._questions):
            part.load(record)

    # Requests

    def handle(self, call: Call) -> None:
        if call.modern and (fault := bridge.fault_in_modern_request(call)):
            self.table.answer(call, False, fault)
            return
        if self._log_level or (call.log_level is not None and self._has_logging):
            self.lower_log_level(call)
        if call.method in self.served:
            self.served[call.method](call)
        elif call.method == "tools/call" and not call.tool.startswith(b'"'):
            self.table.refuse(call, "tools/call needs the name of a tool")
        elif call.modern:
            self._handle_modern(call)
        else:
            self._forward(call)

    def _handle_modern(self, call: Call) -> None:
        if refusal := url_elicitation.take_answers(call):
            self.table.answer(call, False, refusal)
        elif jsonrpc.is_null(call.fields.get("requestState")):
            self._tasks.prepare(call, self._forward)
        else:
            self._suspended.resume(call)

    def _forward_task_request(self, call: Call) -> None:
        self._tasks.on_request(call)
        self._forward(call)
        self._questions.on_task_request(call)

    def _forward(self, call: Call) -> None:
        table = self.table
        upstream_id = table.next_upstream_id()
        params = call.params
        if call.meta:
            meta = {key: text for key, text in call.meta.items() if key not in MODERN_REQUEST_KEYS}
            if call.token:
                meta["progressToken"] = upstream_id
            params = jsonrpc.with_meta(call.fields, meta)
        if "task" in call.fields:
            call.is_about_task = True
        table.submit(call, upstream_id, call.method, params)
        if call.modern and handshake_mismatch.may_go_modern(table, call):
            table.retain(call)
        else:
            call.drop_params()

    def on_reply(self, call: Call, ok: bool, body: Json) -> None:
        if call.is_about_task and self._tasks.on_reply(call, ok, body):
            return
        if call.modern:
            if not ok and call.is_open:
                error = handshake_mismatch.on_legacy_error(self.table, call, body)
                if error is None:
                    return  # The call is held, and goes to another process.
                body = error
            ok, body = bridge.modern_outcome(call, ok, body)
        elif not ok:
            url_elicitation.remember_required(call.client, body)
        if call.state is not OPEN:
            self._suspended.on_reply(call, ok, body)
        self.table.answer(call, ok, body)
        if call in self._subscribing:
            self._on_subscribed(call, ok)

    def cancel(self, call: Call, reason: str) -> None:
        self._tasks.on_cancelled(call)
        if call.upstream_id in self.table.sent:
            self._canceller.cancel(call, reason)
        else:
            self.table.release(call)
        self._suspended.on_cancelled(call)
        self._questions.on_cancelled(call.client)

    def on_crash(self) -> None:
        self._canceller.on_crash()

    # What the server sends by itself

    def on_notification(self, method: str, params: Json, request: bytes) -> None:
        table = self.table
        if method == "notifications/cancelled":
            id = bytes(member(params, "requestId"))
            self._questions.on_withdrawn(id)
            self.roots.on_withdrawn(id)
        elif method == "notifications/progress":
            if not self._tasks.on_progress(members(params)):
                super().on_notification(method, params, request)
        elif method in LIST_CHANGES:
            fanout.tell_list_change(table, method, params)
        elif method == RESOURCE_UPDATED:
            fanout.tell_update(table, params)
        elif method == url_elicitation.COMPLETE:
            url_elicitation.tell_complete(table, params)
        elif task := self._tasks.named_in(method, params):
            self._tasks.on_notification(task, method, params)
        elif method == fanout.LOG_MESSAGE:
            fanout.tell_legacy_log(table, params, request)
        else:
            super().on_notification(method, params, request)

    def on_question(self, id: bytes, method: str, params: Json, request: bytes) -> None:
        table = self.table
        if method != "roots/list":
            self._questions.on_question(id, method, params, request)
        elif table.policy.awaits_roots and self._has_one_modern_caller_with_roots():
            # The caller can be asked only through the call that it has open.
            self._questions.on_question(id, method, params, request)
            table.notify(events.RootsAsked())
        else:
            table.capture.add(table.own.name, TO_CLIENT, jsonrpc.request(id, method, params))
            self.roots.on_question(id)

    def _has_one_modern_caller_with_roots(self) -> bool:
        if len(self.table.callers) != 1:
            return False
        (client,) = self.table.callers
        if not client.declares("roots"):
            return False
        calls = (*client.calls, *client.parked)
        return any(call.modern and call.upstream_id and call.method in RESUMABLE for call in calls)

    # Subscriptions and the log level

    def _subscribe(self, call: Call) -> None:
        uri = self.add_uri(call)
        if uri in self._subscribed:
            self.table.succeed(call)
        elif uri:
            self._subscribing[call] = uri
            self._subscribing_count[uri] += 1
            self._forward(call)

    def _on_subscribed(self, call: Call, ok: bool) -> None:
        uri = self._subscribing.pop(call)
        self._subscribing_count[uri] -= 1
        if not self._subscribing_count[uri]:
            del self._subscribing_count[uri]
        if ok:
            self._subscribed.add(uri)
        self.table.subscriptions.mark_changed(uri)
        self.sync()

    def sync(self) -> None:
        subscriptions = self.table.subscriptions
        for uri in subscriptions.take_changes():
            # The reply to a client's own request brings its URI back here.
            if not isinstance(uri, str) or uri in self._subscribing_count:
                continue
            if subscriptions.is_wanted(uri) and uri not in self._subscribed:
                self._subscribed.add(uri)
                self.ask("resources/subscribe", {"uri": encode(uri)}, partial(self._on_synced, uri))
            elif not subscriptions.is_wanted(uri) and uri in self._subscribed:
                self._subscribed.remove(uri)
                self.ask("resources/unsubscribe", {"uri": encode(uri)}, ignore)

    def _on_synced(self, uri: str, ok: bool, body: Json) -> None:
        """After a refusal, the next client to subscribe must get the server's own answer."""
        if not ok:
            self._subscribed.discard(uri)
            said = string(member(body, "message"))
            self.table.note(f"the server refused a subscription to {uri}: {said}")

    def lower_log_level(self, call: Call | None = None) -> None:
        """The server logs for its most curious client, and mcpd filters for the others."""
        if call and call.method == "logging/setLevel":
            return  # The client's new level is not known yet.
        if call and self._log_level is not None:
            clients = [call.client]  # The others have been taken into account before.
        else:
            clients = list(self.table.clients)
        levels = [client.log_level for client in clients if client.log_level is not None]
        if call and call.log_level is not None and self._has_logging:
            levels.append(call.log_level)
        if not levels and self._log_level is None:
            return
        if any(client.legacy and client.log_level is None for client in clients):
            levels.append(_DEFAULT_LOG_LEVEL)
        if levels and (self._log_level is None or min(levels) < self._log_level):
            self._log_level = min(levels)
            self.ask("logging/setLevel", {"level": encode(LOG_LEVELS[self._log_level])}, ignore)
