"""One run of a remote server: a task for each message, and exactly one outcome for each request."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path

from mcpd.config.endpoint import Endpoint
from mcpd.daemon import budget
from mcpd.daemon.upstream.base import Recipe, UpstreamEvents
from mcpd.daemon.upstream.http import eras, messages
from mcpd.daemon.upstream.http.channel import Channel
from mcpd.daemon.upstream.http.failures import HttpError, SessionLost
from mcpd.daemon.upstream.http.http_sse import SseCarrier
from mcpd.daemon.upstream.http.legacy import LegacyCarrier
from mcpd.daemon.upstream.http.messages import Outgoing
from mcpd.daemon.upstream.http.modern import ModernCarrier
from mcpd.daemon.upstream.http.questions import Questions
from mcpd.daemon.upstream.http.responses import Responses
from mcpd.oauth.account import Account
from mcpd.web.client import Client, Unreachable
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError, own_error
from mcpd.wire.framing import Oversize
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTEN

MAX_OPEN_REQUESTS = 256  # Each of them takes a connection.
MAX_OPEN_ANSWERS = 1024
_LISTEN_TIMEOUT = 1.0
_CANCEL_TIMEOUT = 5.0
_CLOSE_TIMEOUT = 2.0


class Transport:
    def __init__(
        self, recipe: Recipe, events: UpstreamEvents, http: Client, account: Account | None
    ) -> None:
        self._recipe = recipe
        self._events = events
        self._http = http
        self._account = account
        self._channel = Channel(http, account, recipe.secrets)
        self._holder = budget.Holder(recipe.name, recipe.log.note)
        self._responses = Responses(self._holder, recipe.secrets, recipe.settings.max_reply)
        self._legacy = LegacyCarrier(self._channel, self._responses, self._deliver)
        self._carrier: LegacyCarrier | ModernCarrier | SseCarrier = self._legacy
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[bytes, asyncio.Task[None]] = {}
        self._unsent: set[bytes] = set()  # The ids of the requests that wait for their turn.
        self._questions = Questions()
        self._slots = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        self._open_requests = 0
        self._open_answers = 0
        self._may_send = asyncio.Event()
        self._may_send.set()
        self._is_over = False

    @classmethod
    async def open(
        cls, recipe: Recipe, events: UpstreamEvents, endpoint: Endpoint, state: Path
    ) -> "Transport":
        account = None
        if not endpoint.has_own_authorization:
            account = Account(recipe.name, state, endpoint, recipe.secrets, recipe.log.note)
        return cls(recipe, events, await Client.open(endpoint), account)

    def send(self, line: bytes) -> None:
        if self._is_over:
            return
        message = messages.outgoing(line)
        # The router may try both handshakes, in either order. The last one decides the carrier.
        if message.method == "server/discover" and self._carrier is self._legacy:
            self._carrier = ModernCarrier(
                self._channel, self._responses, self._deliver, self._recipe.log.note
            )
        elif message.method == "initialize":
            self._carrier = self._legacy
        if message.request_id:
            self._start_request(message)
        elif message.method == "notifications/initialized":
            self._may_send.clear()
            self._spawn(self._finish_handshake(message), message)
        elif message.method == "notifications/cancelled":
            self._cancel(message)
        elif message.question_id:
            self._spawn(self._answer(message), message)
        else:
            self._spawn(self._tell(message), message)

    async def close(self) -> None:
        was_lost, self._is_over = self._is_over, True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(McpdError, TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                if self._account:  # If the daemon is stopping, a refresh must not be cut off.
                    await self._account.renewal_ended()
                if not was_lost:
                    await self._legacy.end_session()
        await self._http.aclose()

    # Carrying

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
            self._unsent.discard(message.request_id)
            account.set(0)

        account = budget.Account(self._holder, "a request to {}", drop, may_rest=True)
        budget.BUDGET.admit(len(message.body))
        account.set(len(message.body))
        self._unsent.add(message.request_id)
        task = self._requests[message.request_id] = self._spawn(self._request(message), message)
        task.add_done_callback(on_done)

    async def _request(self, message: Outgoing) -> None:
        await self._may_send.wait()
        if message.method == "initialize":
            await self._initialize(message)
        elif message.method in ("ping", LISTEN):  # A full server must not seem to hang.
            self._unsent.discard(message.request_id)
            await self._carrier.carry(message)
        else:
            self._count_requests(+1)
            try:
                async with self._slots:
                    self._unsent.discard(message.request_id)
                    self._questions.on_call(message.request_id)
                    await self._carrier.carry(message)
            finally:
                self._count_requests(-1)

    def _count_requests(self, change: int) -> None:
        was_full = self._open_requests >= MAX_OPEN_REQUESTS
        self._open_requests += change
        is_full = self._open_requests >= MAX_OPEN_REQUESTS
        if is_full != was_full and not self._is_over:
            self._events.on_congested(is_full)

    async def _tell(self, message: Outgoing) -> None:
        if self._open_answers >= MAX_OPEN_ANSWERS:
            raise SessionLost("takes none of the notifications and answers that it is sent")
        self._open_answers += 1
        try:
            await self._may_send.wait()
            await self._carrier.carry(message)
        finally:
            self._open_answers -= 1

    async def _answer(self, answer: Outgoing) -> None:
        request_id = self._questions.on_answer(answer.question_id)
        try:
            await self._tell(answer)
        except (Unreachable, SessionLost):
            raise
        except McpdError as error:
            if not request_id:
                raise
            cause = f"did not take the answer to its question: it {error}"
            self._fail(request_id, McpdError(cause, error.reason))
            self.send(jsonrpc.cancellation(request_id, "the answer to its question was lost"))

    async def _initialize(self, message: Outgoing) -> None:
        try:
            await self._legacy.carry(message)
        except HttpError as error:
            if not eras.may_be_http_sse(error):
                raise
            carrier = SseCarrier(self._channel, self._responses, self._deliver)
            if not await carrier.connect():
                raise
            self._carrier = carrier
            self._recipe.log.note("the server speaks HTTP+SSE")
            self._spawn(carrier.listen())
            await carrier.carry(message)

    async def _finish_handshake(self, initialized: Outgoing) -> None:
        """Calls wait for this. They could overtake it, or cause messages that have no stream."""
        try:
            await self._carrier.carry(initialized)
        except McpdError as error:
            if eras.may_pass(error):  # Without this message, many servers refuse every call.
                self._lose(str(error))
            raise
        finally:
            if self._carrier is self._legacy and not self._is_over:
                self._spawn(self._legacy.listen(self._may_send))
                # Some servers send no headers until they have an event.
                asyncio.get_running_loop().call_later(_LISTEN_TIMEOUT, self._may_send.set)
            else:
                self._may_send.set()

    def _cancel(self, cancellation: Outgoing) -> None:
        request_id = bytes(cancellation.fields.get("requestId", b""))
        self._questions.on_call_ended(request_id)
        task = self._requests.get(request_id)
        # A request that is unsent must stay so, and closing its stream cancels a modern one.
        if request_id in self._unsent or isinstance(self._carrier, ModernCarrier):
            if task:
                task.cancel()
            return
        self._spawn(self._tell(cancellation), cancellation)
        if task:  # Some servers never end the stream of a cancelled request.
            asyncio.get_running_loop().call_later(_CANCEL_TIMEOUT, task.cancel)

    # Outcomes

    def _spawn(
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

    def _deliver(self, line: bytes | Oversize, request_id: bytes) -> None:
        if not self._is_over:
            self._questions.on_line(line, request_id)
            self._events.on_lines([line], request_id)

    def _on_failure(self, error: BaseException, message: Outgoing | None) -> None:
        if self._is_over:
            return
        if not isinstance(error, McpdError):
            self._lose(f"met an internal error: {error!r}")
            raise error
        if not message or isinstance(error, Unreachable | SessionLost):
            self._lose(str(error))
        elif message.method in eras.HANDSHAKES and not eras.may_be_the_other_era(
            message.method, error
        ):
            self._lose(str(error), eras.reason_of_loss(error))
        elif message.request_id:
            self._fail(message.request_id, error)
        else:
            what = message.method or "an answer"
            self._recipe.log.note(f"could not send {what}: the server {error}")

    def _fail(self, request_id: bytes, error: McpdError) -> None:
        self._questions.on_call_ended(request_id)
        if isinstance(error, HttpError) and error.code is not None:
            # The server's own error is the reply.
            refusal = jsonrpc.read_envelope(error.body).error
            self._deliver(jsonrpc.response(request_id, False, refusal).rstrip(), request_id)
            return
        text = self._recipe.secrets.mask(f"{self._recipe.name} {error}")
        self._events.on_request_failed(request_id, encode(own_error(error.reason, text)))

    def _lose(self, cause: str, reason: str = "server_exited") -> None:
        if not self._is_over:
            self._is_over = True
            self._events.on_lost(cause, reason)
