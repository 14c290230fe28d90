"""The tasks of a modern server.

A modern client follows its tasks itself. A legacy client cannot, since the two eras' tasks have
nothing in common but the name. So mcpd polls the task for it, puts the task's questions to it, and
answers its call with the outcome.
"""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from mcpd.core.client_port import ignore
from mcpd.core.session import bridge
from mcpd.core.session.base import Session
from mcpd.core.session.modern.questions import InputRequests
from mcpd.core.session.record import PolledTaskRecord, SessionRecord
from mcpd.core.state import Call, ClientState, OnReply
from mcpd.core.task_follower import MIN_POLL_INTERVAL, RUNNING, Reply, TaskWatch
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode


class _PolledTask(Struct):
    call: Call
    record: PolledTaskRecord
    watch: TaskWatch
    poll: Call | None = None
    updates: int = 0  # How many sets of answers the server has yet to take.


def note_relayed(client: ClientState, result: Json, method: str, now: float) -> None:
    """Keeps track of the tasks that a modern client follows, so that the server is not idle."""
    fields = members(result)
    task = string(fields.get("taskId"))
    if not task:
        return
    # A new task is still to be polled, even if it is over already.
    if method == "tools/call" or string(fields.get("status")) in RUNNING:
        client.follow_task(task, now)
    else:
        client.forget_task(task)


class ModernTasks:
    def __init__(
        self, session: Session, inputs: InputRequests, succeed: Callable[[Call, Json], None]
    ) -> None:
        self._session = session
        self._table = session.table
        self._inputs = inputs
        self._succeed = succeed
        self._tasks: dict[Call, _PolledTask] = {}

    def follow(self, call: Call, record: PolledTaskRecord) -> None:
        self._table.recall(call)
        call.is_about_task = True
        task = self._tasks[call] = _PolledTask(call, record, TaskWatch())
        task.watch.asked = record.asked
        self._poll(task)

    def can_carry(self, call: Call) -> bool:
        """No record has the answers that are on their way, and their questions come only once."""
        return call in self._tasks and not self._tasks[call].updates

    def save(self, record: SessionRecord) -> None:
        record.polled_tasks = [task.record for task in self._tasks.values()]

    def load(self, record: SessionRecord) -> None:
        for saved in record.polled_tasks:
            if call := self._table.sent.get(saved.call):
                self.follow(call, saved)

    def cancel(self, call: Call) -> None:
        task = self._tasks.pop(call, None)
        if not task:
            return
        if task.poll and task.poll.is_open:
            self._table.release(task.poll)
        if self._table.policy.forward_cancel:
            self._ask(task, "tasks/cancel", {}, ignore)

    def _ask(self, task: _PolledTask, method: str, fields: Members, on_reply: OnReply) -> Call:
        meta = bridge.modern_meta(task.call, self._table.policy)
        params = jsonrpc.with_meta({"taskId": task.record.id, **fields}, meta)
        return self._table.ask_server(method, params, on_reply)

    def _poll(self, task: _PolledTask) -> None:
        if task.call in self._tasks:
            task.poll = self._ask(task, "tasks/get", {}, partial(self._on_poll, task))

    def _on_poll(self, task: _PolledTask, ok: bool, body: Json) -> None:
        poll = task.watch.read_poll(Reply(ok, str(body, "utf-8")))
        if isinstance(poll, Reply):
            if ok:
                self._end(task, poll.ok, poll.body.encode())
            else:
                self._give_up(task, body)
            return
        if poll.status == "working":
            self._table.restart_clock(task.call)  # A task that works counts as progress.
        self._show_status(task, poll.pause.status)
        if poll.questions:
            questions: Members = {key: text.encode() for key, text in poll.questions.items()}
            on_answers, on_error = partial(self._on_answers, task), partial(self._give_up, task)
            self._inputs.gather(task.call, questions, on_answers, on_error)
        seconds = poll.pause.seconds
        if self._table.policy.timeout:
            seconds = max(min(seconds, self._table.policy.timeout / 2), MIN_POLL_INTERVAL)
        self._table.after(seconds, partial(self._poll, task))

    def _show_status(self, task: _PolledTask, message: str) -> None:
        record = task.record
        if message and message != record.status_message:
            record.status_message = message
            record.status_messages += 1
            progress = b"%d" % record.status_messages
            fields: Members = {"progress": progress, "message": encode(message)}
            self._session.tell_progress(task.call, fields)

    def _on_answers(self, task: _PolledTask, answers: Members) -> None:
        watch = TaskWatch()  # The polls go on meanwhile, and their failures count apart.

        def update() -> None:
            if task.call in self._tasks:
                self._ask(task, "tasks/update", {"inputResponses": build(answers)}, on_updated)

        def on_updated(ok: bool, body: Json) -> None:
            if ok or task.call not in self._tasks:
                task.updates -= 1
            elif pause := watch.pause_after(str(body, "utf-8")):
                self._table.after(pause.seconds, update)
            else:
                self._give_up(task, body)

        task.updates += 1
        self._table.restart_clock(task.call)
        update()

    def _give_up(self, task: _PolledTask, error: Json) -> None:
        self.cancel(task.call)
        self._end(task, False, error)

    def _end(self, task: _PolledTask, ok: bool, body: Json) -> None:
        self._tasks.pop(task.call, None)
        self._inputs.withdraw(task.call, "the task has ended")
        if ok:
            self._succeed(task.call, body)
        else:
            self._table.answer(task.call, False, body)
