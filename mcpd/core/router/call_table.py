"""The client port of one server, with the books on that server: who waits for what, and how long.

A call goes to the server under an upstream id of mcpd's own, so that clients' ids cannot clash.
`submit` enters it in `sent`, and the reply finds it there. `recall` takes it out again, and
`release` takes it off its client's books too.

What must stay true:

- Only the table writes its fields.
- An upstream id is used once in a run, and nothing of one run is left for the next: no id, no line
  and no timer that was set with `after`.
- A deadline costs nothing to a call that is answered in time. A new one is only compared with the
  time of the next survey, which sorts all deadlines once. Every deadline is set a fixed while
  ahead, so surveys are at least that while apart, however many calls end in between.
"""

from collections import deque
from collections.abc import Callable
from math import inf
from operator import itemgetter

from mcpd.core.capture import TO_CLIENT, TO_SERVER
from mcpd.core.client_port import ClientPort
from mcpd.core.router.events import Delivery, Notice, Output, PlaceNeeded
from mcpd.core.session.record import SessionRecord
from mcpd.core.state import ANSWERED, OPEN, Call, ClientState, History, OnReply, Policy
from mcpd.core.subscriptions import LoggedCalls
from mcpd.core.timers import Action
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json

_NOBODY: dict[ClientState, list[Delivery]] = {}  # Nothing is ever added to this.


