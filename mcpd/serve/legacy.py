"""A legacy client's session: from `initialize` until DELETE, or until it is abandoned.

It is one client of the daemon, so its messages pass as they are. All that is left to decide is
which HTTP response carries each message from the server.
"""

from collections import deque

from aiohttp import web
from msgspec import Struct

from mcpd.client.conversation import CANCELLED
from mcpd.client.reconnect import SessionTracker
from mcpd.serve.errors import as_json, refusal
from mcpd.serve.posts import Post
from mcpd.serve.session import VERSION_HEADER, Session
from mcpd.serve.streams import Stream, TooSlow
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import Envelope, members, string
from mcpd.wire.protocol import LEGACY_REVISIONS

SESSION_HEADER = "Mcp-Session-Id"

MAX_BACKLOG = 1 << 18  # bytes of notifications that wait for a GET

_LASTING = ("initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")


class _Call(Struct):
    stream: Stream
    token: bytes  # for progress
    lasting_line: bytes  # the request, if the session is built on it


class LegacySession(Session):
    def __init__(self, name: str, limits: dict[str, int]) -> None:
        super().__init__(name, limits)
        self._version: str | None = None  # known once `initialize` has succeeded
        self._calls: dict[bytes, _Call] = {}
        # It is shown only the requests that the session is built on.
        self._tracker = SessionTracker()
        self._get_stream: Stream | None = None
        self._backlog: deque[bytes] = deque()
        self._backlog_size = 0
        # The server's open questions, each with its line for as long as no stream has taken it.
        self._questions: dict[bytes, bytes | None] = {}

    # From the client

    def check_version(self, request: web.BaseRequest) -> None:
        version = request.headers.get(VERSION_HEADER, self._version)
        if version != self._version and version not in LEGACY_REVISIONS:
            raise refusal(400, f"this session's {VERSION_HEADER} is {self._version}, not {version}")

    async def initialize(self, request: web.BaseRequest, post: Post) -> web.StreamResponse:
        try:
            stream = Stream(request)
            self._start_call(stream, post)
            await stream.wait()
            has_failed = not stream.is_open and self._version is None
            headers = {} if has_failed else {SESSION_HEADER: self.id}
            return await stream.respond(headers, at_once=True)
        finally:
            if self._version is None:
                self.close()

    async def post(self, request: web.BaseRequest, post: Post) -> web.StreamResponse:
        self.check_room()
        if not post.is_request:
            self._pass_on(post)
            return web.Response(status=202)
        self._check_id(post)
        stream = Stream(request)
        self._start_call(stream, post)
        # The call goes on if the client hangs up: in this era that is no cancellation.
        return await stream.respond()

    async def post_batch(self, request: web.BaseRequest, batch: list[Post]) -> web.StreamResponse:
        """The members go to the daemon one by one, and their replies share a stream of events."""
        self.check_room()
        calls = [post for post in batch if post.is_request]
        if len({post.id for post in calls}) < len(calls):
            raise refusal(400, "two requests of the batch have the same id")
        for post in calls:
            self._check_id(post)
        stream = Stream(request, len(calls))
        for post in batch:
            if post.is_request:
                self._start_call(stream, post)
            else:
                self._pass_on(post)
        if not calls:
            return web.Response(status=202)
        return await stream.respond(at_once=True)

    async def get(self, request: web.BaseRequest) -> web.StreamResponse:
        """Opens the stream for what belongs to no call. The last one may be a dead connection."""
        if self._get_stream:
            self._get_stream.end()
        stream = self._get_stream = Stream(request)
        while self._backlog:
            stream.add(self._backlog.popleft())
        self._backlog_size = 0
        self._offer_questions(stream)
        try:
            return await stream.respond(at_once=True)
        except TooSlow:
            self.close()  # It has missed messages, and only a new session can tell it so.
            raise

    def _check_id(self, post: Post) -> None:
        if post.id in self._calls:
            raise refusal(400, "a request of this session with that id is still open", post.id)

    def _start_call(self, stream: Stream, post: Post) -> None:
        token = bytes(post.meta.get("progressToken", b""))
        lasting_line = post.line if post.method in _LASTING else b""
        self._calls[post.id] = _Call(stream, token, lasting_line)
        self.link.send(post.line)
        if self._questions:
            self._offer_questions(stream)

    def _pass_on(self, post: Post) -> None:
        """A notification, or the answer to a question."""
        if post.method is None:
            self._questions.pop(post.id, None)
        elif post.method == CANCELLED:
            call = self._calls.pop(bytes(post.fields.get("requestId", b"")), None)
            if call:
                call.stream.end_call()
        self.link.follow_up(post.line)

    def _offer_questions(self, stream: Stream) -> None:
        for id, line in self._questions.items():
            if line is not None:
                stream.add(line)
                self._questions[id] = None

    # From the daemon

    def on_reply(self, message: Envelope, line: bytes) -> None:
        call = self._calls.pop(bytes(message.id), None)
        if call is None:
            return
        if call.lasting_line:
            self._tracker.from_host(call.lasting_line)
            self._tracker.from_daemon(line)
        if self._version is None:  # Then this is the reply to `initialize`.
            self._version = string(members(message.result).get("protocolVersion"))
        call.stream.reply(line)

    def on_other_message(self, message: Envelope, line: bytes) -> None:
        if message.id:
            self._ask(bytes(message.id), line)
        elif message.method == "notifications/progress":
            token = bytes(members(message.params).get("progressToken", b""))
            streams = (call.stream for call in self._calls.values() if call.token == token)
            self._notify(line, next(streams, None))
        elif message.method == "notifications/message":
            self._notify(line, self._only_call())
        elif message.method == CANCELLED:
            self._withdraw(bytes(members(message.params).get("requestId", b"")), line)
        else:
            self._notify(line, None)

    def _only_call(self) -> Stream | None:
        """Logs and questions name no request. With one call open they must precede its reply."""
        if len(self._calls) != 1:
            return None
        return next(iter(self._calls.values())).stream

    def _stream_for_questions(self) -> Stream | None:
        """A call waits for the answer, so any stream is better than none."""
        streams = [self._only_call(), self._get_stream]
        streams += [call.stream for call in reversed(self._calls.values())]
        return next((stream for stream in streams if stream and stream.is_open), None)

    def _ask(self, id: bytes, line: bytes) -> None:
        self._questions[id] = line
        stream = self._stream_for_questions()
        if stream:
            self._offer_questions(stream)

    def _withdraw(self, id: bytes, cancellation: bytes) -> None:
        was_delivered = self._questions.pop(id, None) is None
        if was_delivered:
            self._notify(cancellation, self._stream_for_questions())

    def _notify(self, line: bytes, preferred: Stream | None) -> None:
        for stream in (preferred, self._get_stream):
            if stream and stream.is_open:
                stream.add(line)
                return
        # A client need never open a GET stream, so only the latest notifications wait for one.
        self._backlog.append(line)
        self._backlog_size += len(line)
        while self._backlog_size > MAX_BACKLOG:
            self._backlog_size -= len(self._backlog.popleft())

    # Upkeep

    @property
    def is_listening(self) -> bool:
        return self._get_stream is not None and self._get_stream.is_open

    def streams(self) -> list[Stream]:
        streams = [call.stream for call in self._calls.values()]
        if self._get_stream:
            streams.append(self._get_stream)
        return streams

    def lasting_requests(self) -> list[str]:
        return self._tracker.session()

    def on_lost(self, error: McpdError) -> None:
        for id in list(self._questions):
            self._withdraw(id, jsonrpc.cancellation(id, str(error)).rstrip())
        # Some clients give up a whole session at a bad status, and this one can be restored.
        status = 200
        if self._version is None and error.reason == "unknown_server":
            status = 404
        for id, call in self._calls.items():
            call.stream.reply(jsonrpc.response(id, False, as_json(error)).rstrip(), status)
        self._calls.clear()

    def close(self, reason: str = "the session has ended") -> None:
        super().close(reason)
        if self._get_stream:
            self._get_stream.end()
