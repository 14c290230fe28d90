"""A session with a modern server: modern requests are relayed, legacy and bare ones bridged."""

from functools import partial

from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge, fanout
from mcpd.core.session.base import Session
from mcpd.core.session.handshake import own_meta
from mcpd.core.session.legacy.cancellation import LINGER
from mcpd.core.session.modern import tasks
from mcpd.core.session.modern.listens import Listens
from mcpd.core.session.modern.questions import InputRequests
from mcpd.core.session.record import PolledTaskRecord, SessionRecord
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call, OnReply
from mcpd.core.subscriptions import LoggedCalls
from mcpd.core.task_follower import Reply, needs_modern_task
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR
from mcpd.wire.jsonrpc import Json, Members, build, member, members, string
from mcpd.wire.protocol import LISTEN, RESUMABLE, SUBSCRIPTION_KEY, TASKS_EXTENSION

MAX_ROUNDS = 10  # Only the rounds with a question count.

_FIRST_RETRY_DELAY = 0.05
_MAX_RETRY_DELAY = 1.0
_CANCELLATION_DELAY = 1.0  # A call may log for this long after its server was told to stop it.


class ModernSession(Session):
    def __init__(self, table: CallTable, handshake: Handshake) -> None:
        super().__init__(table, handshake)
        del self.served["server/discover"], self.served[LISTEN]
        self.served["resources/subscribe"] = self._subscribe
        self._listens = Listens(table, handshake)
        self._inputs = InputRequests(table)
        self._cancelled_logs = LoggedCalls()  # A cancelled call may still log.
        self._tasks = tasks.ModernTasks(self, self._inputs, self._give_result)
        self._has_tasks = TASKS_EXTENSION in members(handshake.capabilities.get("extensions"))

    def ask(self, method: str, fields: Members, on_reply: OnReply, captured: bool = True) -> Call:
        fields = fields | {"_meta": build(own_meta(self.table.policy))}
        return super().ask(method, fields, on_reply, captured)

    def save(self, record: SessionRecord) -> None:
        self._listens.save(record)
        self._tasks.save(record)

    def load(self, record: SessionRecord) -> None:
        self._listens.load(record)
        self._tasks.load(record)

    def can_carry(self, call: Call, keeps_streams: bool) -> bool:
        return self._tasks.can_carry(call) or super().can_carry(call, keeps_streams)

    # Requests

    def handle(self, call: Call) -> None:
        if call.method == LISTEN:
            if self.has_room(call):
                self.table.subscriptions.add_listen(self.make_listen(call))
                self.sync()
        elif not call.modern and call.method in self.served:
            self.served[call.method](call)
        else:
            self._forward(call)

    def _forward(self, call: Call) -> None:
        table = self.table
        upstream_id = table.next_upstream_id()
        params, meta = call.params, call.meta
        if not call.modern:
            call.log_level = call.client.log_level
            meta = meta | bridge.modern_meta(call, table.policy)
        if call.token:
            meta = meta | {"progressToken": upstream_id}
        if meta is not call.meta:
            params = jsonrpc.with_meta(call.fields, meta)
        if self._has_tasks and call.method == "tasks/cancel":
            call.client.forget_task(string(call.fields.get("taskId")) or "")
        table.submit(call, upstream_id, call.method, params)
        if call.modern or call.method not in RESUMABLE:
            call.drop_params()
        else:
            table.retain(call)

    def on_reply(self, call: Call, ok: bool, body: Json) -> None:
        if not call.modern and not call.on_reply and call.method != "tasks/get":
            self._bridge_reply(call, ok, body)
            return
        if self._has_tasks and ok and call.method in ("tools/call", "tasks/get"):
            tasks.note_relayed(call.client, body, call.method, self.table.now)
        self.table.answer(call, ok, body)

    def _bridge_reply(self, call: Call, ok: bool, body: Json) -> None:
        table = self.table
        if not ok:
            may_be_task = call.method == "tools/call" and not call.is_about_task
            if may_be_task and needs_modern_task(Reply(False, str(body, "utf-8"))):
                # The call was refused before it ran, so it goes again as one that accepts a task.
                call.is_about_task = True
                table.recall(call)
                self._forward(call)
            else:
                table.answer(call, False, body)
            return
        result = members(body)
        result_type = string(result.get("resultType"))
        if result_type == "input_required" and call.method in RESUMABLE:
            table.recall(call)
            self._on_input_required(call, result)
        elif result_type == "task" and call.method == "tools/call":
            id = bytes(result.get("taskId", b"null"))
            self._tasks.follow(call, PolledTaskRecord(call.upstream_id, id))
        else:
            self._give_result(call, body, result)

    def _give_result(self, call: Call, body: Json, fields: Members | None = None) -> None:
        """Answers a legacy client. `fields` are the members of `body`, if they are at hand."""
        wrapped = self.table.wrapped_tools
        if call.method == "tools/list":
            body = bridge.legacy_tool_list(body, wrapped)
        elif call.tool:
            is_wrapped = string(call.tool) in wrapped
            body = bridge.legacy_tool_result(body, fields or members(body), is_wrapped)
        self.table.answer(call, True, body)

    def _on_input_required(self, call: Call, result: Members) -> None:
        """Asks the client what the server wants to know, and then sends the request again."""
        table = self.table
        questions = members(result.get("inputRequests"))
        retry = partial(self._retry, call, bytes(result.get("requestState", b"")))
        table.keep_turn(call)
        if not questions:
            # The server is not ready yet. That is no progress, so `timeout` ends these retries.
            call.retry_delay = min(2 * call.retry_delay or _FIRST_RETRY_DELAY, _MAX_RETRY_DELAY)
            table.after(call.retry_delay, partial(retry, {}))
            return
        call.rounds += 1
        if call.rounds > MAX_ROUNDS:
            cause = f"the server still asks for input after {MAX_ROUNDS} rounds"
            table.answer_error(call, INTERNAL_ERROR, cause)
            return
        self._inputs.gather(call, questions, retry, partial(table.answer, call, False))

    def _retry(self, call: Call, state: bytes, answers: Members) -> None:
        if not call.is_open:
            return
        self._inputs.withdraw(call, "the call has gone on")
        call.fields.pop("inputResponses", None)
        call.fields.pop("requestState", None)
        if answers:
            call.fields["inputResponses"] = build(answers)
            self.table.restart_clock(call)
        if state:
            call.fields["requestState"] = state
        self.table.recall(call)
        self._forward(call)

    def cancel(self, call: Call, reason: str) -> None:
        table = self.table
        if call.upstream_id in table.sent:
            if table.policy.forward_cancel:
                table.tell_server(jsonrpc.cancellation(call.upstream_id, reason))
            if call.log_level is not None:
                self._cancelled_logs.add(call)
                delay = _CANCELLATION_DELAY if table.policy.forward_cancel else LINGER
                table.after(delay, partial(self._cancelled_logs.remove, call))
        self._inputs.withdraw(call, reason)
        self._tasks.cancel(call)
        table.release(call)
        call.drop_params()  # A timer may still hold the call.

    # Listens and notifications

    def on_other_reply(self, upstream_id: bytes, ok: bool, body: Json) -> None:
        self._listens.on_end(jsonrpc.upstream_id(upstream_id), ok, body)

    def on_notification(self, method: str, params: Json, request: bytes) -> None:
        fields = members(params)
        stream = member(fields.get("_meta"), SUBSCRIPTION_KEY)
        if method == "notifications/cancelled":
            self._listens.on_cancelled(jsonrpc.upstream_id(fields.get("requestId")), fields)
        elif stream:
            self._listens.on_notification(jsonrpc.upstream_id(stream), method, params)
        elif method == fanout.LOG_MESSAGE:
            fanout.tell_modern_log(self.table, params, request, self._cancelled_logs)
        else:
            super().on_notification(method, params, request)

    def _subscribe(self, call: Call) -> None:
        if uri := self.add_uri(call):
            self._listens.subscribe(call, uri)

    def sync(self) -> None:
        self._listens.sync()
