"""What the two eras have in common: one HTTP client's link to the daemon, and its open requests.

Each line from the daemon is tagged with the id of the request that it belongs to, and `streams` has
the HTTP response of each such id. What each era does with a line that has no tag is its own affair.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache

from aiohttp import web

from mcpd.client.connection import Connection
from mcpd.client.link import Link
from mcpd.client.reconnect import SessionTracker, resumption
from mcpd.launch import launch
from mcpd.serve.streams import Stream
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError, own_error
from mcpd.wire.jsonrpc import Envelope
from mcpd.wire.jsontext import encode

MAX_UNSENT = 64 << 20  # bytes of one session's requests that the daemon has yet to read

log = logging.getLogger("mcpd.serve")


@lru_cache(maxsize=1000)
def say_once(text: str) -> None:
    log.warning("%s", text)


def start_daemon() -> Connection:
    return launch(Connection.existing)


def as_json(error: McpdError) -> bytes:
    return encode(own_error(error.reason, str(error)))


class HttpSession(ABC):
    def __init__(self, name: str, id: str) -> None:
        self.id = id
        self.name = name
        self.is_closed = False
        self.last_used = time.monotonic()
        self.link = Link(name, self._options, self._on_line, self._on_lost, start_daemon)
        self.streams: dict[bytes, Stream] = {}  # by the id that a request has at the daemon
        # Reading along costs a fifth of a call, so the tracker sees only what builds the session.
        self.tracker = SessionTracker()
        self._tracked: set[Stream] = set()

    @property
    @abstractmethod
    def is_listening(self) -> bool:
        """Whether the client waits for news, so that a lost link must be made again unasked."""

    @abstractmethod
    def on_message(self, tag: bytes, message: Envelope, line: bytes) -> None:
        """Takes what the daemon has sent."""

    @abstractmethod
    def on_lost(self, error: McpdError) -> None:
        """Nothing that was sent until now will be answered."""

    @abstractmethod
    def on_response_ended(self, stream: Stream) -> None:
        """The response is complete, or its client has hung up or was cut off."""

    def open_streams(self) -> list[Stream]:
        return [stream for stream in self.streams.values() if stream.is_open]

    async def respond(self, stream: Stream, headers: dict[str, str]) -> web.StreamResponse:
        try:
            return await stream.respond(headers)
        finally:
            if stream.was_cut:
                log.warning("cut off a client of /mcp/%s that did not read its response", self.name)
            self.last_used = time.monotonic()
            self.on_response_ended(stream)

    # To the daemon

    def check_room(self) -> None:
        self.last_used = time.monotonic()
        if self.link.backlog > MAX_UNSENT:
            fault = f"{self.name} is not reading its requests; try again later"
            raise McpdError(fault, "overloaded")

    def send(self, line: bytes, stream: Stream, ids: Iterable[bytes], is_lasting: bool) -> None:
        """Sends a request or a batch, whose replies are to go to that stream."""
        for id in ids:
            stream.ids.add(id)
            self.streams[id] = stream
        if is_lasting:
            self._tracked.add(stream)
            self.tracker.from_host(line)
        self.link.send(line)

    def forget(self, stream: Stream) -> None:
        """Nothing more will come for the stream's requests."""
        for id in stream.ids:
            if self.streams.get(id) is stream:
                del self.streams[id]
        self._tracked.discard(stream)

    def _options(self) -> dict[str, object]:
        return {"host": True, "tagged": True} | resumption(self.link.server, self.tracker.session())

    # From the daemon

    def _on_line(self, tagged: bytes) -> None:
        tag, _, line = tagged.partition(b"\t")
        if self._tracked and (self.streams.get(tag) in self._tracked or line.startswith(b"[")):
            self.tracker.from_daemon(line)
        self.on_message(tag, jsonrpc.read_envelope(line), line)

    def _on_lost(self, error: McpdError) -> None:
        self.tracker.fail_all(error.reason, "")
        self.on_lost(error)

    # Upkeep

    def tend(self) -> None:
        """Called about once a second."""
        for stream in self.open_streams():
            self.last_used = time.monotonic()
            stream.keep_alive()
        if self.is_listening:
            self.link.reopen()

    def close(self, reason: str = "the session has ended") -> None:
        self.is_closed = True
        self.link.close(McpdError(reason, "server_unavailable"))
