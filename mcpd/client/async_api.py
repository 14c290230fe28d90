"""The Python API for asyncio: `from mcpd import AsyncClient`. Its rules are in `errands`.

Requests to one server share one `Link` and one `Conversation`, and each waits on a future of its
own. What the daemon itself answers, such as `new`, is asked by a blocking `Client` in a thread.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, Self

from mcpd.client import errands
from mcpd.client.api import Client
from mcpd.client.connection import (
    SILENCE_TIMEOUT,
    Connection,
    check_that_daemon_answers,
    current_directory,
)
from mcpd.client.conversation import CANCELLED, Conversation, Message
from mcpd.client.errands import Errand, Follow, Object, OnMissed, T
from mcpd.client.link import NO_LIMIT, Link, in_thread
from mcpd.client.reconnect import connection_lost
from mcpd.client.requester import NO_QUESTIONS
from mcpd.core.task_follower import CANCEL_TIMEOUT, Follower, Pause, Reply, Request
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer
from mcpd.wire.protocol import DECLINED, LISTEN

_READ_SIZE = 1 << 16

_Answer = tuple[jsonrpc.Envelope, bytes]  # a line, opened and as it came


class AsyncClient:
    """`Client` for asyncio. Calls run side by side, and cancelling one cancels it at the server.

    It belongs to the event loop on which it is first used, until `close`.
    """

    def __init__(self, *, timeout: float | None = None, session: str | None = None) -> None:
        self._timeout = timeout
        self._session = errands.label(session)
        self._blocking = Client(timeout=timeout, session=self._session)
        self._attached: dict[tuple[str, str], AsyncRequester] = {}  # by project and server

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Leaves the servers, which keep running. Calls that are still open are cancelled."""
        while self._attached:
            self._attached.popitem()[1].close()
        await asyncio.sleep(0)  # The loop closes a socket in its next turn.

    # What a server answers

    async def tools(self, name: str, *, timeout: float | None = None) -> list[Object]:
        """The server's tools, as `mcpd tools NAME --json` has them."""
        return await self._bounded(self._run(name, errands.tools()), timeout)

    async def call(
        self,
        name: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Object:
        """The tool's result. An error reply and a result with `isError` are raised.

        A tool that runs only as a task is followed to its end.
        """
        return await self._bounded(self._run(name, errands.call(tool, arguments)), timeout)

    async def send(
        self, name: str, message: Mapping[str, Any] | str, *, timeout: float | None = None
    ) -> Object | None:
        """Sends one JSON-RPC message, and returns the whole reply; None for a notification.

        The server's own error is a reply like any other.
        """
        outgoing = errands.checked_message(message)
        try:
            answer = await self._bounded(self._requester(name).send(outgoing), timeout)
            return errands.whole_reply(answer) if answer else None
        except jsontext.BadJson as bad:
            raise errands.own_error(bad) from None

    # What the daemon answers

    async def servers(self, *, timeout: float | None = None) -> list[Object]:
        """The entries of `mcpd ls --json`."""
        return await in_thread(lambda: self._blocking.servers(timeout=timeout))

    async def new(
        self, name: str, command: Sequence[str], *, timeout: float | None = None
    ) -> Object:
        """Starts a server as `mcpd new NAME -- CMD` does, and returns once it is ready."""
        return await in_thread(lambda: self._blocking.new(name, command, timeout=timeout))

    async def kill(self, name: str, *, timeout: float | None = None) -> None:
        """Does what `mcpd kill NAME` does. With a session, that ends only the session's process."""
        await in_thread(lambda: self._blocking.kill(name, timeout=timeout))

    async def end_session(self, name: str, *, timeout: float | None = None) -> None:
        """Ends this session's process of that server, as `mcpd kill NAME --session` does."""
        await in_thread(lambda: self._blocking.end_session(name, timeout=timeout))

    async def capture(
        self,
        name: str,
        *,
        since: int = 0,
        last: int | None = None,
        follow: bool = False,
        on_missed: OnMissed | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Object]:
        """The lines of `mcpd capture`, for `async for entry in await client.capture(NAME)`."""
        request = await in_thread(
            lambda: self._blocking._capture_request(name, since, last, follow, timeout)
        )
        return _entries(request, on_missed)

    # Connections

    def _requester(self, name: str) -> "AsyncRequester":
        key = self._blocking._key(name)
        if key not in self._attached:
            place = {"cwd": current_directory()} if key[0] else {}
            self._attached[key] = AsyncRequester(name, session=self._session, **place)
        return self._attached[key]

    def _bounded(self, work: Awaitable[T], timeout: float | None) -> Awaitable[T]:
        seconds = errands.time_limit(timeout, self._timeout)
        return work if seconds is None else _within(seconds, work)

    async def _run(self, name: str, errand: Errand[T]) -> T:
        requester = self._requester(name)
        try:
            step = next(errand)
            while True:
                if not isinstance(step, Follow):
                    reply = await requester.ask(*step)
                elif step.needs_any_process:
                    elsewhere = AsyncRequester(name, session=self._session, any_process=True)
                    with closing(elsewhere):
                        reply = await elsewhere.follow(step.follower, step.first)
                else:
                    reply = await requester.follow(step.follower, step.first)
                step = errand.send(reply)
        except StopIteration as end:
            value: T = end.value
            return value
        except jsontext.BadJson as bad:
            raise errands.own_error(bad) from None


class AsyncRequester:
    """One MCP client of one server, with any number of requests open."""

    def __init__(self, name: str, **options: object) -> None:
        """The `options` are those of `servers/connect`."""
        self._link = Link(name, lambda: options, self._on_line, self._on_lost)
        self._loop = asyncio.get_running_loop()  # Each look for it costs a system call.
        self._conversation = Conversation()
        self._replies: dict[str, asyncio.Future[_Answer]] = {}  # by the request's id
        self._watchdog: asyncio.Task[None] | None = None
        self._has_heard = False
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._link.close(_closed())

    async def ask(self, method: str, params: object) -> Reply:
        if not self._replies:
            await self._open()
        id = self._conversation.new_id()
        line = jsonrpc.request(id.encode(), method, jsontext.encode(params) if params else b"")
        try:
            envelope, _ = await self._post(id, line)
        except asyncio.CancelledError:
            self._cancel(id)
            raise
        if not envelope.id:
            raise McpdError("cannot read the reply: nested too deeply", "server_error")
        ok, body = envelope.outcome()
        return Reply(ok, str(body, "utf-8"))

    async def send(self, message: Message) -> Message | None:
        """A request travels under an id of this client's own, since two callers may use the same.

        A listen keeps its id if that is free, because its cancellation will name it.
        """
        await self._open()
        conversation, given_id = self._conversation, message.id
        if not message.is_request and not message.lacks_id:
            if message.method == CANCELLED and message.param("requestId") in self._replies:
                raise McpdError("to cancel a request, cancel the asyncio task that awaits it")
            self._write(conversation.sent(message))
            await self._link.drain()
            return None
        id = given_id
        if message.method != LISTEN or not id or id in self._replies or conversation.is_taken(id):
            message.fields["id"] = message.id = id = conversation.new_id()
        try:
            _, line = await self._post(id, _line(conversation.sent(message)))
        except asyncio.CancelledError:
            self._cancel(id)
            raise
        answer = Message(jsontext.members(line.decode()))
        if given_id and answer.is_response:
            answer.fields["id"] = given_id
        return answer

    async def follow(self, follower: Follower, first: Reply) -> Reply:
        """Goes from a request's first reply to its last. A task that is given up is cancelled."""
        try:
            step = follower.resume(first)
            while not isinstance(step, Reply):
                if isinstance(step, Request):
                    step = follower.resume(await self.ask(*step))
                elif isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                    step = follower.resume(None)
                else:
                    step = follower.resume(DECLINED)
        finally:
            cancellation = follower.cancellation()
            if cancellation and self._link.is_open:
                with suppress(TimeoutError, McpdError):
                    await asyncio.wait_for(self.ask(*cancellation), CANCEL_TIMEOUT)
        return step

    async def _open(self) -> None:
        if self._is_closed:
            raise _closed()
        await self._link.open()

    def _post(self, id: str, line: bytes) -> asyncio.Future[_Answer]:
        reply: asyncio.Future[_Answer] = self._loop.create_future()
        self._replies[id] = reply
        self._link.send(line)
        if not self._watchdog:
            self._watchdog = asyncio.create_task(self._watch_daemon())
        return reply

    def _cancel(self, id: str) -> None:
        if self._replies.pop(id, None):
            self._write(self._conversation.cancel(id))

    def _write(self, message: Message) -> None:
        self._link.follow_up(_line(message))

    async def _watch_daemon(self) -> None:
        """A long call is silent too, so only a second connection can tell a frozen daemon."""
        while True:
            self._has_heard = False
            await asyncio.sleep(SILENCE_TIMEOUT)
            if not self._replies:
                self._watchdog = None
                return
            if not self._has_heard:
                try:
                    await in_thread(check_that_daemon_answers)
                except McpdError as error:
                    self._link.close(error)
                    return

    def _on_line(self, line: bytes) -> None:
        self._has_heard = True
        envelope = jsonrpc.read_envelope(line)
        if envelope.id and envelope.method is None:  # Most lines are replies, and need no more.
            id = str(envelope.id, "utf-8")
            self._conversation.close(id)
        else:
            # A reply comes here only if it is nested too deeply. The daemon writes its id first.
            try:
                message = Message(jsontext.members(line.decode()))
            except jsontext.TooDeep:
                message = Message(jsontext.leading_members(line.decode()))
            self._conversation.received(message)
            id = message.answered_id or ""
            if message.is_request:
                self._write(self._conversation.answer(message.id or "", error=NO_QUESTIONS))
        reply = self._replies.pop(id, None)
        if reply and not reply.cancelled():
            reply.set_result((envelope, line))

    def _on_lost(self, error: McpdError) -> None:
        replies, self._replies = self._replies, {}
        self._conversation = Conversation()
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        for reply in replies.values():
            if not reply.cancelled():
                reply.set_exception(McpdError(str(error), error.reason))


async def _within(seconds: float, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError as error:
        raise errands.own_error(error) from None


def _line(message: Message) -> bytes:
    return jsontext.encode(message.outgoing()) + b"\n"


def _closed() -> McpdError:
    return McpdError("the client was closed", "server_unavailable")


async def _entries(request: Object, on_missed: OnMissed | None) -> AsyncIterator[Object]:
    try:
        descriptor, _ = (await in_thread(Connection.open)).detach()
        reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=descriptor))
        with closing(writer):
            writer.write(jsontext.encode(request) + b"\n")
            framer = Framer(NO_LIMIT)
            while chunk := await reader.read(_READ_SIZE):
                for line in framer.feed(chunk):
                    assert isinstance(line, bytes)
                    entry = errands.capture_entry(line, on_missed)
                    if entry is None:
                        return
                    if entry:
                        yield entry
    except (OSError, jsontext.BadJson) as error:
        raise errands.own_error(error) from None
    raise connection_lost()
