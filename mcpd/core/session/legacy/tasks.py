"""The tasks of a legacy server.

A legacy client follows its tasks itself, and mcpd only remembers whose they are, so that messages
about one reach that client alone. A modern client has no way to ask for a legacy task. For a tool
that requires one, mcpd asks, and answers the call with what `tasks/result` gives.
"""

from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct

from mcpd.core.client_port import ignore
from mcpd.core.router.catalog import Catalog
from mcpd.core.session import fanout
from mcpd.core.session.base import Session
from mcpd.core.session.record import LegacyTaskRecord, SessionRecord
from mcpd.core.state import Call, CallState, ClientState
from mcpd.core.task_follower import TaskWatch
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, member, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import RELATED_TASK_KEY

MAX_TASKS = 10_000  # Past this many, the oldest is forgotten.

_STATUS = "notifications/tasks/status"


class _Task(Struct):
    creator: ClientState | None  # A task from another router has none.
    token: bytes  # The server goes on using this progress token after its reply.
    watch: TaskWatch | None = None  # Only a task that mcpd has asked for has one.


class LegacyTasks:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session = session
        self._table = session.table
        self._catalog = catalog
        capabilities = session.handshake.capabilities
        self._has_task_tools = bool(member(capabilities.get("tasks"), "requests", "tools", "call"))
        self._tool_list = b""
        self._tools_that_require_one: set[str | None] = set()
        self._tasks: OrderedDict[str, _Task] = OrderedDict()
        self._by_token: dict[bytes, Call] = {}
        self._task_of: dict[Call, str] = {}  # The task that each call asks about.
        self._awaited_by: dict[str, dict[Call, None]] = {}  # The calls that await a task's result.

    def save(self, record: SessionRecord) -> None:
        for id, task in self._tasks.items():
            call = self._by_token.get(task.token)
            creator = task.creator.name if task.creator else ""
            record.tasks.append(
                LegacyTaskRecord(id, creator, task.token, call.token if call else b"")
            )

    def load(self, record: SessionRecord) -> None:
        """If a task's creator has left, its questions go to whoever asks for its result."""
        clients = {client.name: client for client in self._session.table.clients}
        for task in record.tasks:
            creator = clients.get(task.creator)
            self._tasks[task.id] = _Task(creator, task.upstream_token)
            if creator:
                call = Call(creator, b"", "tools/call", b"", {}, {}, 0, CallState.ANSWERED)
                call.token = task.creators_token
                self._by_token[task.upstream_token] = call

    # Requests

    def prepare(self, call: Call, forward: Callable[[Call], None]) -> None:
        """Forwards a modern call, as a task if its tool requires one. The tool list tells."""
        table = self._table

        def go_on() -> None:
            if self._requires_task(string(call.tool)):
                call.fields.setdefault("task", b"{}")
            forward(call)

        def on_fetched() -> None:
            if call.is_open:
                table.recall(call)
                go_on()

        if not self._has_task_tools or call.method != "tools/call":
            forward(call)
        elif self._catalog.fresh("tools/list"):
            go_on()
        else:
            call.upstream_id = table.next_upstream_id()  # The call now belongs to this process.
            table.retain(call)
            table.keep_turn(call)
            self._catalog.fetch("tools/list", then=on_fetched)

    def _requires_task(self, name: str | None) -> bool:
        snapshot = self._catalog.snapshot
        tool_list = snapshot.lists["tools/list"][1] if snapshot else b""
        if tool_list is not self._tool_list:
            self._tool_list = tool_list
            self._tools_that_require_one = {
                string(member(tool, "name"))
                for tool in jsonrpc.elements(member(tool_list, "tools"))
                if string(member(tool, "execution", "taskSupport")) == "required"
            }
        return name in self._tools_that_require_one

    def on_request(self, call: Call) -> None:
        if task := string(call.fields.get("taskId")):
            call.is_about_task = True
            self._task_of[call] = task
            if call.method == "tasks/result":
                self._awaited_by.setdefault(task, {})[call] = None

    def on_reply(self, call: Call, ok: bool, body: Json) -> bool:
        """Returns whether the call goes on, to wait for the result of its new task."""
        if call in self._task_of:
            if not ok and call.method == "tools/call" and self._asks_again(call, body):
                return True
            self._on_news(call, ok, body)
            return False
        task = string(member(body, "task", "taskId"))
        if not ok or not task:
            return False
        if call.modern and call.state is CallState.CANCELLED:
            self._cancel(task)
            return False
        self._tasks[task] = _Task(
            call.client, call.upstream_id, TaskWatch() if call.modern else None
        )
        self._by_token[call.upstream_id] = call
        if len(self._tasks) > MAX_TASKS:
            self._forget(next(iter(self._tasks)))
        if call.modern:
            self._await_result(call, task)
        elif call.is_open:
            call.client.follow_task(task, self._table.now)
        return call.modern

    def _forget(self, task: str) -> None:
        if known := self._tasks.pop(task, None):
            self._by_token.pop(known.token, None)

    def _await_result(self, call: Call, task: str) -> None:
        table = self._table
        self._task_of[call] = task
        self._awaited_by[task] = {call: None}
        table.recall(call)
        params = build({"taskId": encode(task)})
        table.submit(call, table.next_upstream_id(), "tasks/result", params)

    def _asks_again(self, call: Call, error: Json) -> bool:
        """A `tasks/result` that has failed on its way says nothing of the task, which runs on."""
        task = self._task_of[call]
        known = self._tasks.get(task)
        if not (known and known.watch and member(error, "data", "reason")):
            return False
        pause = known.watch.pause_after(str(error, "utf-8"))
        if not pause:
            self._cancel(task)
            return False

        def ask_again() -> None:
            if self.awaited_by(call):
                self._await_result(call, task)

        self._table.recall(call)
        self._table.keep_turn(call)
        self._table.after(pause.seconds, ask_again)
        return True

    def _on_news(self, call: Call, ok: bool, body: Json) -> None:
        task = self._task_of.pop(call)
        self._stop_awaiting(task, call)
        if not call.is_open:
            return
        # The result of a task that is over is still to be fetched, unless it was cancelled.
        if ok and call.method == "tasks/get" and string(member(body, "status")) != "cancelled":
            call.client.follow_task(task, self._table.now)
        else:
            call.client.forget_task(task)

    def on_cancelled(self, call: Call) -> None:
        if task := self._task_of.get(call):
            self._stop_awaiting(task, call)
            if call.method == "tools/call":
                if call.upstream_id not in self._table.sent:
                    del self._task_of[call]  # The call was pausing, so no reply will remove it.
                self._cancel(task)  # The task was mcpd's doing, and nobody else knows of it.

    def _stop_awaiting(self, task: str, call: Call) -> None:
        calls = self._awaited_by.get(task, {})
        calls.pop(call, None)
        if not calls:
            self._awaited_by.pop(task, None)
        if call.modern and call.method == "tools/call":
            self._forget(task)  # Nobody else knows of it, and it would keep the call's params.

    def _cancel(self, task: str) -> None:
        if self._table.policy.forward_cancel:
            self._session.ask("tasks/cancel", {"taskId": encode(task)}, ignore)

    # Messages about a task

    def named_in(self, method: str, params: Json) -> str | None:
        if method == _STATUS:
            return string(member(params, "taskId"))
        return string(member(params, "_meta", RELATED_TASK_KEY, "taskId"))

    def is_known(self, task: str) -> bool:
        return task in self._tasks or task in self._awaited_by

    def awaited_by(self, call: Call) -> str | None:
        task = self._task_of.get(call)
        return task if task and call in self._awaited_by.get(task, ()) else None

    def follower(self, task: str) -> tuple[ClientState | None, Call | None]:
        """Who hears of a task, and the call with which that client waits for its result, if any.

        It is a client that waits for the result, and by preference the task's creator.
        """
        creator = self._tasks[task].creator if task in self._tasks else None
        waiting = self._awaited_by.get(task, {})
        for call in waiting:
            if call.client is creator:
                return creator, call
        for call in waiting:
            return call.client, call
        if creator in self._table.clients:
            return creator, None
        return None, None

    def on_notification(self, task: str, method: str, params: Json) -> None:
        client, call = self.follower(task)
        if call:
            self._table.restart_clock(call)
        if call and call.modern:
            if method == fanout.LOG_MESSAGE:
                fanout.tell_legacy_log(self._table, params, call.upstream_id)
        elif client and client.legacy:
            line = jsonrpc.notification(method, params)
            self._table.emit(client, line, call.id if call else b"")

    def on_progress(self, fields: Members) -> bool:
        """Returns whether it was about a task."""
        call = self._by_token.get(jsonrpc.upstream_id(fields.get("progressToken")))
        if not call:
            return False
        if call.is_open or (not call.modern and call.client in self._table.clients):
            self._table.restart_clock(call)
            self._session.tell_progress(call, fields)
        return True
