"""One run of a remote server: a task for each message, and exactly one outcome for each request.

No request may run twice. One is sent a second time only if its carrier has proved that the server
refused it before it ran, for want of the session, and only once.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path

from mcpd.daemon import budget
from mcpd.daemon.upstream.base import Recipe, UpstreamEvents
from mcpd.daemon.upstream.http import failures, messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, RunLost, SessionForgotten
from mcpd.daemon.upstream.http.messages import Outgoing, RemoteSession
from mcpd.daemon.upstream.http.responses import Responses
from mcpd.daemon.upstream.http.session_keeper import Carrier, SessionKeeper
from mcpd.oauth.account import LoginAccount
from mcpd.web.client import HttpClient, Unreachable
from mcpd.web.endpoint import Endpoint
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Oversize
from mcpd.wire.protocol import LISTEN, QUESTIONS
from mcpd.wire.recovery import recover_id

MAX_OPEN_REQUESTS = 256  # Each request takes a connection.
MAX_OPEN_ANSWERS = 1024
_CANCEL_TIMEOUT = 5.0
_RENEWAL_TIMEOUT = 2.0


class OpenQuestions:
    """The open questions of a legacy server, and which call waits for the answer to each.

    An answer travels in a request of its own. If that fails, the call would wait for ever. And a
    new session numbers its questions anew, so an answer must reach no session but the asker.
    """

    def __init__(self) -> None:
        self.calls: set[bytes] = set()  # The ids of the calls that are sent, and not answered.
        self._askers: dict[bytes, bytes] = {}  # Each question's call, by the question's id.

    def on_call(self, request_id: bytes) -> None:
        self.calls.add(request_id)

    def on_call_ended(self, request_id: bytes) -> None:
        self.calls.discard(request_id)

    def on_line(self, line: bytes | Oversize, request_id: bytes) -> None:
        """Takes a message from the server, and the id of the request on whose stream it came."""
        if isinstance(line, Oversize):
            id, is_reply = recover_id(line)
            if is_reply:
                self.on_call_ended(id)
            return
        message = jsonrpc.read_envelope(line)
        if message.method is None:
            self.on_call_ended(bytes(message.id))
        elif message.method == "notifications/cancelled":
            self._askers.pop(bytes(jsonrpc.member(message.params, "requestId")), None)
        elif message.id and isinstance(message.method, str) and message.method in QUESTIONS:
            # On a stream that calls share, the question's call is known only if it is alone.
            if not request_id and len(self.calls) == 1:
                (request_id,) = self.calls
            self._askers[bytes(message.id)] = request_id

    def on_answer(self, question_id: bytes) -> bytes | None:
        """Returns the id of the call that waits for this answer, if that is known."""
        request_id = self._askers.pop(question_id, None)
        return request_id if request_id in self.calls else None

    def take_all(self) -> dict[bytes, bytes | None]:
        """Returns each question's id, with what `on_answer` would return for it."""
        return {question_id: self.on_answer(question_id) for question_id in list(self._askers)}


