"""A job: one tool call that the daemon makes and holds for a shell that has gone on.

A job is a client like any other, so its server sees no difference. It takes the steps of a
`Follower`, as `mcpd call` does, but keeps each question until somebody answers it.

All that a job knows is plain data: its `JobRecord` and its follower. At any time it waits for one
thing, which is a reply (`awaited`), an answer, or its timer (`wake_at`). The outcome is settled
first, and the job leaves its server only once that has been told to end a task that was given up.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from mcpd.core.router.events import Delivery
from mcpd.core.task_follower import CANCEL_TIMEOUT, Ask, Follower, Pause, Reply, Request
from mcpd.daemon.clients.base import AttachAnywhere, Attached
from mcpd.daemon.clients.records import PlaceRecord
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.schemas.answers import acceptance, is_address, take_next
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError, own_error
from mcpd.wire.jsonrpc import Json, member, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import DECLINED

MAX_QUESTIONS = 8
MAX_QUESTION_SIZE = 256 << 10
MAX_LOGS = 100
MAX_LOG_SIZE = 4096
MAX_STATUS = 200


class JobQuestion(Struct):
    params: str
    request_id: bytes = b""  # A legacy server asks by a request, and a modern one in a reply.


class JobRecord(Struct):
    id: str
    server: str
    tool: str
    answers: list[str]  # for the questions in turn; the last one serves the rest
    started: float = field(default_factory=time.time)
    ended: float | None = None
    outcome: tuple[bool, bytes] | None = None  # a success or not, and the body
    final_state: str = ""
    questions: dict[int, JobQuestion] = {}  # by number, oldest first
    progress: dict[str, int | float | str | None] = field(
        default_factory=lambda: dict.fromkeys(("progress", "total", "message"))
    )
    logs: list[bytes] = []  # the params of the latest messages
    logs_heard: int = 0
    last_number: int = 0  # of a request or a question
    awaited: bytes = b""  # the id of the open request
    held_back: tuple[str, bytes] | None = None  # The call waits for the log level to be set.
    wake_at: float | None = None  # by the loop's clock

    @property
    def state(self) -> str:
        """In the words that MCP has for a task."""
        return self.final_state or ("input_required" if self.questions else "working")

    def logs_after(self, count: int) -> list[bytes]:
        """Those that are still kept of the messages after the first `count`."""
        unseen = self.logs_heard - count
        return self.logs[-unseen:] if unseen > 0 else []


class RunningJobRecord(Struct):
    """What crosses an upgrade of a running job, besides its `JobRecord`."""

    follower: dict[str, Any]
    place: PlaceRecord


class Job:
    def __init__(self, record: JobRecord, on_end: Callable[["Job"], None]) -> None:
        self.record = record
        self.follower: Follower | None = None  # None once the job has its outcome.
        self.waiters: set[asyncio.Event] = set()  # Each is set when the record changes.
        self._on_end = on_end
        self._attachment: Attached | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_left = asyncio.Event()

    def start(self, attach: AttachAnywhere, request: Request, wants_logs: bool) -> None:
        self.follower = Follower(request, wants_logs=wants_logs)
        self._attachment = attach(self)
        self._attachment.client.keep_server_busy()
        if wants_logs:
            self.record.held_back = (request.method, encode(request.params))
            request = Request("logging/setLevel", {"level": "debug"})
        self._send(request.method, encode(request.params))

    def answer(self, number: int, content: str | None) -> None:
        """Accepts that question with the content, or declines it for None."""
        record = self.record
        if number not in record.questions:
            raise McpdError(f"job {record.id} no longer waits for the answer to that question")
        result: object = DECLINED
        if content is not None:
            result = acceptance(record.questions[number].params, content)
        request_id = record.questions.pop(number).request_id
        if request_id:
            self._write(jsonrpc.response(request_id, True, encode(result)))
        else:
            self._resume(result)
        self._changed()

    async def cancel(self) -> None:
        """Returns once the server has been told."""
        error = jsonrpc.error(INTERNAL_ERROR, "the job was cancelled", {"reason": "cancelled"})
        self._end(False, error, "cancelled")
        await self._has_left.wait()

    def drop(self) -> None:
        error = own_error("overloaded", "the daemon dropped the job for lack of memory")
        self._end(False, encode(error), "failed")

    # An upgrade

    def obstacles(self) -> Iterator[str]:
        id = self.record.id
        if any(question.request_id for question in self.record.questions.values()):
            yield f"job {id}, which has a question; see: mcpd job wait {id}"
        if not self.follower:
            yield f"job {id}, which is ending"
        if self._attachment:
            yield from (f"{each}, which is job {id}" for each in self._attachment.obstacles())

    def record_running(self, ledger: Ledger) -> RunningJobRecord:
        assert self._attachment
        return RunningJobRecord(vars(self.follower), self._attachment.record(ledger))

    def go_on(self, attach: AttachAnywhere, record: RunningJobRecord) -> None:
        self.follower = Follower(Request("", {}))
        vars(self.follower).update(record.follower)
        self._attachment = attach(self)
        if self.record.wake_at is not None:
            self._wake_in(self.record.wake_at - time.monotonic())

    # The follower's steps

    def _resume(self, outcome: object) -> None:
        if not self.follower:
            self._leave()  # The server has answered `tasks/cancel`, or has had its time.
            return
        try:
            step = self.follower.resume(outcome)
        except RecursionError:
            self._end(False, parse.too_deep("reply"), "failed")
            return
        if isinstance(step, Request):
            self._send(step.method, encode(step.params))
        elif isinstance(step, Ask):
            self._hold(JobQuestion(step.params))
        elif isinstance(step, Pause):
            self._set_status(step.status)
            self._changed()
            self._wake_in(step.seconds)
        else:
            body = step.body.encode()
            has_failed = not step.ok or jsonrpc.is_true(member(body, "isError"))
            self._end(step.ok, body, "failed" if has_failed else "completed")

    def _send(self, method: str, params: bytes) -> None:
        id = self.record.awaited = b"%d" % self._next_number()
        self._write(jsonrpc.request(id, method, params))

    def _write(self, line: bytes) -> None:
        if self._attachment:
            self._attachment.send([line.removesuffix(b"\n")])

    def _next_number(self) -> int:
        self.record.last_number += 1
        return self.record.last_number

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake)
        self.record.wake_at = self._timer.when()

    def _wake(self) -> None:
        self._timer = self.record.wake_at = None
        self._resume(None)

    def _end(self, ok: bool, body: bytes, state: str) -> None:
        """Lets go of all but the outcome, which may be kept for long."""
        if not self.follower:
            return
        record, cancellation = self.record, self.follower.cancellation()
        record.outcome, record.final_state, record.ended = (ok, body), state, time.time()
        record.questions, record.answers, record.awaited = {}, [], b""
        self.follower = record.held_back = None
        self._changed()
        if cancellation and self._attachment and self._attachment.is_attached:
            self._wake_in(CANCEL_TIMEOUT)
            self._send(cancellation.method, encode(cancellation.params))
        else:
            self._wake_in(0)  # The server may be delivering to this job just now.

    def _leave(self) -> None:
        attachment, self._attachment = self._attachment, None
        if attachment:
            attachment.leave()
            self._has_left.set()
            self._on_end(self)

    def _changed(self) -> None:
        for waiter in self.waiters:
            waiter.set()

    # What the server sends

    def deliver(self, messages: list[Delivery]) -> None:
        for line, _ in messages:
            message = jsonrpc.read_envelope(line)
            id, params = bytes(message.id), message.params or b"{}"
            if message.method is None:
                self._on_reply(id, *message.outcome())
            elif id:
                self._on_question(id, str(message.method), params)
            else:
                self._on_notification(str(message.method), params)

    def pause(self, is_paused: bool) -> None:
        """A job has only one request open, so it has nothing to hold back."""

    def close(self) -> None:
        error = own_error("server_unavailable", f"{self.record.server} ended before the job did")
        self._end(False, encode(error), "failed")

    def _on_reply(self, id: bytes, ok: bool, body: Json) -> None:
        record = self.record
        # A request that could not be read is refused under the id null.
        if not record.awaited or id not in (record.awaited, b"null"):
            return
        held_back, record.held_back, record.awaited = record.held_back, None, b""
        if held_back:
            self._send(*held_back)
        elif self.follower:
            self._resume(Reply(ok, str(body, "utf-8")))
        else:
            self._wake_in(0)

    def _on_question(self, id: bytes, method: str, params: Json) -> None:
        has_room = len(self.record.questions) < MAX_QUESTIONS and len(params) <= MAX_QUESTION_SIZE
        if method == "elicitation/create" and has_room and self.follower:
            self._hold(JobQuestion(str(params, "utf-8"), id))
        else:
            error = jsonrpc.error(METHOD_NOT_FOUND, f"a job cannot take this {method}")
            self._write(jsonrpc.response(id, False, error))

    def _hold(self, question: JobQuestion) -> None:
        record, number = self.record, self._next_number()
        record.questions[number] = question
        if record.answers and not is_address(question.params):
            with suppress(McpdError):  # After a misspelt key, the question waits for `job answer`.
                self.answer(number, take_next(record.answers, question.params))
        self._changed()

    def _on_notification(self, method: str, params: Json) -> None:
        record, fields = self.record, members(params)
        if method == "notifications/cancelled":
            withdrawn = bytes(fields.get("requestId", b"null"))
            for number, question in list(record.questions.items()):
                if question.request_id == withdrawn:
                    del record.questions[number]
        elif method == "notifications/progress":
            for key in ("progress", "total"):
                record.progress[key] = _finite_number(fields.get(key))
            self._set_status(string(fields.get("message")))
        elif method == "notifications/tasks/status":
            self._set_status(string(fields.get("statusMessage")))
        elif method == "notifications/message":
            record.logs = [*record.logs[1 - MAX_LOGS :], _shortened_log(params)]
            record.logs_heard += 1
        self._changed()

    def _set_status(self, status: str | None) -> None:
        if status:
            self.record.progress["message"] = status[:MAX_STATUS]


def _finite_number(text: Json | None) -> float | None:
    value = jsonrpc.decode(text)
    return value if type(value) in (int, float) and abs(value) < 1e18 else None


def _shortened_log(params: Json) -> bytes:
    if len(params) <= MAX_LOG_SIZE:
        return bytes(params)
    fields = members(params)
    start = bytes(fields.get("data", b""))[: MAX_LOG_SIZE // 2].decode("utf-8", "ignore")
    return encode({"level": (string(fields.get("level")) or "")[:20], "data": f"{start}..."})
