"""Follows a request from its first reply to its real end, as a client must: through a task of
either era, and through a modern server's requests for input.

There is no I/O here. `Follower.resume` takes what came of the last step, and returns the next. Its
caller carries the steps out: a shell call, the Python API, or a job inside the daemon.

    Request  send it; resume with its `Reply`
    Pause    show the status and wait; resume with None
    Ask      put an elicitation to the user; resume with the result
    Reply    this is the end

A legacy server asks its questions as requests of its own. Whoever carries out a step answers them.

A task outlives its request and its client. So whoever stops following, at the end or before it,
sends `Follower.cancellation()` if there is one.

`TaskWatch` has the rules that hold for whoever follows a task: what a poll means, which questions
are new, and when a failed request is worth another try. A session that follows a task for a client
of the other era uses those without the steps. It must go on polling while its client is being
asked, and a step waits for one thing at a time.
"""

from typing import Any, NamedTuple

from mcpd.wire import jsontext
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, MISSING_CAPABILITY
from mcpd.wire.jsontext import Verbatim, member
from mcpd.wire.protocol import (
    CAPABILITIES_KEY,
    LOG_LEVEL_KEY,
    MODERN_REVISION,
    TASKS_EXTENSION,
    VERSION_KEY,
)

MAX_ROUNDS = 100
MAX_FAILURES = 8  # With a pause that doubles each time, these take about two minutes.
DEFAULT_POLL_INTERVAL = 0.5
MIN_POLL_INTERVAL = 0.05
MAX_POLL_INTERVAL = 60.0
CANCEL_TIMEOUT = 2.0  # Leaving would cancel `tasks/cancel` too, so its reply is awaited this long.
RUNNING = ("working", "input_required")

_MODERN_CAPABILITIES: dict[str, object] = {"elicitation": {}, "extensions": {TASKS_EXTENSION: {}}}


class Reply(NamedTuple):
    ok: bool
    body: str  # the result or the error, as JSON


class Request(NamedTuple):
    method: str
    params: dict[str, Any]


class Pause(NamedTuple):
    seconds: float
    status: str


class Ask(NamedTuple):
    params: str


Step = Request | Pause | Ask | Reply


class Poll(NamedTuple):
    """What one reply says of a task that may still run."""

    status: str  # empty after a passing failure
    pause: Pause
    questions: dict[str, Verbatim]  # those that no earlier poll has shown


def needs_modern_task(reply: Reply) -> bool:
    """Whether the tool runs only as a modern task. It has not run then, and can be sent again."""
    if reply.ok or member(reply.body, "code") != str(MISSING_CAPABILITY):
        return False
    return bool(member(reply.body, "data", "requiredCapabilities", "extensions", TASKS_EXTENSION))


class TaskWatch:
    """What the requests about one task have shown so far."""

    def __init__(self) -> None:
        self.asked: dict[str, None] = {}  # A question shows in every poll until it has its answer.
        self._failures = 0  # in a row

    def read_poll(self, reply: Reply) -> Poll | Reply:
        """Takes a modern reply to `tasks/get`.

        A `Reply` is the end of the call. If the poll itself has failed, the task may still run.
        """
        if not reply.ok:
            pause = self.pause_after(reply.body)
            return Poll("", pause, {}) if pause else reply
        self._failures = 0
        state = _members(reply.body)
        status = _string(state.get("status"))
        if status == "completed":
            return Reply(True, state.get("result", "{}"))
        if status not in RUNNING:
            return _ended(state)
        questions = _members(state.get("inputRequests"))
        new = {key: text for key, text in questions.items() if key not in self.asked}
        self.asked.update(dict.fromkeys(new))
        return Poll(status, _pause(state, "pollIntervalMs"), new)

    def pause_after(self, error: str) -> Pause | None:
        """None if it is no use to ask again. A remote 429 or 502 says nothing of the task."""
        data = _members(member(error, "data"))
        if data.get("transient") != "true" or self._failures >= MAX_FAILURES:
            return None
        seconds = DEFAULT_POLL_INTERVAL * 2**self._failures
        self._failures += 1
        if data.get("retryAfter", "")[:1].isdecimal():
            seconds = max(seconds, float(data["retryAfter"]))
        return Pause(min(seconds, MAX_POLL_INTERVAL), "")