class Transport:
    def __init__(
        self,
        recipe: Recipe,
        events: UpstreamEvents,
        http: HttpClient,
        account: LoginAccount | None,
        session: RemoteSession,
    ) -> None:
        self._recipe = recipe
        self._events = events
        self._http = http
        self._account = account
        self._holder = budget.Holder(recipe.name, recipe.log.note)
        responses = Responses(self._holder, recipe.secrets, recipe.settings.max_reply)
        channel = Channel(http, account, recipe.secrets, session)
        self._keeper = SessionKeeper(recipe, channel, responses, self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[bytes, asyncio.Task[None]] = {}  # A cancelled one is not among them.
        self._carriers: dict[bytes, Carrier] = {}  # A request that waits for its turn has none.
        self._pings: set[bytes] = set()
        self._questions = OpenQuestions()
        self._slots = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        self._open_requests = 0
        self._open_answers = 0
        self._handshake_refusal = ""
        self._is_over = False

    @classmethod
    async def open(
        cls,
        recipe: Recipe,
        events: UpstreamEvents,
        endpoint: Endpoint,
        state: Path,
        session: RemoteSession | None = None,
    ) -> "Transport":
        account = None
        if not endpoint.has_own_authorization:
            account = LoginAccount(state, endpoint, recipe.secrets, recipe.log.note)
        http = await HttpClient.open(endpoint)
        transport = cls(recipe, events, http, account, session or RemoteSession())
        if session:
            transport._keeper.resume()
        return transport

    @property
    def session(self) -> RemoteSession:
        return self._keeper.session

    @property
    def is_sending(self) -> bool:
        """Whether a notification or an answer is on its way, or the session is being changed."""
        return bool(self._open_answers) or self._keeper.is_changing

    def send(self, line: bytes) -> None:
        if self._is_over:
            return
        message = messages.outgoing(line)
        if message.request_id:
            self._start_request(message)
        elif message.method == "notifications/initialized":
            self._keeper.finish_handshake(message)
        elif message.method == "notifications/cancelled":
            self._cancel(message)
        elif message.question_id:
            request_id = self._questions.on_answer(message.question_id)
            self.spawn(self._answer(message, self._keeper.carrier, request_id), message)
        else:
            self.spawn(self._tell(message), message)

    async def close(self) -> None:
        was_lost, self._is_over = self._is_over, True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if not was_lost:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RENEWAL_TIMEOUT):
                    if self._account:  # Ending the session takes a token that works.
                        await self._account.renewal_ended()
            await self._keeper.end_session()
        await self._http.aclose()

    # Requests

    def _start_request(self, message: Outgoing) -> None:
        """A request is kept until it is answered, so it counts towards the memory budget."""

        def drop() -> None:
            task.cancel()
            error = McpdError(
                "had a call cut off, since the daemon ran out of memory for it", "server_exited"
            )
            self._on_failure(error, message)

        def on_done(task: asyncio.Task[None]) -> None:
            self._requests.pop(message.request_id, None)
            self._carriers.pop(message.request_id, None)
            self._pings.discard(message.request_id)
            account.set(0)

        account = budget.Account(self._holder, "a request to {}", drop, may_rest=True)
        budget.BUDGET.admit(len(message.body))
        account.set(len(message.body))
        if message.method == "ping":
            self._pings.add(message.request_id)
        task = self._requests[message.request_id] = self.spawn(self._request(message), message)
        task.add_done_callback(on_done)

    async def _request(self, message: Outgoing) -> None:
        # The modern era has no ping, so a `server/discover` after its handshake is a probe.
        is_discovery = message.method == "server/discover" and self.session.transport != "modern"
        if message.method == "initialize" or is_discovery:
            await self._shake_hands(message)
        elif message.method in ("ping", "server/discover", LISTEN):
            await self._carry(message, is_call=False)  # A full server must not seem to hang.
        else:
            self._count_requests(+1)
            try:
                async with self._slots:
                    await self._carry(message, is_call=True)
            finally:
                self._count_requests(-1)

    async def _shake_hands(self, message: Outgoing) -> None:
        try:
            await self._keeper.shake_hands(message)
        except McpdError as error:
            # If both eras get the same answer, and that is not MCP, the era is not the cause.
            is_plain = isinstance(error, HttpError) and not error.error
            is_repeated = is_plain and str(error) == self._handshake_refusal
            self._handshake_refusal = str(error)
            if failures.may_be_the_other_era(message.method, error) and not is_repeated:
                self._fail(message.request_id, error)
            else:
                cause = failures.with_advice(error, self._recipe.name)
                self.lose(cause, failures.reason_of_loss(error))

    async def _carry(self, message: Outgoing, is_call: bool) -> None:
        try:
            await self._carry_once(message, is_call)
        except SessionForgotten as error:
            if not error.has_not_run or message.request_id not in self._requests:
                raise
            del self._carriers[message.request_id]
            self._questions.on_call_ended(message.request_id)
            self._keeper.replace(error.session)
            await self._carry_once(message, is_call)
        self._keeper.on_answered(message.method)

    async def _carry_once(self, message: Outgoing, is_call: bool) -> None:
        carrier = await self._keeper.ready()
        if self._is_over:
            return  # The client has been told that the call has failed.
        self._carriers[message.request_id] = carrier
        if is_call:
            self._questions.on_call(message.request_id)
        await carrier.carry(message)
        if carrier is not self._keeper.carrier and message.request_id in self._questions.calls:
            raise SessionForgotten(carrier.channel.session)  # The stream for the reply is gone.

    def _count_requests(self, change: int) -> None:
        was_full = self._open_requests >= MAX_OPEN_REQUESTS
        self._open_requests += change
        is_full = self._open_requests >= MAX_OPEN_REQUESTS
        if is_full != was_full and not self._is_over:
            self._events.on_congested(is_full)

    def _cancel(self, cancellation: Outgoing) -> None:
        request_id = bytes(jsonrpc.member(cancellation.params, "requestId"))
        self._questions.on_call_ended(request_id)
        task, carrier = self._requests.pop(request_id, None), self._carriers.get(request_id)
        # A request that is unsent must stay so, and closing its stream cancels a modern one.
        if (task and not carrier) or self.session.transport == "modern":
            if task:
                task.cancel()
            return
        self.spawn(self._tell(cancellation, carrier), cancellation)
        if task:  # Some servers never end the stream of a cancelled request.
            asyncio.get_running_loop().call_later(_CANCEL_TIMEOUT, task.cancel)

    # Notifications and answers

    async def _tell(self, message: Outgoing, carrier: Carrier | None = None) -> None:
        """A message about one session's request or question goes to that session's `carrier`."""
        if self._open_answers >= MAX_OPEN_ANSWERS:
            raise RunLost("has stopped accepting notifications and answers")
        self._open_answers += 1
        try:
            await (carrier or await self._keeper.ready()).carry(message)
        finally:
            self._open_answers -= 1

    async def _answer(self, answer: Outgoing, carrier: Carrier, request_id: bytes | None) -> None:
        try:
            await self._tell(answer, carrier)
        except McpdError as error:
            is_waiting = request_id in self._questions.calls
            if request_id and is_waiting and not isinstance(error, Unreachable | RunLost):
                cause = f"did not take the answer to its question: it {error}"
                self._give_up(request_id, McpdError(cause, error.reason))
            raise

    def _give_up(self, request_id: bytes, error: McpdError) -> None:
        self._fail(request_id, error)
        self.send(jsonrpc.cancellation(request_id, "its question cannot be answered"))

    # What the keeper and the carriers report

    def spawn(
        self, work: Coroutine[object, None, None], message: Outgoing | None = None
    ) -> asyncio.Task[None]:
        def on_done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._on_failure(error, message)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(on_done)
        return task

    def deliver(self, line: bytes | Oversize, request_id: bytes) -> None:
        if self._is_over:
            return
        carrier = self._carriers.get(request_id, self._keeper.carrier)
        if carrier is not self._keeper.carrier and messages.is_request(line):
            raise SessionForgotten(carrier.channel.session)  # No answer could reach the asker.
        if request_id in self._pings and messages.is_failed_ping(line):
            self._keeper.check()  # Some servers report a lost session with HTTP 200.
        self._questions.on_line(line, request_id)
        self._events.on_lines([line], request_id)

    def on_renewed(self, version: str, result: bytes) -> None:
        """A call that the old session has taken may still be answered on its own stream."""
        error = McpdError("has lost the session before it answered", "server_exited")
        for question_id, request_id in self._questions.take_all().items():
            self._events.on_lines([jsonrpc.cancellation(question_id, str(error)).rstrip()])
            if request_id and request_id in self._questions.calls:
                self._give_up(request_id, error)
        carried = {request_id for request_id, task in self._requests.items() if not task.done()}
        for request_id in self._questions.calls - carried:
            self._fail(request_id, error)  # Over HTTP+SSE a call has no stream of its own.
        self._events.on_renewed(version, result)

    def lose(self, cause: str, reason: str = "server_exited") -> None:
        if not self._is_over:
            self._is_over = True
            self._events.on_lost(cause, reason)

    # Failures

    def _on_failure(self, error: BaseException, message: Outgoing | None) -> None:
        if self._is_over:
            return
        if not isinstance(error, McpdError):
            self.lose(f"met an internal error: {error!r}")
            raise error
        if isinstance(error, SessionForgotten):
            self._keeper.replace(error.session)
        elif not message and error.reason == "login_required":
            self.lose(str(error), error.reason)
        elif not message or isinstance(error, Unreachable | RunLost):
            self.lose(str(error))
        elif message.request_id and failures.may_be_the_sessions(error):
            self._keeper.on_failed(message.method, error)
        if not message or self._is_over:
            return
        if message.request_id:
            self._fail(message.request_id, error, is_poll=message.method == "tasks/get")
        else:
            what = message.method or "an answer"
            self._recipe.log.note(f"could not send {what}: the server {error}")

    def _fail(self, request_id: bytes, error: McpdError, is_poll: bool = False) -> None:
        self._questions.on_call_ended(request_id)
        # The server's own error is the reply, unless it would make a caller give up a task.
        may_poll_on = is_poll and failures.may_pass(error)
        if isinstance(error, HttpError) and error.error and not may_poll_on:
            self.deliver(jsonrpc.response(request_id, False, error.error).rstrip(), request_id)
            return
        text = self._recipe.secrets.mask(f"{self._recipe.name} {error}")
        self._events.on_request_failed(request_id, failures.as_json_rpc_error(error, text))
