"""A legacy client's session: from `initialize` until DELETE, or until it is abandoned.

Its messages pass to the daemon as they are, batches too. What comes back goes to the response of
the request that it is tagged with, and all else to the GET stream.
"""

from collections import deque

from aiohttp import web

from mcpd.client.conversation import CANCELLED
from mcpd.client.reconnect import LASTING_METHODS
from mcpd.serve import posts
from mcpd.serve.posts import NO_ID, VERSION_HEADER, Post, refusal
from mcpd.serve.session import HttpSession, as_json
from mcpd.serve.streams import Stream
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import Envelope, member, string
from mcpd.wire.protocol import LEGACY_REVISIONS

SESSION_HEADER = "Mcp-Session-Id"

MAX_BACKLOG = 1 << 18  # bytes of notifications that wait for a GET


class LegacyHttpSession(HttpSession):
    def __init__(self, name: str, id: str) -> None:
        super().__init__(name, id)
        self._version: str | None = None  # known once `initialize` has succeeded
        self._get_stream: Stream | None = None
        self._last_batch: Stream | None = None
        self._backlog: deque[bytes] = deque()
        self._backlog_size = 0
        # The server's open questions, each with its line for as long as no stream has taken it.
        self._questions: dict[bytes, bytes | None] = {}

    # From the client

    def check_version(self, request: web.BaseRequest) -> None:
        version = request.headers.get(VERSION_HEADER, self._version)
        if version != self._version and version not in LEGACY_REVISIONS:
            raise refusal(400, f"this session's {VERSION_HEADER} is {self._version}, not {version}")

    def post(self, request: web.BaseRequest, line: bytes, messages: list[Post]) -> Stream | None:
        """Passes on a line with those messages. None if it will get no reply."""
        self.check_room()
        ids = [message.id for message in messages if message.is_request]
        stream = None
        if ids:
            self._check_ids(ids)
            stream = Stream(request)
            if self._version is None:
                stream.headers[SESSION_HEADER] = self.id
            is_lasting = messages[0].method in LASTING_METHODS or len(messages) > 1
            self.send(line, stream, ids, is_lasting)
            if self._questions:
                self._offer_questions(stream)
        else:
            self.link.follow_up(line)
        for message in messages:
            if message.method is None:
                self._questions.pop(message.id, None)
            elif message.method == CANCELLED and not message.id:
                self._on_cancellation(message)
        return stream

    def post_batch(
        self, request: web.BaseRequest, body: bytes, fault: parse.BatchRefusal
    ) -> Stream | None:
        members = parse.read_batch(body, self._version, fault)
        line = posts.one_line(body) + b"\n"
        stream = self.post(request, line, [posts.read_member(each) for each in members])
        self._last_batch = stream or self._last_batch
        return stream

    def get(self, request: web.BaseRequest) -> Stream:
        """Opens the stream for what belongs to no call. The last one may be a dead connection."""
        if self._get_stream:
            self._get_stream.end()
        stream = self._get_stream = Stream(request)
        while self._backlog:
            stream.add(self._backlog.popleft())
        self._backlog_size = 0
        self._offer_questions(stream)
        return stream

    def on_response_ended(self, stream: Stream) -> None:
        """A call goes on if its client hangs up: in this era that is no cancellation."""
        # Only a new session can tell a client that it has missed notifications.
        if self._version is None or (stream is self._get_stream and stream.was_cut):
            self.close()

    def _check_ids(self, ids: list[bytes]) -> None:
        """A reply has only its id to find its response by."""
        seen = set()
        for id in ids:
            if id != NO_ID and (id in self.streams or id in seen):
                raise refusal(400, "a request of this session with that id is still open", id)
            seen.add(id)

    def _on_cancellation(self, cancellation: Post) -> None:
        id = bytes(cancellation.fields.get("requestId", b""))
        if id != NO_ID and (stream := self.streams.pop(id, None)):
            self.tracker.from_host(cancellation.line)
            stream.ids.remove(id)
            if not stream.ids:
                self.forget(stream)
                stream.end()

    def _offer_questions(self, stream: Stream) -> None:
        for id, line in self._questions.items():
            if line is not None:
                stream.add(line)
                self._questions[id] = None

    # From the daemon

    def on_message(self, tag: bytes, message: Envelope, line: bytes) -> None:
        stream = self.streams.get(tag)
        if message.method is None:
            self._on_reply(stream if tag else self._batch_of(line), message, line)
        elif message.id:
            self._questions[bytes(message.id)] = line
            if carrier := self._carrier_of_questions(stream):
                self._offer_questions(carrier)
        elif message.method == CANCELLED:
            self._withdraw(bytes(member(message.params, "requestId")), line, stream)
        else:
            self._notify(line, stream)

    def _batch_of(self, line: bytes) -> Stream | None:
        """A batch is no request, so its answer has no tag. One without any id comes at once."""
        ids = (bytes(member(reply, "id")) for reply in parse.batch_members(line))
        id = next((id for id in ids if id != NO_ID), None)
        return self.streams.get(id) if id else self._last_batch

    def _on_reply(self, stream: Stream | None, message: Envelope, line: bytes) -> None:
        if not stream:
            return
        if self._version is None:  # Then this is the reply to `initialize`.
            self._version = string(member(message.result, "protocolVersion"))
        self._reply(stream, line, 200)

    def _reply(self, stream: Stream, line: bytes, status: int) -> None:
        if self._version is None:
            stream.headers.pop(SESSION_HEADER, None)
        self.forget(stream)
        stream.reply(line, status)

    def _carrier_of_questions(self, own: Stream | None) -> Stream | None:
        """A call may wait for the answer, so any stream is better than none."""
        if own and own.is_open:
            return own
        return next(reversed(self.open_streams()), None)

    def _withdraw(self, id: bytes, cancellation: bytes, stream: Stream | None) -> None:
        was_delivered = self._questions.pop(id, None) is None
        if was_delivered:
            self._notify(cancellation, self._carrier_of_questions(stream))

    def _notify(self, line: bytes, own: Stream | None) -> None:
        for stream in (own, self._get_stream):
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

    def open_streams(self) -> list[Stream]:
        """The GET stream is the last."""
        streams = super().open_streams()
        if self._get_stream and self._get_stream.is_open:
            streams.append(self._get_stream)
        return streams

    def on_lost(self, error: McpdError) -> None:
        for id in list(self._questions):
            self._withdraw(id, jsonrpc.cancellation(id, str(error)).rstrip(), None)
        # Some clients give up a whole session at a bad status, and this one can be restored.
        is_missing = self._version is None and error.reason == "unknown_server"
        for stream in set(self.streams.values()):
            replies = [jsonrpc.response(id, False, as_json(error)).rstrip() for id in stream.ids]
            line = replies[0] if len(replies) == 1 else jsonrpc.build_array(replies)
            self._reply(stream, line, 404 if is_missing else 200)
        if self.is_closed and self._get_stream:
            self._get_stream.end()
