"""Who waits for what, and the messages that are due to go out.

Every reply to a client goes through `answer`, which is what makes it happen exactly once.
"""

import itertools
from collections import deque
from collections.abc import Callable
from math import inf

from mcpd.core.capture import TO_CLIENT, TO_SERVER
from mcpd.core.router.events import Notice, Output, PlaceNeeded
from mcpd.core.state import ANSWERED, OPEN, Batch, Call, ClientState, History, OnReply, Policy
from mcpd.core.subscriptions import LoggedCalls, Subscriptions
from mcpd.wire import jsonrpc
from mcpd.wire.errors import own_error
from mcpd.wire.jsonrpc import Json
from mcpd.wire.jsontext import encode


def ignore(ok: bool, body: Json) -> None:
    """For a request whose answer changes nothing."""


def _numbering() -> Callable[[], bytes]:
    """A function that returns b"1", then b"2", and so on. No line of Python runs for that."""
    return map(b"%d".__mod__, itertools.count(1)).__next__


class Exchange:
    def __init__(self, policy: Policy, history: History) -> None:
        self.policy = policy
        self.history = history
        self.capture = history.capture
        self.output = Output()

        self.now = 0.0
        self.due = inf  # The router next needs a tick then.
        self.survey_at = inf  # It is the earliest deadline that `Deadlines` has not seen.
        self.hold_until = 0.0  # No new call goes to the server before then.
        self.last_used = 0.0
        self.last_heard = 0.0

        self.own = ClientState("mcpd")  # It stands for mcpd in the requests that mcpd makes.
        self.clients: dict[ClientState, None] = {}
        self.subscriptions = Subscriptions()
        self.logged_calls = LoggedCalls()
        self.sent: dict[bytes, Call] = {}  # It has the calls at the server, by upstream id.
        # How many of those each client has, cancelled ones too. A ping causes no question, and is
        # not counted.
        self.callers: dict[ClientState, int] = {}
        self.next_upstream_id = _numbering()

        self.discover_went_unanswered = False  # The oldest Python servers die of it.
        self.probe_method = "ping"  # It is another once the server is known to ignore pings.
        self.wrapped_tools: set[str] = set()  # Legacy clients saw their output schemas wrapped.
        self.answered_at_server: deque[bytes] = deque(maxlen=256)  # They are the server's ids.

    def note(self, text: str) -> None:
        self.output.notes.append(text)

    def notify(self, notice: Notice) -> None:
        self.output.notices.append(notice)

    def add_client(self, client: ClientState) -> None:
        self.clients[client] = None
        self.subscriptions.add_client(client)

    def remove_client(self, client: ClientState) -> None:
        del self.clients[client]
        self.subscriptions.remove_client(client)

    # Time

    def wake_at(self, time: float) -> None:
        self.due = min(self.due, time)

    def set_deadline(self, call: Call, deadline: float) -> None:
        call.deadline = deadline
        if deadline < self.survey_at:
            self.survey_at = deadline
            self.wake_at(deadline)

    def restart_clock(self, call: Call) -> None:
        if self.policy.timeout and call.state is OPEN:
            self.set_deadline(call, self.now + self.policy.timeout)

    # To the server

    def forget_process(self) -> None:
        for call in list(self.sent.values()):
            self.release(call)
        self.output.to_server.clear()
        self.answered_at_server.clear()
        self.subscriptions.on_session_ended()
        self.probe_method = "ping"
        self.hold_until = 0
        self.next_upstream_id = _numbering()

    def submit(self, call: Call, upstream_id: bytes, method: str, params: Json) -> None:
        """Sends a request for a client's call."""
        self.output.to_server.append(jsonrpc.request(upstream_id, method, params))
        call.upstream_id = upstream_id
        self.sent[upstream_id] = call
        if method != "ping":
            call.is_counted = True
            self.callers[call.client] = self.callers.get(call.client, 0) + 1
        if call.log_level is not None:
            self.logged_calls.add(call)

    def recall(self, call: Call) -> None:
        """The server is done with the call's request. The call may still be sent again."""
        self.sent.pop(call.upstream_id, None)
        if call.is_counted:
            call.is_counted = False
            count = self.callers.pop(call.client)
            if count > 1:
                self.callers[call.client] = count - 1
        if call.log_level is not None:
            self.logged_calls.remove(call)

    def keep_turn(self, call: Call) -> None:
        """Under `serialize`, counts a call that is about to be sent, until it is recalled."""
        if self.policy.serialize:
            call.is_counted = True
            self.callers[call.client] = self.callers.get(call.client, 0) + 1

    def retain(self, call: Call) -> None:
        """Counts a sent call whose params are kept, since it may have to be sent again."""
        if not call.retained:
            call.retained = len(call.params)
            call.client.retained += call.retained

    def tell_server(self, line: bytes) -> None:
        """Sends a message of mcpd's own."""
        self.capture.add(self.own.name, TO_SERVER, line)
        self.output.to_server.append(line)

    def answer_server(self, id: bytes, ok: bool, body: Json, *, own: bool = False) -> None:
        self.answered_at_server.append(id)
        line = jsonrpc.response(id, ok, body)
        if own:
            self.tell_server(line)
        else:
            self.output.to_server.append(line)

    def ask_server(
        self, method: str, params: Json, on_reply: OnReply, captured: bool = True
    ) -> Call:
        """Sends a request of mcpd's own."""
        id = self.next_upstream_id()
        call = self.sent[id] = Call(self.own, id, method, b"", {}, {}, self.now)
        call.upstream_id, call.on_reply, call.captured = id, on_reply, captured
        line = jsonrpc.request(id, method, params)
        if captured:
            self.tell_server(line)
        else:
            self.output.to_server.append(line)
        return call

    # To clients

    def emit(self, client: ClientState, line: bytes, request: bytes = b"") -> None:
        """`request` is the id of the client's request that the line belongs to, if any."""
        self.capture.add(client.name, TO_CLIENT, line)
        to_clients = self.output.to_clients
        if client in to_clients:
            to_clients[client].append((line, request))
        else:
            to_clients[client] = [(line, request)]

    def release(self, call: Call) -> None:
        """Takes a call off the books."""
        client = call.client
        self.recall(call)
        if call in client.calls:
            del client.calls[call]
        else:
            client.parked.pop(call, None)
            client.lingering.discard(call)
        if client.by_id and client.by_id.get(call.id) is call:
            del client.by_id[call.id]
        if client.is_held and call.upstream_id:
            self.notify(PlaceNeeded(client))  # It may now be free to move.
        if call.retained:
            client.retained -= call.retained
            call.retained = 0

    def answer(self, call: Call, ok: bool, body: Json, is_done: bool = True) -> None:
        """Answers the client if it still waits. A call that is not done stays on the books."""
        # This comes first, so that a lack of memory for the line leaves the call as it was.
        line = jsonrpc.response(call.id, ok, body)
        if not ok and call.new_uri:
            self.subscriptions.unsubscribe(call.client, call.new_uri)
        if is_done:
            self.release(call)
        if call.state is not OPEN:
            return
        call.state = ANSWERED
        if call.on_reply:
            if call.captured:
                self.capture.add(call.client.name, TO_CLIENT, line)
            call.on_reply(ok, body)
            return
        if call.batch:
            self.add_to_batch(call.batch, line, call.id)
            self.leave_batch(call.batch)
        else:
            self.emit(call.client, line, call.id)
        if call.method != "ping":
            self.last_used = self.now
            self.history.stats.uncounted.append((call.tool, self.now, call.started, ok, body))

    def answer_error(self, call: Call, code: int, message: str, data: object = None) -> None:
        self.answer(call, False, jsonrpc.error(code, message, data))

    def answer_own_error(self, call: Call, reason: str, message: str) -> None:
        self.answer(call, False, encode(own_error(reason, message)))

    def add_to_batch(self, batch: Batch, reply: bytes, id: bytes) -> None:
        if batch.size + len(reply) > self.policy.max_reply:
            cause = "the replies of this batch together are larger than max_reply"
            reply = jsonrpc.response(id or b"null", False, encode(own_error("too_large", cause)))
        self.capture.add(batch.client.name, TO_CLIENT, reply)
        batch.replies.append(reply[:-1])
        batch.size += len(reply)
        batch.client.retained += len(reply)

    def leave_batch(self, batch: Batch) -> None:
        """One member is answered or cancelled. After the last, the replies go out as an array."""
        batch.open -= 1
        if batch.open or not batch.replies:
            return
        line = jsonrpc.build_array(batch.replies) + b"\n"
        self.output.to_clients.setdefault(batch.client, []).append((line, b""))
        batch.client.retained -= batch.size
        batch.replies.clear()

    def ask_client(
        self,
        client: ClientState,
        method: str,
        params: Json,
        on_reply: OnReply,
        request: bytes = b"",
    ) -> bytes:
        """Puts a question to a legacy client, and returns the id that it has there."""
        client.questions_asked += 1
        client.last_asked_at = self.now
        id = b"%d" % client.questions_asked
        client.questions[id] = on_reply
        self.emit(client, jsonrpc.request(id, method, params), request)
        return id

    def withdraw(self, client: ClientState, id: bytes, reason: str, request: bytes = b"") -> None:
        """Takes back a question, if it is still open."""
        if client.questions.pop(id, None):
            self.emit(client, jsonrpc.cancellation(id, reason), request)