class CallTable(ClientPort):
    def __init__(
        self, policy: Policy, history: History, on_timeout: Callable[[Call], None]
    ) -> None:
        super().__init__(policy, history.capture)
        self.history = history
        self.capture = history.capture
        self._output = Output()

        self.hold_until = 0.0  # No new call goes to the server before then.
        self.last_used = 0.0

        self.own = ClientState("mcpd")  # This client stands for mcpd in its own requests.
        self.logged_calls = LoggedCalls()
        self.sent: dict[bytes, Call] = {}  # The calls at the server, by upstream id.
        # How many of those each client has, cancelled ones too. A ping causes no question, and is
        # not counted.
        self.callers: dict[ClientState, int] = {}
        self.last_upstream_id = 0

        self.probe_method = "ping"  # A server that ignores pings is probed with a list.
        self.wrapped_tools: set[str] = set()  # Legacy clients saw their output schemas wrapped.
        self.answered_at_server: deque[bytes] = deque(maxlen=256)  # The ids are the server's.

        self._on_timeout = on_timeout
        self._survey_at = inf  # The earliest deadline that no survey has seen.
        self._latest_first: list[tuple[float, Call]] = []  # The deadlines of the last survey.

    def note(self, text: str) -> None:
        self._output.notes.append(text)

    def keep_in_log(self, line: bytes) -> None:
        """Takes what the server has printed for no client."""
        self._output.stray.append(line)

    def notify(self, notice: Notice) -> None:
        self._output.notices.append(notice)

    def take_output(self) -> Output:
        output = self._output
        self._output = Output([], _NOBODY, [], [], [])  # The defaults would take longer.
        if self.deliveries:
            output.to_clients, self.deliveries = self.deliveries, {}
        output.wake_at = self.timers.due
        return output

    # Time

    def after(self, seconds: float, action: Action) -> None:
        """Plans an action, which the end of the server's run cancels."""
        self.timers.at(self.now + seconds, action, owner=self)

    def hold_calls(self, seconds: float) -> None:
        """Lets no new call go to the server for that long. 0 ends the hold."""
        self.hold_until = self.now + seconds
        self.timers.wake_at(self.hold_until)

    def restart_clock(self, call: Call) -> None:
        if self.policy.timeout and call.state is OPEN:
            call.deadline = self.now + self.policy.timeout
            if call.deadline < self._survey_at:  # This test spares most calls a function call.
                self.set_deadline(call, call.deadline)

    def set_deadline(self, call: Call, deadline: float) -> None:
        call.deadline = deadline
        if deadline < self._survey_at:
            self._survey_at = deadline
            self.timers.at(deadline, self._expire_calls)

    def _expire_calls(self) -> None:
        if self._survey_at <= self.now:
            self._survey()
        while self._latest_first:
            deadline, call = self._latest_first[-1]
            is_current = call.deadline == deadline and self._is_on_the_books(call)
            if is_current and deadline > self.now:
                self.timers.at(deadline, self._expire_calls)
                break
            self._latest_first.pop()
            if is_current:
                self._on_timeout(call)
        self.timers.at(self._survey_at, self._expire_calls)

    def _survey(self) -> None:
        self._survey_at = inf
        calls = dict.fromkeys(self.sent.values())
        for client in self.clients:
            calls.update(client.calls)
        timed = [(call.deadline, call) for call in calls if call.deadline < inf]
        self._latest_first = sorted(timed, key=itemgetter(0))[::-1]

    def _is_on_the_books(self, call: Call) -> bool:
        if self.sent.get(call.upstream_id) is call:
            return True
        return call in call.client.calls and call.client in self.clients

    # Calls that wait

    def count_queued(self, client: ClientState, size: int) -> None:
        client.queued += size

    def hold(self, call: Call) -> None:
        """Keeps a call with its client until it is settled which process is to serve that."""
        call.client.held[call] = call.size
        call.client.queued += call.size

    def unhold(self, call: Call) -> None:
        call.client.queued -= call.client.held.pop(call, 0)

    def take_held(self, client: ClientState) -> list[Call]:
        held, client.held = client.held, {}
        client.queued -= sum(held.values())
        return list(held)

    # To the server

    def forget_process(self) -> None:
        for call in list(self.sent.values()):
            self.release(call)
        self._output.to_server.clear()
        self.answered_at_server.clear()
        self.subscriptions.on_session_ended()
        self.timers.cancel_all(owner=self)
        self.probe_method = "ping"
        self.hold_until = 0
        self.last_upstream_id = 0

    def adopt_process(self, record: SessionRecord) -> None:
        self.forget_process()
        self.last_upstream_id = record.last_upstream_id
        self.probe_method = record.probe_method
        self.wrapped_tools = set(record.wrapped_tools)
        for call in (call for client in self.clients for call in client.calls if call.upstream_id):
            self.sent[call.upstream_id] = call
            self._count(call)
            self.logged_calls.add(call)
            self.set_deadline(call, call.deadline)

    def on_ready(self, record: SessionRecord | None) -> None:
        self.last_used = record.last_used if record else self.now

    def probe_with(self, method: str) -> None:
        self.probe_method = method

    def next_upstream_id(self) -> bytes:
        self.last_upstream_id += 1
        return b"%d" % self.last_upstream_id

    def submit(self, call: Call, upstream_id: bytes, method: str, params: Json) -> None:
        """Sends a request for a client's call."""
        self._output.to_server.append(jsonrpc.request(upstream_id, method, params))
        call.upstream_id = upstream_id
        self.sent[upstream_id] = call
        if method != "ping":
            self._count(call)
        if call.log_level is not None and call.state is OPEN:  # Only an open call has a log.
            self.logged_calls.add(call)

    def _count(self, call: Call) -> None:
        call.is_counted = True
        self.callers[call.client] = self.callers.get(call.client, 0) + 1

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
            self._count(call)

    def pass_on(self, line: bytes) -> None:
        """Sends a client's message that is no call. The capture has it already."""
        self._output.to_server.append(line)

    def tell_server(self, line: bytes) -> None:
        """Sends a message of mcpd's own."""
        self.capture.add(self.own.name, TO_SERVER, line)
        self._output.to_server.append(line)

    def answer_server(self, id: bytes, ok: bool, body: Json, *, own: bool = False) -> None:
        self.answered_at_server.append(id)
        line = jsonrpc.response(id, ok, body)
        if own:
            self.tell_server(line)
        else:
            self._output.to_server.append(line)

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
            self._output.to_server.append(line)
        return call

    # What the port does besides, for a call that may be at the server

    def release(self, call: Call) -> None:
        self.recall(call)
        ClientPort.release(self, call)
        if call.client.is_held and call.upstream_id:
            self.notify(PlaceNeeded(call.client))  # The client may now be free to move.

    def answer(self, call: Call, ok: bool, body: Json, is_done: bool = True) -> None:
        # The line comes first, so that a lack of memory for it leaves the call as it was.
        line = jsonrpc.response(call.id, ok, body)
        if not ok and call.new_uri:
            self.subscriptions.unsubscribe(call.client, call.new_uri)
        if is_done:
            self.release(call)
        if call.state is not OPEN:
            return
        if call.on_reply:
            call.become(ANSWERED)
            if call.captured:
                self.capture.add(call.client.name, TO_CLIENT, line)
            call.on_reply(ok, body)
            return
        self.reply(call, line)
        if call.method != "ping":
            self.last_used = self.now
            self.history.stats.uncounted.append((call.tool, self.now, call.started, ok, body, line))

    def park(self, call: Call, result: Json) -> None:
        super().park(call, result)
        self.logged_calls.remove(call)  # A parked call has no request to log to.

    def reopen(self, call: Call, retry: Call) -> None:
        super().reopen(call, retry)
        self.set_deadline(call, retry.deadline)
        self.logged_calls.add(call)

    def abandon(self, call: Call) -> None:
        super().abandon(call)
        self.logged_calls.remove(call)
        self.last_used = self.now
        if call.client.is_held and call.upstream_id:
            self.notify(PlaceNeeded(call.client))
