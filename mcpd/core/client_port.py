"""The side that faces clients, the same for one server and for a group.

`ClientReader` turns a client's lines into calls, and enters them here. Whatever stands behind the
port, a router or a group, does the work, and then speaks to the client only through these methods.
The lines gather in `deliveries`, until the router or the group takes its output.

A call has these states, and `Call.become` allows no other step:

                  answer                 park
        OPEN ──────────────▶ ANSWERED ──────────▶ PARKED
         │ ▲                    │                  │  │
         │ └────────────────────┼──── reopen ──────┘  │
         │                      ▼                     │
         └───── abandon ──▶ CANCELLED ◀───────────────┘

A parked call was answered `input_required`, and its client's retry reopens it. A call that times
out is answered, and then abandoned. A notification is a call that has no state but its own.

What must stay true:

- A request gets one answer at most, under its own id. Only `reply` sends one, to an open call.
- Every delivery names the client's request that it belongs to, where that is known.
- A client's `calls`, `parked`, `lingering`, `by_id` and `questions` are written only here, and so
  are the port's own fields.
- Relaying a message makes no task, future or timer.
"""

from collections.abc import Callable, Iterable
from typing import Any

from mcpd.core.capture import TO_CLIENT, Capture
from mcpd.core.router.events import Delivery, Event
from mcpd.core.session import bridge
from mcpd.core.state import (
    ANSWERED,
    OPEN,
    Batch,
    Call,
    CallState,
    ClientState,
    Listen,
    OnReply,
    Policy,
)
from mcpd.core.subscriptions import Subscriptions
from mcpd.core.timers import Timers
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, INVALID_PARAMS, own_error
from mcpd.wire.jsonrpc import Json
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import ACKNOWLEDGED, LIST_CHANGES

# Each client has the following limits to itself.
MAX_OPEN_CALLS = 20_000
MAX_RETAINED = 128 << 20

Handlers = dict[type[Event], Callable[[Any], None]]

CANNOT_ANSWER = jsonrpc.error(INTERNAL_ERROR, "the client can no longer answer")


def ignore(ok: bool, body: Json) -> None:
    """Takes the reply to a request whose answer changes nothing."""


