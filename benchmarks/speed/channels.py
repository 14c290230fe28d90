"""The client's end of a pipe or a socket."""

import os
import select
from typing import Protocol

from .calls import INITIALIZE, INITIALIZED
from .errors import PATIENCE, Failure, WrongAnswer, excerpt


class Channel(Protocol):
    def send(self, requests: list[bytes]) -> None: ...

    def receive(self) -> list[bytes]:
        """Waits for one reply, and returns all that have come."""


class LineChannel:
    """Newline-delimited JSON-RPC. The descriptors stay their owner's."""

    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer
        self._partial: list[bytes] = []
        self._poll = select.poll()
        self._poll.register(reader, select.POLLIN)
        self.send([INITIALIZE])
        if b'"serverInfo"' not in (reply := self.receive()[0]):
            raise WrongAnswer(f"wrong answer to initialize: {excerpt(reply)}")
        self.send([INITIALIZED])

    def send(self, requests: list[bytes]) -> None:
        data = b"".join(requests)
        while data:
            data = data[os.write(self._writer, data) :]

    def receive(self) -> list[bytes]:
        while b"\n" not in (chunk := self._read()):
            self._partial.append(chunk)
        *lines, rest = chunk.split(b"\n")
        lines[0] = b"".join([*self._partial, lines[0]])
        self._partial = [rest] if rest else []
        return lines

    def _read(self) -> bytes:
        if not self._poll.poll(PATIENCE * 1000):
            raise Failure(f"no answer in {PATIENCE} s")
        if not (chunk := os.read(self._reader, 1 << 16)):
            raise Failure("the connection was closed")
        return chunk
