"""The lock that a daemon holds for its lifetime. Whoever has it owns the sockets."""

import fcntl
import math
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mcpd import paths

HANDOVER = "handover.lock"  # The lock is held while unsaved servers move to a new daemon.

_POLL = 0.01


def _open(name: str) -> int:
    paths.make_folder(paths.run_folder())
    paths.check_private(paths.run_folder())
    return os.open(os.path.join(paths.run_folder(), name), os.O_RDWR | os.O_CREAT, 0o600)


@contextmanager
def holding(name: str, timeout: float = math.inf) -> Iterator[None]:
    """Once `timeout` has passed, the caller goes ahead without the lock."""
    deadline = time.monotonic() + timeout
    with open(_open(name), "rb") as file:
        while not _try_lock(file.fileno()) and time.monotonic() < deadline:
            time.sleep(_POLL)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def peer_uid(peer: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _pid, uid, _gid = struct.unpack("iII", credentials)
    else:
        sol_local, local_peercred, xucred_size = 0, 1, 76
        credentials = peer.getsockopt(sol_local, local_peercred, xucred_size)
        _version, uid = struct.unpack_from("II", credentials)
    return int(uid)


class LockRecord(NamedTuple):
    """The descriptors by which a lock is held."""

    file: int
    beacon: int | None


class Lock:
    """A locked file and, on Linux, an abstract socket name that deleting the folder cannot free."""

    def __init__(self) -> None:
        self._path = os.path.join(paths.run_folder(), paths.DAEMON_LOCK)
        self._descriptor = -1
        self.beacon: socket.socket | None = None  # A rival that comes by makes it readable.

    def record(self) -> LockRecord:
        return LockRecord(self._descriptor, self.beacon.fileno() if self.beacon else None)

    def load(self, record: LockRecord) -> None:
        self._descriptor = record.file
        if record.beacon is not None:
            self.beacon = socket.socket(fileno=record.beacon)
            self.beacon.setblocking(False)

    def acquire(self) -> bool:
        """False if another daemon has the lock. It may be tried again."""
        if sys.platform == "linux" and not (self.beacon or self._claim_name()):
            return False
        return self.keep()

    def keep(self) -> bool:
        """Takes the file's lock, again if the file was deleted. False if another daemon has it."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._descriptor)):
                return True
        descriptor = _open(paths.DAEMON_LOCK)
        if not _try_lock(descriptor):
            os.close(descriptor)
            return False
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = descriptor
        return True

    def _claim_name(self) -> bool:
        name = f"\0mcpd-{os.geteuid()}-{paths.digest(paths.run_folder())}"
        beacon = socket.socket(socket.AF_UNIX)
        beacon.setblocking(False)
        try:
            beacon.bind(name)
        except OSError:
            with beacon:
                # Anybody can take an abstract name, so it counts only if its holder is this user.
                return beacon.connect_ex(name) != 0 or peer_uid(beacon) != os.geteuid()
        beacon.listen(128)
        self.beacon = beacon
        return True
