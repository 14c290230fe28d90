"""What the two eras have in common: one HTTP client's link to the daemon, and its open requests."""

import logging
import secrets
import time
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import msgspec

from mcpd.serve.errors import refusal_for
from mcpd.serve.link import Link
from mcpd.serve.streams import Stream
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import Envelope

VERSION_HEADER = "MCP-Protocol-Version"

log = logging.getLogger("mcpd.serve")


@lru_cache(maxsize=1000)
def say_once(text: str) -> None:
    log.warning("%s", text)


class Session(ABC):
    def __init__(self, name: str, limits: dict[str, int]) -> None:
        """`limits` has the `max_request` of each server, and the session keeps its own fresh."""
        self.id = secrets.token_urlsafe(24)
        self.name = name
        self.link = Link(name, self)
        self.is_closed = False
        self.open_requests = 0  # HTTP requests, and so each stream too
        self.last_used = time.monotonic()
        self._limits = limits

    @property
    @abstractmethod
    def is_listening(self) -> bool:
        """Whether the client waits for news, so that a lost link must be made again unasked."""

    @abstractmethod
    def streams(self) -> list[Stream]: ...

    @abstractmethod
    def lasting_requests(self) -> list[str]: ...

    @abstractmethod
    def on_lost(self, error: McpdError) -> None: ...

    @abstractmethod
    def on_reply(self, message: Envelope, line: bytes) -> None: ...

    @abstractmethod
    def on_other_message(self, message: Envelope, line: bytes) -> None:
        """A notification, or a question."""

    def on_attached(self, server: dict[str, Any]) -> None:
        self._limits[self.name] = server["max_request"]
        for notice in server.get("notices", ()):
            say_once(notice)

    def on_message(self, line: bytes) -> None:
        try:
            message = jsonrpc.open_envelope(line)
        except msgspec.DecodeError:
            message = jsonrpc.open_envelope_slowly(line)
        if message.method is None:
            self.on_reply(message, line)
        else:
            self.on_other_message(message, line)

    def tend(self) -> None:
        """Called about once a second."""
        for stream in self.streams():
            stream.keep_alive()
        if not self.link.is_open and self.is_listening:
            self.link.reopen()

    def check_room(self) -> None:
        if self.link.is_congested:
            raise refusal_for(McpdError(f"{self.name} is not reading its requests", "overloaded"))

    def close(self, reason: str = "the session has ended") -> None:
        self.is_closed = True
        self.link.close()
        self.on_lost(McpdError(reason, "server_unavailable"))
