"""A job: one tool call that the daemon makes and holds for a shell that has gone on.

It is a client like any other, so its server sees no difference. It follows a task to its end as
`mcpd call` does, but keeps each question until somebody answers it.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from mcpd.core.job_progress import Activity
from mcpd.core.router.events import Delivery
from mcpd.core.task_follower import Ask, Follower, Pause, Reply, Request
from mcpd.daemon import background
from mcpd.daemon.clients.base import AttachAnywhere, Attached
from mcpd.schemas.answers import acceptance, is_address, take_next
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError, own_error
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.jsontext import encode

MAX_QUESTIONS = 8
MAX_QUESTION_SIZE = 256 << 10
CANCEL_TIMEOUT = 2.0


class Question(NamedTuple):
    params: str
    respond: Callable[[object], None]  # takes the elicitation's result
    request_id: bytes = b""  # by which a legacy server can withdraw it


class Job:
    def __init__(self, id: str, server: str, tool: str, answers: list[str]) -> None:
        """`answers` accept the questions in turn, and the last one serves the rest."""
        self.id = id
        self.server = server
        self.tool = tool
        self.started = time.time()
        self.ended: float | None = None
        self.outcome: tuple[bool, bytes] | None = None  # a success or not, and the body
        self.activity = Activity()
        self.questions: dict[int, Question] = {}  # by number, oldest first
        self.waiters: set[asyncio.Event] = set()  # each is set when anything here changes
        self._final_state = ""
        self._answers = answers
        self._numbers = itertools.count(1)
        self._awaited: tuple[bytes, asyncio.Future[Reply]] | None = None
        self._attachment: Attached | None = None
        self._work: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        """In the words that MCP has for a task."""
        return self._final_state or ("input_required" if self.questions else "working")

    def start(
        self, attach: AttachAnywhere, request: Request, wants_logs: bool, on_end: Callable[[], None]
    ) -> None:
        self._attachment = attach(self)
        self._attachment.client.has_task = True
        self._work = background.spawn(self._run(request, wants_logs))
        self._work.add_done_callback(lambda _: self._leave(on_end))

    def answer(self, number: int, content: str | None) -> None:
        """Accepts that question with the content, or declines it for None."""
        if number not in self.questions:
            raise McpdError(f"job {self.id} no longer waits for the answer to that question")
        question = self.questions.pop(number)
        if content is None:
            question.respond({"action": "decline"})
        else:
            question.respond(acceptance(question.params, content))
        self._changed()

    async def cancel(self) -> None:
        """Returns once the server has been told."""
        error = jsonrpc.error(INTERNAL_ERROR, "the job was cancelled", {"reason": "cancelled"})
        self._abort(error, "cancelled")
        if self._work:
            await asyncio.wait([self._work])

    def drop(self) -> None:
        error = own_error("overloaded", "the daemon dropped the job for lack of memory")
        self._abort(encode(error), "failed")

    # The call

    async def _run(self, request: Request, wants_logs: bool) -> None:
        follower = Follower(request, wants_logs=wants_logs)
        try:
            if wants_logs:
                await self._send(Request("logging/setLevel", {"level": "debug"}))
            step = follower.begin(await self._send(request))
            while not isinstance(step, Reply):
                step = follower.resume(await self._carry_out(step))
        except asyncio.CancelledError:
            if cancellation := follower.cancellation():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._send(cancellation), CANCEL_TIMEOUT)
            raise
        reply = step
        body = reply.body.encode()
        has_failed = not reply.ok or jsonrpc.is_true(members(body).get("isError"))
        self._end(reply.ok, body, "failed" if has_failed else "completed")

    async def _carry_out(self, step: Request | Pause | Ask) -> object:
        if isinstance(step, Ask):
            answer = asyncio.get_running_loop().create_future()
            self._hold(Question(step.params, answer.set_result))
            return await answer
        if isinstance(step, Pause):
            self.activity.set_status(step.status)
            self._changed()
            await asyncio.sleep(step.seconds)
            return None
        return await self._send(step)

    async def _send(self, request: Request) -> Reply:
        if not self._attachment or not self._attachment.is_attached:
            return Reply(False, self._server_gone().decode())
        id = encode(next(self._numbers))
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._awaited = (id, reply)
        self._write(jsonrpc.request(id, request.method, encode(request.params)))
        return await reply

    def _write(self, line: bytes) -> None:
        if self._attachment:
            self._attachment.send([line.removesuffix(b"\n")])

    def _end(self, ok: bool, body: bytes, state: str) -> None:
        if not self.outcome:
            self.outcome, self._final_state, self.ended = (ok, body), state, time.time()
            self.questions.clear()
            self._changed()

    def _abort(self, error: bytes, state: str) -> None:
        if not self.outcome and self._work:
            self._end(False, error, state)
            self._work.cancel()

    def _leave(self, on_end: Callable[[], None]) -> None:
        """Lets go of all but the outcome, which may be kept for long."""
        self._end(False, jsonrpc.error(INTERNAL_ERROR, "the job broke off"), "failed")
        attachment = self._attachment
        self._attachment = self._work = self._awaited = None
        self._answers = []
        if attachment:
            attachment.leave()
        on_end()

    def _server_gone(self) -> bytes:
        return encode(own_error("server_unavailable", f"{self.server} ended before the job did"))

    def _changed(self) -> None:
        for waiter in self.waiters:
            waiter.set()

    # What the server sends

    def deliver(self, messages: list[Delivery]) -> None:
        for line, _ in messages:
            fields = members(line)
            method, id = string(fields.get("method")), bytes(fields.get("id", b""))
            if method is None:
                self._on_reply(id, "error" not in fields, fields.get("error") or fields["result"])
            elif id:
                self._on_question(id, method, fields.get("params", b"{}"))
            else:
                self._on_notification(method, fields.get("params", b"{}"))

    def pause(self, is_paused: bool) -> None:
        """A job has only one request open, so it has nothing to hold back."""

    def close(self) -> None:
        # A reply that was delivered just now has its turn first.
        asyncio.get_running_loop().call_soon(self._abort, self._server_gone(), "failed")

    def _on_reply(self, id: bytes, ok: bool, body: Json) -> None:
        if not self._awaited:
            return
        awaited_id, reply = self._awaited
        # A request that could not be read is refused under the id null.
        if id in (awaited_id, b"null") and not reply.done():
            reply.set_result(Reply(ok, str(body, "utf-8")))

    def _on_question(self, id: bytes, method: str, params: Json) -> None:
        has_room = len(self.questions) < MAX_QUESTIONS and len(params) <= MAX_QUESTION_SIZE
        if method == "elicitation/create" and has_room and not self.outcome:
            self._hold(Question(str(params, "utf-8"), partial(self._respond, id), id))
        else:
            error = jsonrpc.error(METHOD_NOT_FOUND, f"a job cannot take this {method}")
            self._write(jsonrpc.response(id, False, error))

    def _respond(self, id: bytes, result: object) -> None:
        self._write(jsonrpc.response(id, True, encode(result)))

    def _hold(self, question: Question) -> None:
        number = next(self._numbers)
        self.questions[number] = question
        if self._answers and not is_address(question.params):
            with suppress(McpdError):  # After a misspelt key, the question waits for `job answer`.
                self.answer(number, take_next(self._answers, question.params))
        self._changed()

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            withdrawn = bytes(members(params).get("requestId", b"null"))
            for number, question in list(self.questions.items()):
                if question.request_id == withdrawn:
                    del self.questions[number]
        else:
            self.activity.take(method, params)
        self._changed()
