"""Follows a request from its first reply to its real end, as a client must: through a task of
either era, and through a modern server's requests for input.

There is no I/O here. `Follower.begin` and `Follower.resume` return the next step. Their caller
carries it out, on a socket or as a job inside the daemon, and resumes with what came of it.

    Request  send it; resume with its `Reply`
    Pause    show the status and wait; resume with None
    Ask      put an elicitation to the user; resume with the result
    Reply    this is the end

A legacy server asks its questions as requests of its own. Whoever carries out a step answers them.
"""

from collections.abc import Generator
from typing import Any, NamedTuple

from mcpd.wire import jsontext
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpd.wire.jsontext import Verbatim, member
from mcpd.wire.protocol import CAPABILITIES_KEY, LOG_LEVEL_KEY, MODERN_REVISION, VERSION_KEY

MAX_ROUNDS = 100
DEFAULT_POLL_INTERVAL = 0.5
MIN_POLL_INTERVAL = 0.05
MAX_POLL_INTERVAL = 60.0

_TASKS = "io.modelcontextprotocol/tasks"
_MODERN_CAPABILITIES: dict[str, object] = {"elicitation": {}, "extensions": {_TASKS: {}}}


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
Steps = Generator[Request | Pause | Ask, Any, Reply]


def needs_modern_task(reply: Reply) -> bool:
    """Whether the tool runs only as a modern task. It has not run then, and can be sent again."""
    return not reply.ok and bool(
        member(reply.body, "data", "requiredCapabilities", "extensions", _TASKS)
    )


class Follower:
    def __init__(self, request: Request, *, wants_logs: bool = False) -> None:
        self._request = request
        self._wants_logs = wants_logs
        self._meta: dict[str, object] = {}  # what each request carries once the era is modern
        self._task_id: Verbatim | None = None
        self._steps: Steps | None = None

    def begin(self, reply: Reply) -> Step:
        """`reply` is the one to the request as it was first sent."""
        self._steps = self._steps_after(reply)
        return self.resume(None)

    def resume(self, outcome: object) -> Step:
        assert self._steps
        try:
            return self._steps.send(outcome)
        except StopIteration as end:
            return Reply(*end.value)

    def cancellation(self) -> Request | None:
        """What ends the task, if one is running. A task outlives its request and its client."""
        return self._about_task("tasks/cancel") if self._task_id else None

    def _steps_after(self, reply: Reply) -> Steps:
        if needs_modern_task(reply):
            reply = yield from self._send_as_modern()
        if not reply.ok:
            return reply
        legacy_task = member(reply.body, "task") if "task" in self._request.params else ""
        if task_id := member(legacy_task, "taskId"):
            self._task_id = Verbatim(task_id)
            reply = yield from self._legacy_task()
        elif self._meta and _string(reply.body, "resultType") == "task":
            self._task_id = Verbatim(member(reply.body, "taskId") or "null")
            reply = yield from self._modern_task()
        self._task_id = None
        return reply

    def _about_task(self, method: str, **params: object) -> Request:
        if self._meta:
            params["_meta"] = self._meta
        return Request(method, {"taskId": self._task_id, **params})

    # The legacy era

    def _legacy_task(self) -> Steps:
        """`tasks/result` would wait for the end, but only polling gives the task's status."""
        while True:
            state: Reply = yield self._about_task("tasks/get")
            if not state.ok:
                return state
            status = _string(state.body, "status")
            if status == "cancelled":
                return _ended(state.body)
            if status != "working":
                # This is also the request that makes the server ask its questions.
                reply: Reply = yield self._about_task("tasks/result")
                has_timed_out = not reply.ok and _string(reply.body, "data", "reason") == "timeout"
                if status != "input_required" or not has_timed_out:
                    return reply
            yield _pause(state.body, "pollInterval")

    # The modern era

    def _send_as_modern(self) -> Steps:
        self._meta = {VERSION_KEY: MODERN_REVISION, CAPABILITIES_KEY: _MODERN_CAPABILITIES}
        if self._wants_logs:
            self._meta[LOG_LEVEL_KEY] = "debug"
        method, first = self._request
        params = {key: value for key, value in first.items() if key != "task"}
        params["_meta"] = first.get("_meta", {}) | self._meta
        resumption: dict[str, object] = {}
        for _ in range(MAX_ROUNDS):
            reply: Reply = yield Request(method, params | resumption)
            if not reply.ok or _string(reply.body, "resultType") != "input_required":
                return reply
            questions = _questions(reply.body)
            if refusal := _refusal(questions):
                return refusal
            resumption = {}
            if questions:
                resumption["inputResponses"] = yield from _ask(questions)
            else:
                yield Pause(DEFAULT_POLL_INTERVAL, "")
            if state := member(reply.body, "requestState"):
                resumption["requestState"] = Verbatim(state)
        return _failure(f"the server still asks for input after {MAX_ROUNDS} rounds")

    def _modern_task(self) -> Steps:
        answered: set[str] = set()  # a question may show in later polls too
        while True:
            state: Reply = yield self._about_task("tasks/get")
            if not state.ok:
                return state
            status = _string(state.body, "status")
            if status == "completed":
                return Reply(True, member(state.body, "result") or "{}")
            if status not in ("working", "input_required"):
                return _ended(state.body)
            questions = {
                key: text for key, text in _questions(state.body).items() if key not in answered
            }
            if refusal := _refusal(questions):
                yield self._about_task("tasks/cancel")
                return refusal
            if not questions:
                yield _pause(state.body, "pollIntervalMs")
                continue
            answers = yield from _ask(questions)
            answered.update(questions)
            update: Reply = yield self._about_task("tasks/update", inputResponses=answers)
            if not update.ok:
                return update


def _string(text: str, *keys: str) -> str:
    value = member(text, *keys)
    return str(jsontext.loads(value)) if value.startswith('"') else ""


def _pause(state: str, key: str) -> Pause:
    milliseconds = member(state, key)
    seconds = float(milliseconds) / 1000 if milliseconds[:1].isdecimal() else DEFAULT_POLL_INTERVAL
    seconds = min(max(seconds, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)
    return Pause(seconds, _string(state, "statusMessage"))


def _questions(body: str) -> dict[str, Verbatim]:
    requests = member(body, "inputRequests")
    return jsontext.members(requests) if requests.startswith("{") else {}


def _refusal(questions: dict[str, Verbatim]) -> Reply | None:
    for question in questions.values():
        if (method := _string(question, "method")) != "elicitation/create":
            return _failure(f"the server needs {method}, which a shell lacks", METHOD_NOT_FOUND)
    return None


def _ask(questions: dict[str, Verbatim]) -> Generator[Ask, object, dict[str, object]]:
    answers = {}
    for key, question in questions.items():
        answers[key] = yield Ask(member(question, "params") or "{}")
    return answers


def _ended(state: str) -> Reply:
    """The outcome of a task that has no result."""
    if error := member(state, "error"):
        return Reply(False, error)
    detail = _string(state, "statusMessage")
    message = f"the task has ended as {member(state, 'status') or 'null'}"
    return _failure(f"{message}: {detail}" if detail else message)


def _failure(message: str, code: int = INTERNAL_ERROR) -> Reply:
    return Reply(False, jsontext.dumps({"code": code, "message": message}))
