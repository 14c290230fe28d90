"""The examiner as the daemon sees it: a child that runs the new version, and judges the snapshot.

The examiner prints `LOADED`, and reads the snapshot. It then prints `ACCEPTED` and writes the
snapshot back, for the new daemon to read after the exec. So the snapshot needs no file. If the
examiner exits instead, the last line of its stderr says why. Its own side is in `__main__`.
"""

import os
import re
import select
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from mcpd.daemon.upstream.stdio.process import Child, start_child
from mcpd.wire.errors import McpdError

LOADED = b"mcpd: loaded\n"
ACCEPTED = b"mcpd: accepted\n"

_LENGTH_SIZE = 8
_MAX_CAUSE = 1 << 16


class NewInstallation(NamedTuple):
    python: str
    folder: str  # The folder holds the package, so that `-m` finds no other one from there.


def framed(snapshot: bytes) -> list[bytes]:
    return [len(snapshot).to_bytes(_LENGTH_SIZE), snapshot]


def read_framed(pipe: BinaryIO) -> bytes:
    length = int.from_bytes(pipe.read(_LENGTH_SIZE))
    snapshot = pipe.read(length)
    if not snapshot or len(snapshot) < length:
        raise McpdError("the snapshot of the upgrade has broken off", "daemon_exited")
    return snapshot


class Examiner:
    def __init__(self, child: Child) -> None:
        self.child = child
        self._said = b""
        for descriptor in (child.stdin, child.stdout, child.stderr):
            os.set_blocking(descriptor, False)

    @classmethod
    async def start(cls, installation: NewInstallation, features: Iterable[str]) -> "Examiner":
        """`features` are those that are in use, and whose code loads only then."""
        argv = [installation.python, "-m", __package__, *features]
        return cls(await start_child(installation.python, argv, installation.folder, os.environ))

    def has_loaded(self) -> bool:
        return self._has_said(LOADED, "the new version cannot be loaded")

    def examine(self, snapshot: bytes, deadline: float) -> None:
        """Returns if the snapshot is accepted. The call blocks, since nothing may change."""
        with suppress(BrokenPipeError):  # The examiner has left the cause on its stderr.
            for piece in framed(snapshot):
                unsent = memoryview(piece)
                while unsent:
                    _wait(self.child.stdin, select.POLLOUT, deadline)
                    unsent = unsent[os.write(self.child.stdin, unsent) :]
        while not self._has_said(ACCEPTED, "the new version cannot take the daemon's state"):
            _wait(self.child.stdout, select.POLLIN, deadline)

    def _has_said(self, word: bytes, failure: str) -> bool:
        """Reads byte by byte, since what follows the word is for the new daemon."""
        with suppress(BlockingIOError):
            while not self._said.endswith(word):
                byte = os.read(self.child.stdout, 1)
                if not byte:
                    raise McpdError(f"{failure}: {self._cause()}")
                self._said = self._said[-len(ACCEPTED) :] + byte
        return self._said.endswith(word)

    def _cause(self) -> str:
        with suppress(BlockingIOError):
            said = os.read(self.child.stderr, _MAX_CAUSE).decode("utf-8", "replace").strip()
            if said:
                places = re.findall(r'(?m)^ +File "(.*)", (line \d+)', said)  # Of a traceback.
                where = f" ({', '.join(places[-1])})" if places else ""
                return said.rpartition("\n")[2] + where
        return "it has ended without a word"


def _wait(descriptor: int, event: int, deadline: float) -> None:
    poll = select.poll()
    poll.register(descriptor, event)
    if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
        raise McpdError("the new version has not judged the daemon's state in time")