class Follower(TaskWatch):
    """Every attribute is a JSON value, so `vars(follower)` is all that another process needs."""

    def __init__(self, request: Request, *, wants_logs: bool = False) -> None:
        """The request has been sent, and the first `resume` takes its reply."""
        super().__init__()
        self._method = request.method
        self._params = jsontext.dumps(request.params)
        self._may_be_legacy_task = "task" in request.params
        self._wants_logs = wants_logs
        self._is_modern = False
        self._awaited = "reply"  # or "pause", "answer", or the method of a request about the task
        self._task_id = ""  # as JSON, while the task may run
        self._rounds = 0
        self._request_state = ""  # as JSON
        self._questions: dict[str, str] = {}  # the params of those that wait to be asked, by key
        self._answers: dict[str, str] = {}  # those that the server has yet to get, by key
        self._last_poll = "{}"  # of a legacy task

    def resume(self, outcome: object) -> Step:
        if self._awaited == "answer":
            key = next(iter(self._questions))
            del self._questions[key]
            self._answers[key] = jsontext.dumps(outcome)
            return self._go_on()
        if self._awaited == "pause":
            return self._go_on()
        assert isinstance(outcome, Reply)
        if self._awaited == "reply":
            return self._on_reply(outcome)
        if self._awaited == "tasks/update":
            return self._on_update(outcome)
        if self._awaited == "tasks/result":
            return self._on_legacy_result(outcome)
        if self._is_modern:
            return self._on_modern_poll(outcome)
        return self._on_legacy_poll(outcome)

    def cancellation(self) -> Request | None:
        """What ends the task, if it may still run."""
        return self._about_task("tasks/cancel") if self._task_id else None

    # What is sent

    def _go_on(self) -> Step:
        if self._questions:
            self._awaited = "answer"
            return Ask(next(iter(self._questions.values())))
        if not self._task_id:
            return self._send_as_modern()
        if self._answers:
            return self._about_task("tasks/update", inputResponses=_verbatim(self._answers))
        return self._about_task("tasks/get")

    def _send_as_modern(self) -> Step:
        if self._rounds == MAX_ROUNDS:
            return _failure(f"the server still asks for input after {MAX_ROUNDS} rounds")
        self._rounds += 1
        self._awaited = "reply"
        params: dict[str, object] = {**_members(self._params)}
        params.pop("task", None)
        params["_meta"] = _members(member(self._params, "_meta")) | self._modern_meta()
        if self._answers:
            params["inputResponses"] = _verbatim(self._answers)
            self._answers = {}
        if self._request_state:
            params["requestState"] = Verbatim(self._request_state)
        return Request(self._method, params)

    def _about_task(self, method: str, **params: object) -> Request:
        self._awaited = method
        if self._is_modern:
            params["_meta"] = self._modern_meta()
        return Request(method, {"taskId": Verbatim(self._task_id), **params})

    def _modern_meta(self) -> dict[str, object]:
        meta: dict[str, object] = {
            VERSION_KEY: MODERN_REVISION,
            CAPABILITIES_KEY: _MODERN_CAPABILITIES,
        }
        if self._wants_logs:
            meta[LOG_LEVEL_KEY] = "debug"
        return meta

    def _wait(self, pause: Pause) -> Pause:
        self._awaited = "pause"
        return pause

    def _ask(self, questions: dict[str, Verbatim]) -> Step:
        for question in questions.values():
            if (method := _string(member(question, "method"))) != "elicitation/create":
                fault = f"the server needs {method}, which a shell lacks; call it from an MCP host"
                return _failure(fault, METHOD_NOT_FOUND)
        for key, question in questions.items():
            self._questions[key] = str(member(question, "params") or "{}")
        return self._go_on()

    # What comes back

    def _on_reply(self, reply: Reply) -> Step:
        if not self._is_modern and needs_modern_task(reply):
            self._is_modern = True
            return self._go_on()
        if not reply.ok or not (self._is_modern or self._may_be_legacy_task):
            return reply
        if not self._is_modern:
            self._task_id = str(member(reply.body, "task", "taskId"))
            return self._go_on() if self._task_id else reply
        result = _members(reply.body)
        kind = _string(result.get("resultType"))
        if kind == "task":
            self._task_id = str(result.get("taskId", "null"))
            return self._go_on()
        if kind != "input_required":
            return reply
        self._request_state = str(result.get("requestState", ""))
        if questions := _members(result.get("inputRequests")):
            return self._ask(questions)
        return self._wait(Pause(DEFAULT_POLL_INTERVAL, ""))

    def _on_modern_poll(self, reply: Reply) -> Step:
        poll = self.read_poll(reply)
        if isinstance(poll, Reply):
            return self._end(poll) if reply.ok else poll
        return self._ask(poll.questions) if poll.questions else self._wait(poll.pause)

    def _on_update(self, reply: Reply) -> Step:
        if not reply.ok:
            return self._on_failure(reply)
        self._failures, self._answers = 0, {}
        return self._go_on()

    def _on_legacy_poll(self, reply: Reply) -> Step:
        """`tasks/result` would wait for the end, but only polling gives the task's status."""
        if not reply.ok:
            return self._on_failure(reply)
        self._last_poll, state = str(reply.body), _members(reply.body)
        status = _string(state.get("status"))
        if status == "cancelled":
            return self._end(_ended(state))
        if status != "working":
            # `tasks/result` also makes the server ask its questions.
            return self._about_task("tasks/result")
        self._failures = 0
        return self._wait(_pause(state, "pollInterval"))

    def _on_legacy_result(self, reply: Reply) -> Step:
        if reply.ok:
            return self._end(reply)
        state = _members(self._last_poll)
        was_running = _string(state.get("status")) in RUNNING
        if was_running and _string(member(reply.body, "data", "reason")) == "timeout":
            return self._wait(_pause(state, "pollInterval"))
        step = self._on_failure(reply)
        return self._end(reply) if step is reply and not was_running else step

    def _on_failure(self, reply: Reply) -> Step:
        pause = self.pause_after(reply.body)
        return self._wait(pause) if pause else reply

    def _end(self, reply: Reply) -> Reply:
        """The task is over, so there is nothing left to cancel."""
        self._task_id = ""
        return reply


def _members(text: str | None) -> dict[str, Verbatim]:
    return jsontext.members(text) if text and text.startswith("{") else {}


def _string(text: str | None) -> str:
    return str(jsontext.loads(text)) if text and text.startswith('"') else ""


def _verbatim(texts: dict[str, str]) -> dict[str, Verbatim]:
    return {key: Verbatim(text) for key, text in texts.items()}


def _pause(state: dict[str, Verbatim], key: str) -> Pause:
    milliseconds = state.get(key, "")
    seconds = float(milliseconds) / 1000 if milliseconds[:1].isdecimal() else DEFAULT_POLL_INTERVAL
    seconds = min(max(seconds, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)
    return Pause(seconds, _string(state.get("statusMessage")))


def _ended(state: dict[str, Verbatim]) -> Reply:
    """The outcome of a task that has no result."""
    if state.get("error", "").startswith("{"):
        return Reply(False, state["error"])
    message = f"the task has ended as {state.get('status', 'null')}"
    if detail := _string(state.get("statusMessage")):
        message += f": {detail}"
    return _failure(message)


def _failure(message: str, code: int = INTERNAL_ERROR) -> Reply:
    return Reply(False, jsontext.dumps({"code": code, "message": message}))
