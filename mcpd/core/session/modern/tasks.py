"""The tasks of a modern server.

A modern client follows its tasks itself. A legacy client cannot, since the two eras' tasks have
nothing in common but the name. So mcpd polls the task for it, puts the task's questions to it, and
answers its call with the outcome.
"""

from collections.abc import Callable

from msgspec import Struct

from mcpd.core.router.call_table import ignore
from mcpd.core.session import bridge
from mcpd.core.session.base import Session
from mcpd.core.session.modern.questions import Inputs
from mcpd.core.state import Call, ClientState, OnReply
from mcpd.core.timers import Timers
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR
from mcpd.wire.jsonrpc import Json, Members, build, members, string

_DEFAULT_POLL_INTERVAL = 0.5
_MIN_POLL_INTERVAL = 0.05
_MAX_POLL_INTERVAL = 60.0
_RUNNING = ("working", "input_required")


class _Task(Struct):
    call: Call
    id: bytes
    poll: Call | None = None
    asked: set[str] = set()  # A question shows in every poll until the server has its answer.
    status_message: bytes = b""
    status_messages: int = 0


def note_relayed(client: ClientState, result: Json, method: str, now: float) -> None:
    """Keeps track of the tasks that a modern client follows, so that the server is not idle."""
    fields = members(result)
    task = string(fields.get("taskId"))
    if not task:
        return
    # A new task is still to be polled, even if it is over already.
    if method == "tools/call" or string(fields.get("status")) in _RUNNING:
        client.follow_task(task, now)
    else:
        client.tasks.pop(task, None)


class ModernTasks:
    def __init__(
        self,
        session: Session,
        inputs: Inputs,
        timers: Timers,
        succeed: Callable[[Call, Json], None],
    ) -> None:
        self._session = session
        self._exchange = session.exchange
        self._inputs = inputs
        self._timers = timers
        self._succeed = succeed
        self._tasks: dict[Call, _Task] = {}

    def follow(self, call: Call, handle: Members) -> None:
        call.is_about_task = True
        task = self._tasks[call] = _Task(call, bytes(handle.get("taskId", b"null")))
        self._poll(task)

    def cancel(self, call: Call) -> None:
        task = self._tasks.pop(call, None)
        if not task:
            return
        if task.poll and task.poll.is_open:
            self._exchange.release(task.poll)
        if self._exchange.policy.forward_cancel:
            self._ask(task, "tasks/cancel", {}, ignore)

    def _ask(self, task: _Task, method: str, fields: Members, on_reply: OnReply) -> Call:
        meta = bridge.modern_meta(task.call, self._exchange.policy)
        params = jsonrpc.with_meta({"taskId": task.id, **fields}, meta)
        return self._exchange.ask_server(method, params, on_reply)

    def _poll(self, task: _Task) -> None:
        def on_reply(ok: bool, body: Json) -> None:
            if ok:
                self._on_state(task, members(body))
            else:
                self._end(task, False, body)

        if task.call in self._tasks:
            task.poll = self._ask(task, "tasks/get", {}, on_reply)

    def _on_state(self, task: _Task, state: Members) -> None:
        status = string(state.get("status"))
        if status == "completed":
            self._end(task, True, state.get("result", b"{}"))
        elif status not in _RUNNING:
            cause = f"the task has ended as {status}"
            if detail := string(state.get("statusMessage")):
                cause += f": {detail}"
            error = state.get("error", b"")
            if not jsonrpc.is_object(error):
                error = jsonrpc.error(INTERNAL_ERROR, cause)
            self._end(task, False, error)
        else:
            if status == "working":
                self._exchange.restart_clock(task.call)  # It counts as progress.
            self._show_status(task, bytes(state.get("statusMessage", b"")))
            self._ask_client(task, members(state.get("inputRequests")))
            self._timers.after(self._poll_interval(state), lambda: self._poll(task))

    def _poll_interval(self, state: Members) -> float:
        milliseconds = jsonrpc.decode(state.get("pollIntervalMs"))
        seconds = _DEFAULT_POLL_INTERVAL
        if isinstance(milliseconds, int):
            seconds = min(max(milliseconds, 0), _MAX_POLL_INTERVAL * 1000) / 1000
        if self._exchange.policy.timeout:
            seconds = min(seconds, self._exchange.policy.timeout / 2)
        return max(seconds, _MIN_POLL_INTERVAL)

    def _show_status(self, task: _Task, message: bytes) -> None:
        if string(message) and message != task.status_message:
            task.status_message = message
            task.status_messages += 1
            progress = b"%d" % task.status_messages
            self._session.tell_progress(task.call, {"progress": progress, "message": message})

    def _ask_client(self, task: _Task, questions: Members) -> None:
        def on_error(error: Json) -> None:
            self.cancel(task.call)
            self._exchange.answer(task.call, False, error)

        def on_updated(ok: bool, body: Json) -> None:
            if not ok and task.call in self._tasks:
                self._inputs.withdraw(task.call, "the task has failed")
                on_error(body)

        def on_answers(answers: Members) -> None:
            self._exchange.restart_clock(task.call)
            self._ask(task, "tasks/update", {"inputResponses": build(answers)}, on_updated)

        new = {key: question for key, question in questions.items() if key not in task.asked}
        if new:
            task.asked.update(new)
            self._inputs.gather(task.call, new, on_answers, on_error)

    def _end(self, task: _Task, ok: bool, body: Json) -> None:
        del self._tasks[task.call]
        self._inputs.withdraw(task.call, "the task has ended")
        if ok:
            self._succeed(task.call, body)
        else:
            self._exchange.answer(task.call, False, body)