class ClientPort:
    def __init__(self, policy: Policy, capture: Capture | None = None) -> None:
        self.policy = policy
        self.now = 0.0
        self.timers = Timers()
        self.clients: dict[ClientState, None] = {}
        self.subscriptions = Subscriptions()
        self.tap = capture  # A group has no capture, since its members have theirs.
        self.deliveries: dict[ClientState, list[Delivery]] = {}
        self._handlers: Handlers = {}

    def serve(self, handlers: Handlers) -> None:
        """Takes what a router or a group does with each kind of event."""
        self._handlers = handlers

    def handle(self, event: Event, now: float) -> None:
        """Every event comes in here. `now` is on a monotonic clock."""
        self.now = now
        self._handlers[type(event)](event)

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy

    def add_client(self, client: ClientState) -> None:
        self.clients[client] = None
        self.subscriptions.add_client(client)

    def remove_client(self, client: ClientState) -> None:
        del self.clients[client]
        self.subscriptions.remove_client(client)

    def emit(self, client: ClientState, line: bytes, request: bytes = b"") -> None:
        """`request` is the id of the client's request that the line belongs to, if any."""
        if self.tap:
            self.tap.add(client.name, TO_CLIENT, line)
        if client in self.deliveries:
            self.deliveries[client].append((line, request))
        else:
            self.deliveries[client] = [(line, request)]

    def take_deliveries(self, client: ClientState) -> list[Delivery]:
        return self.deliveries.pop(client)

    # A call's states

    def enter(self, call: Call) -> bool:
        """Puts a new call on the books. Returns False if it was refused as one too many."""
        client = call.client
        client.calls[call] = None
        if client.by_id is not None:
            client.by_id[call.id] = call
        open_calls = len(client.calls) + len(client.lingering)
        if open_calls > MAX_OPEN_CALLS or client.retained > MAX_RETAINED:
            message = "this client has too many calls open; wait for some of their replies"
            self.answer_own_error(call, "overloaded", message)
            return False
        return True

    def release(self, call: Call) -> None:
        """Takes a call off the books."""
        client = call.client
        if call in client.calls:
            del client.calls[call]
        else:
            client.parked.pop(call, None)
            client.lingering.discard(call)
        if client.by_id:
            self._free_id(call)
        if call.retained:
            client.retained -= call.retained
            call.retained = 0

    def retain(self, call: Call) -> None:
        """Counts a call whose params are kept, since it may have to be sent again."""
        if not call.retained:
            call.retained = len(call.params)
            call.client.retained += call.retained

    def retain_bytes(self, client: ClientState, size: int) -> None:
        """Counts what else is kept for a client. A negative size gives it back."""
        client.retained += size

    def answer(self, call: Call, ok: bool, body: Json, is_done: bool = True) -> None:
        """Answers the client if it still waits. A call that is not done stays on the books."""
        line = jsonrpc.response(call.id, ok, body)
        if is_done:
            self.release(call)
        if call.state is OPEN:
            self.reply(call, line)

    def succeed(self, call: Call, result: Json = b"{}") -> None:
        """Answers with a result of mcpd's own, in the form of the call's era."""
        if call.modern:
            result = bridge.modern_result(call.method, result)
        self.answer(call, True, result)

    def answer_error(self, call: Call, code: int, message: str, data: object = None) -> None:
        self.answer(call, False, jsonrpc.error(code, message, data))

    def refuse(self, call: Call, message: str) -> None:
        """Answers that the request's params are wrong."""
        self.answer_error(call, INVALID_PARAMS, message)

    def answer_own_error(self, call: Call, reason: str, message: str) -> None:
        self.answer(call, False, encode(own_error(reason, message)))

    def reply(self, call: Call, line: bytes) -> None:
        """Answers an open call with a whole line."""
        call.become(ANSWERED)
        if call.batch:
            self.add_to_batch(call.batch, line, call.id)
            self.leave_batch(call.batch)
        else:
            self.emit(call.client, line, call.id)

    def park(self, call: Call, result: Json) -> None:
        """Answers `input_required`, and keeps the call for the client's retry."""
        self.answer(call, True, result, is_done=False)
        call.become(CallState.PARKED)
        call.client.parked[call] = call.client.calls.pop(call)

    def reopen(self, call: Call, retry: Call) -> None:
        """Lets a parked call take the place of its retry."""
        client = call.client
        self.release(retry)
        self._free_id(call)
        call.become(OPEN)
        call.id, call.token, call.started = retry.id, retry.token, retry.started
        client.calls[call] = client.parked.pop(call)
        if client.by_id is not None:
            client.by_id[call.id] = call

    def abandon(self, call: Call) -> None:
        """Nobody waits for this call any more. Its owner has it released, or lets it linger."""
        if call.batch and call.is_open:
            self.leave_batch(call.batch)
        call.become(CallState.CANCELLED)
        call.client.calls.pop(call, None)
        call.client.parked.pop(call, None)
        self._free_id(call)

    def linger(self, call: Call) -> None:
        """Counts an abandoned call against its client for as long as the server may run it."""
        call.client.lingering.add(call)

    def named_by(self, cancellation: Call) -> Call | Listen | None:
        """What a `notifications/cancelled` would end."""
        client = cancellation.client
        id = bytes(cancellation.fields.get("requestId", b"null"))
        if client.by_id is None:
            # A parked call's id is free again, so an open call with that id is the one meant.
            client.by_id = {call.id: call for call in (*client.parked, *client.calls)}
        return client.by_id.get(id) or client.listens_by_id.get(id)

    def _free_id(self, call: Call) -> None:
        by_id = call.client.by_id
        if by_id and by_id.get(call.id) is call:
            del by_id[call.id]

    # Batches

    def add_to_batch(self, batch: Batch, reply: bytes, id: bytes) -> None:
        client, limit = batch.client, self.policy.max_reply
        room = min(limit - batch.size, max(limit, MAX_RETAINED) - client.retained)
        if len(reply) > room:
            cause = "the batch's replies together are larger than max_reply; send smaller batches"
            reply = jsonrpc.response(id or b"null", False, encode(own_error("too_large", cause)))
        if self.tap:
            self.tap.add(client.name, TO_CLIENT, reply)
        batch.replies.append(reply[:-1])
        batch.size += len(reply)
        client.retained += len(reply)

    def leave_batch(self, batch: Batch) -> None:
        """One member is answered or cancelled. After the last, the replies go out as an array."""
        batch.open -= 1
        if batch.open or not batch.replies:
            return
        line = jsonrpc.build_array(batch.replies) + b"\n"
        self.deliveries.setdefault(batch.client, []).append((line, b""))
        batch.client.retained -= batch.size
        batch.replies.clear()

    # Questions to a legacy client

    def ask_client(
        self,
        client: ClientState,
        method: str,
        params: Json,
        on_reply: OnReply,
        request: bytes = b"",
    ) -> bytes:
        """Puts a question to a client, and returns the id that the question has there."""
        client.questions_asked += 1
        client.last_asked_at = self.now
        id = b"%d" % client.questions_asked
        client.questions[id] = on_reply
        self.emit(client, jsonrpc.request(id, method, params), request)
        return id

    def on_answer(self, client: ClientState, id: bytes, ok: bool, body: Json) -> None:
        if on_reply := client.questions.pop(id, None):
            on_reply(ok, body)

    def withdraw(self, client: ClientState, id: bytes, reason: str, request: bytes = b"") -> None:
        """Takes back a question, if it is still open."""
        if client.questions.pop(id, None):
            self.emit(client, jsonrpc.cancellation(id, reason), request)

    def close_input(self, client: ClientState) -> None:
        """The client will write no more, so its open questions fail."""
        client.input_closed = True
        while client.questions:
            self.on_answer(client, next(reversed(client.questions)), False, CANNOT_ANSWER)

    def on_restored(self, client: ClientState) -> None:
        """The client has come back from another daemon, or from an earlier run of this one."""
        client.on_served()
        # A late answer to one of the last daemon's questions must fit none of this one's.
        client.questions_asked = int(self.now * 1000)

    # Listens and list changes

    def tell_listens(self, listens: Iterable[Listen], method: str, params: Json) -> None:
        lines: dict[bytes, bytes] = {}  # A line holds its listen's id, so only equal ids share one.
        for listen in listens:
            id = listen.call.id
            if id not in lines:
                lines[id] = jsonrpc.notification(method, listen.marked(params))
            self.emit(listen.call.client, lines[id], id)

    def tell_legacy(self, clients: Iterable[ClientState], method: str, params: Json) -> None:
        """Only a legacy client hears a notification without having asked for it."""
        line = jsonrpc.notification(method, params)
        for client in clients:
            if client.legacy:
                self.emit(client, line)

    def announce(self, clients: list[ClientState], kinds: Iterable[str]) -> None:
        """Tells these clients that their lists of those kinds may have changed."""
        listens = [listen for each in clients for listen in each.listens if listen.acknowledged]
        for method, kind in LIST_CHANGES.items():
            if kind in kinds:
                self.tell_legacy(clients, method, b"")
                self.tell_listens([each for each in listens if kind in each.lists], method, b"")

    def acknowledge(self, listen: Listen, uris: Iterable[str]) -> None:
        """Tells the client which of the things that it listens to are honoured."""
        listen.acknowledged = True
        params = jsonrpc.build({"notifications": listen.filter(uris)})
        self.tell_listens([listen], ACKNOWLEDGED, params)

    def close_listens(self, client: ClientState, reason: str, message: str) -> None:
        """Gives each listen its closing result, or an error if it was never acknowledged."""
        for listen in list(client.listens):
            self.subscriptions.remove_listen(listen)
            if listen.acknowledged:
                result = listen.marked(b'{"resultType":"complete"}')
                self.answer(listen.call, True, result, is_done=False)
            else:
                self.answer_own_error(listen.call, reason, message)
