"""What the server sends: replies find their calls, and the rest goes to the session or the log."""

from collections.abc import Callable

from mcpd.core.capture import TO_CLIENT
from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.catalog import Catalog
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.session import bridge
from mcpd.core.session.handshake import Handshaker
from mcpd.core.session.legacy.session import LegacySession
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpd.wire.framer import Oversize
from mcpd.wire.jsonrpc import Envelope, Json
from mcpd.wire.protocol import LIST_CHANGES, QUESTIONS
from mcpd.wire.recovery import recover_id

_NO_MEMORY = "the daemon had no memory left for it"


class ServerReader:
    def __init__(self, table: CallTable, dispatcher: Dispatcher, catalog: Catalog) -> None:
        self._table = table
        self._dispatcher = dispatcher
        self._catalog = catalog
        self.has_served = False
        self.last_heard = 0.0
        self.handshaker: Handshaker | None = None  # None once the handshake has ended.

    def greet(self, done: Callable[[Handshake], None]) -> None:
        self.handshaker = Handshaker(self._table, done)

    def on_ready(self) -> None:
        self.handshaker, self.last_heard = None, self._table.now

    def on_exit(self) -> None:
        self.handshaker, self.has_served = None, False

    def on_lines(self, event: events.UpstreamLines) -> None:
        table = self._table
        for line in event.lines:
            if not isinstance(line, bytes):
                limit = table.policy.max_reply
                cause = "it is past max_reply" if line.size > limit else _NO_MEMORY
                table.note(f"dropped a line of {line.size:,} bytes: {cause}")
                self._fail_oversize(line)
                continue
            try:
                message, stray = parse.read_from_server(line, table.answered_at_server)
                if message is None:
                    self._on_other_line(line, event.request)
                elif not self._on_message(message, event.request):
                    table.keep_in_log(line)
                elif stray:
                    table.keep_in_log(stray)
            except RecursionError:
                table.note("dropped a line that is nested too deeply")
                self._fail_unreadable(line, parse.too_deep("reply"))
            except MemoryError:
                table.note(f"dropped a line of {len(line):,} bytes: {_NO_MEMORY}")
                self._fail_unreadable(line, parse.no_memory("reply", len(line)))

    def _on_other_line(self, line: bytes, request: bytes) -> None:
        """Takes a line that is not one message: a batch, a broken reply, or mere output."""
        if b'"jsonrpc"' in line:
            members = parse.batch_members(line)
            if members and all(map(jsonrpc.is_object, members)):
                self.on_lines(events.UpstreamLines([*members], request))
                return
            error = jsonrpc.error(INTERNAL_ERROR, "the server's reply is not valid JSON")
            self._fail_unreadable(line, error)
        if line:
            self._table.keep_in_log(line)
        if self.handshaker:
            self.handshaker.on_stray(line)

    def on_request_failed(self, event: events.UpstreamRequestFailed) -> None:
        self.last_heard = self._table.now
        if call := self._table.sent.get(event.request):
            self._on_reply(call, False, event.error)
        elif session := self._dispatcher.session:
            session.on_other_reply(event.request, False, event.error)

    def _fail_oversize(self, line: Oversize) -> None:
        """Whoever waits gets an error: a client for a reply, and the server for a request."""
        table = self._table
        limit, name = table.policy.max_reply, table.policy.name
        id, is_response = recover_id(line)
        if is_response:
            error = parse.too_large("reply", line.size, "max_reply", limit, name)
            self._fail_unreadable(line, error)
        elif id and b'"method"' in line.head:
            error = parse.too_large("request", line.size, "max_reply", limit, name)
            table.answer_server(id, False, error, own=True)

    def _fail_unreadable(self, line: bytes | Oversize, error: bytes) -> None:
        id, is_response = recover_id(line)
        if is_response and (call := self._table.sent.get(jsonrpc.upstream_id(id))):
            self._on_reply(call, False, error)

    def _on_message(self, message: Envelope, request: bytes) -> bool:
        """Returns False if it is no JSON-RPC after all."""
        table, method = self._table, message.method
        session = self._dispatcher.session
        self.last_heard = table.now
        id = b"" + message.id or b"null"
        if method is None and id != b"null" and (message.result or message.error):
            ok, body = message.outcome()
            if call := table.sent.get(id) or table.sent.get(jsonrpc.upstream_id(id)):
                self._on_reply(call, ok, body)
            elif session:
                session.on_other_reply(id, ok, body)
            return True
        if not isinstance(method, str) or len(method) > parse.MAX_METHOD:
            return False
        params = message.params if jsonrpc.is_object(message.params) else b""
        if id != b"null":
            self._on_request(id, method, params, request)
            return True
        if method in LIST_CHANGES:
            self._catalog.on_change(LIST_CHANGES[method])
        if session:
            session.on_notification(method, params, request)
        return True

    def _on_request(self, id: bytes, method: str, params: Json, request: bytes) -> None:
        table, session = self._table, self._dispatcher.session
        if method == "ping":
            table.answer_server(id, True, b"{}")
            return
        # A client's own handshake may have offered more than questions, such as tasks to poll.
        is_for_client = method in QUESTIONS or table.policy.introduction
        if isinstance(session, LegacySession) and is_for_client:
            session.on_question(id, method, params, request)
            return
        # The rest is for no client, and is answered even before the handshake has ended.
        table.capture.add(table.own.name, TO_CLIENT, jsonrpc.request(id, method, params))
        if method == "roots/list" and table.policy.roots:
            table.answer_server(id, True, table.policy.roots, own=True)
        else:
            error = jsonrpc.error(METHOD_NOT_FOUND, f"mcpd cannot answer {method}")
            table.answer_server(id, False, error, own=True)

    def _on_reply(self, call: Call, ok: bool, body: Json) -> None:
        table, session = self._table, self._dispatcher.session
        if call.client is not table.own:
            self.has_served = True
        if ok and call.method == "tools/list" and table.policy.hides_tools:
            body = bridge.visible_tools(body, table.policy)
            if table.policy.pin and call.client is not table.own:
                body = self._catalog.screen_page(body)
        if session:
            session.on_reply(call, ok, body)
        else:
            table.answer(call, ok, body)
