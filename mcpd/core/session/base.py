"""What the sessions of both eras have in common.

Many clients share one handshake, so mcpd itself answers the requests that concern only a client's
own session: `initialize`, the log level, and subscriptions. `LocalResponder` does that, also while
no process runs. A `Session` adds a running process, to which it sends everything else. Its subclass
for the server's era relays a client of that era, and translates for a client of the other.

What must stay true: the server is told what any client needs, such as the lowest log level, and
each client hears only what it has asked for itself.
"""

from collections.abc import Callable
from math import inf

from mcpd.core import requests
from mcpd.core.router.call_table import CallTable
from mcpd.core.session.record import SessionRecord
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call, Listen, OnReply
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.protocol import LISTEN

MAX_SUBSCRIPTIONS = 10_000  # The limit counts for each client.


class LocalResponder:
    """Answers the requests that concern only a client's own session. `served` lists them."""

    def __init__(self, table: CallTable, handshake: Handshake) -> None:
        self.table = table
        self.handshake = handshake
        self.served: dict[str, Callable[[Call], None]] = {
            "initialize": self._initialize,
            "server/discover": self._discover,
            "ping": table.succeed,
            "logging/setLevel": self._set_level,
            "resources/unsubscribe": self._unsubscribe,
            LISTEN: self._listen,
        }

    def sync(self) -> None:
        """Clients' subscriptions have changed."""

    def lower_log_level(self) -> None:
        """A client may want more of the log than the server sends."""

    def has_room(self, call: Call) -> bool:
        if len(call.client.uris) + len(call.client.listens) < MAX_SUBSCRIPTIONS:
            return True
        self.table.answer_own_error(
            call, "overloaded", f"a client may have {MAX_SUBSCRIPTIONS:,} subscriptions"
        )
        return False

    def uri_of(self, call: Call) -> str | None:
        uri = string(call.fields.get("uri"))
        if not uri:
            self.table.refuse(call, "uri must be a string, and not empty")
        return uri or None

    def add_uri(self, call: Call) -> str | None:
        """Subscribes at once, since an update can overtake the reply."""
        uri = self.uri_of(call)
        if uri is None or not self.has_room(call):
            return None
        if uri not in call.client.uris:
            call.new_uri = uri
        self.table.subscriptions.subscribe(call.client, uri)
        return uri

    def make_listen(self, call: Call) -> Listen:
        """From here on the request is no call in flight."""
        self.table.release(call)
        return requests.read_listen(call)

    def _initialize(self, call: Call) -> None:
        requests.introduce(call)
        requested = string(call.fields.get("protocolVersion"))
        call.client.speak(self.handshake.version_for(requested))
        self.table.succeed(call, self.handshake.as_initialize(requested, self.table.policy.name))

    def _discover(self, call: Call) -> None:
        self.table.succeed(call, self.handshake.as_discover(self.table.policy.name))

    def _set_level(self, call: Call) -> None:
        if requests.take_log_level(self.table, call):
            self.lower_log_level()
            self.table.succeed(call)

    def _unsubscribe(self, call: Call) -> None:
        if (uri := self.uri_of(call)) is not None:
            self.table.subscriptions.unsubscribe(call.client, uri)
            self.sync()
            self.table.succeed(call)

    def _listen(self, call: Call) -> None:
        if not jsonrpc.is_object(call.fields.get("notifications", b"")):
            self.table.refuse(call, "notifications must be an object")
            return
        if not self.has_room(call):
            return
        listen = self.make_listen(call)
        listen.lists = listen.lists.intersection(self.handshake.capabilities)
        if not self.handshake.offers("resources", "subscribe"):
            listen.uris = frozenset()
        self.table.subscriptions.add_listen(listen)
        self.sync()
        self.table.acknowledge(listen, listen.uris)


class Session(LocalResponder):
    """One initialized process. A session ends with it, so nothing late can reach the next."""

    # Of the calls that were sent and then cancelled or timed out: when that last happened, and when
    # the latest of them had begun. The probe goes by these.
    last_abandoned_at = last_abandoned_start = -inf

    def on_abandoned(self, call: Call) -> None:
        self.last_abandoned_at = self.table.now
        self.last_abandoned_start = max(self.last_abandoned_start, call.started)

    def catch_up(self) -> None:
        """Tells this process what the connected clients have asked of earlier ones."""
        self.sync()
        self.lower_log_level()

    def begin(self) -> None:
        """The process has just been greeted. A session that goes on from a record gets `load`."""

    def can_carry(self, call: Call, keeps_streams: bool) -> bool:
        """Whether the reply to an open call would find it in a session that has loaded this one."""
        is_at_server = self.table.sent.get(call.upstream_id) is call
        return keeps_streams and is_at_server and bool(call.tool) and not call.is_about_task

    def save(self, record: SessionRecord) -> None:
        """Adds to the record what only this era has."""

    def load(self, record: SessionRecord) -> None:
        """Goes on from where the session that has saved the record was."""

    def handle(self, call: Call) -> None:
        """A client's request has its turn."""

    def ask(self, method: str, fields: Members, on_reply: OnReply, captured: bool = True) -> Call:
        """Sends a request of mcpd's own, in the form of the server's era."""
        params = build(fields) if fields else b""
        return self.table.ask_server(method, params, on_reply, captured)

    def cancel(self, call: Call, reason: str) -> None:
        """Nobody waits for this call any more."""

    def on_reply(self, call: Call, ok: bool, body: Json) -> None:
        self.table.answer(call, ok, body)

    def on_other_reply(self, upstream_id: bytes, ok: bool, body: Json) -> None:
        """A reply to no call in flight: late, doubled or made up."""

    def on_notification(self, method: str, params: Json, request: bytes) -> None:
        """`request` is the one on whose stream it came, if the transport has streams."""
        table = self.table
        if method == "notifications/progress":
            fields = members(params)
            call = table.sent.get(jsonrpc.upstream_id(fields.get("progressToken")))
            if call and call.is_open:
                table.restart_clock(call)
                self.tell_progress(call, fields)
            return
        call = table.sent.get(request)
        if not request or (call and call.client is table.own):
            table.tell_legacy(table.clients, method, params)
        elif call and call.is_open:
            table.emit(call.client, jsonrpc.notification(method, params), call.id)

    def tell_progress(self, call: Call, fields: Members) -> None:
        if call.token:
            params = build(fields | {"progressToken": call.token})
            line = jsonrpc.notification("notifications/progress", params)
            self.table.emit(call.client, line, call.id if call.is_open else b"")

    def on_crash(self) -> None:
        """The process has ended, and nobody asked it to."""
