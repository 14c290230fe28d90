"""Listening Unix sockets, and the connections that they accept.

A client may close its writing half and still wait for its answers, so the end of a peer's input is
not its departure. A socket that is not being read shows a hang-up only to a write, which is why one
timer tries an empty write on every such peer. Only connections of the daemon's own user are taken.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, Protocol

from msgspec import Struct

from mcpd import paths
from mcpd.daemon.budget import Holder
from mcpd.daemon.io.pipes import Reader, Writer
from mcpd.daemon.lock import peer_uid
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import OUT_OF_DESCRIPTORS, own_error
from mcpd.wire.framer import Lines, Unfinished

_HANG_UP_POLL = 0.1
# With many peers the looks grow rarer, so that their cost does not grow.
_HANG_UP_POLL_PER_PEER = 0.0005
_ACCEPTS_AT_ONCE = 16
_NO_DESCRIPTORS = jsonrpc.response(
    b"null",
    False,
    jsontext.encode(own_error("overloaded", OUT_OF_DESCRIPTORS)),
)


class Handler(Protocol):
    def on_lines(self, lines: Lines) -> None: ...
    def on_end_of_input(self) -> None: ...
    def on_drained(self) -> None: ...
    def on_closed(self) -> None: ...


class PeerRecord(Struct):
    """The end of a peer's input needs no field, since the next reader meets it again."""

    descriptor: int
    limit: int
    unfinished: Unfinished
    unsent: list[bytes]


class Peer:
    """One connection, which gets a handler at once, and another by `servers/connect`."""

    open: ClassVar[dict["Peer", None]] = {}  # The peers are in the order of their coming.
    handler: Handler

    def __init__(self, connection: socket.socket, limit: int) -> None:
        self.is_closed = False
        self.has_ended = False
        self.is_read_to_the_end = False  # If set, a hang-up does not cut the reading short.
        self.holder = Holder("a control connection")
        self._socket = connection
        fd = connection.fileno()
        self.reader = Reader(fd, limit, self.holder, lambda lines: None, self._on_end)
        self.writer = Writer(
            fd,
            self.holder,
            on_drained=lambda: self.handler.on_drained(),
            on_broken=self._on_broken,
            on_dropped=self.close,
        )
        self.open[self] = None

    @classmethod
    def from_record(cls, record: PeerRecord) -> "Peer":
        peer = cls(socket.socket(fileno=record.descriptor), record.limit)
        peer.reader.load(record.unfinished)
        peer.writer.write_all(record.unsent)
        return peer

    def record(self) -> PeerRecord:
        framer = self.reader.framer
        return PeerRecord(
            self._socket.fileno(), framer.limit, framer.record(), self.writer.record()
        )

    def hand_to(self, handler: Handler) -> None:
        self.handler = handler
        self.reader.on_lines = handler.on_lines

    def pause(self) -> None:
        self.reader.pause()
        if not self.is_closed:
            _unread_peers.add(self)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            del self.open[self]
            self.reader.close()
            self.writer.close()
            self._socket.close()
            self.handler.on_closed()

    def has_hung_up(self) -> bool:
        try:
            self._socket.send(b"")
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return False

    def check_for_hang_up(self) -> None:
        if self.is_closed or self.reader.is_reading:
            return
        if self.has_hung_up():
            self._on_broken()
        self.pause()

    def _on_broken(self) -> None:
        if self.has_ended or not self.is_read_to_the_end:
            self.close()

    def _on_end(self) -> None:
        self.has_ended = True
        self.check_for_hang_up()
        if not self.is_closed:
            self.handler.on_end_of_input()


class _HangUpWatch:
    """One timer for all the peers that are paused, or that have closed their writing half."""

    def __init__(self) -> None:
        self._peers: set[Peer] = set()
        self._is_due = False

    def add(self, peer: Peer) -> None:
        self._peers.add(peer)
        if not self._is_due:
            self._look_later()

    def _look_later(self) -> None:
        self._is_due = True
        delay = max(_HANG_UP_POLL, len(self._peers) * _HANG_UP_POLL_PER_PEER)
        asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        peers, self._peers = self._peers, set()
        try:
            for peer in peers:
                peer.check_for_hang_up()  # A peer that still needs watching adds itself again.
        finally:
            self._is_due = False
            if self._peers:
                self._look_later()


_unread_peers = _HangUpWatch()


class Listener:
    # One descriptor is kept to be given up, so that a client can be told that there are none.
    _spare = -1
    _listening: ClassVar[dict[str, socket.socket]] = {}
    # After an upgrade, the old daemon's descriptors by path, until a listener takes each over.
    inherited: ClassVar[dict[str, int]] = {}

    def __init__(self, path: str, on_connection: Callable[[socket.socket], object]) -> None:
        self.path = path
        self._on_connection = on_connection
        self._socket: socket.socket | None = None
        self._identity: os.stat_result | None = None
        if path in self.inherited:
            self._listen_on(socket.socket(fileno=self.inherited.pop(path)))
            with suppress(OSError):
                self._identity = os.stat(path)
        self.keep()

    @classmethod
    def descriptors(cls) -> dict[str, int]:
        return {path: listening.fileno() for path, listening in cls._listening.items()}

    def _is_in_place(self) -> bool:
        try:
            return self._identity is not None and os.path.samestat(
                os.stat(self.path), self._identity
            )
        except OSError:
            return False

    def keep(self) -> None:
        """Listens, again if the socket's file was deleted."""
        if Listener._spare < 0:
            Listener._spare = os.open(os.devnull, os.O_RDONLY)
        if self._is_in_place():
            return
        folder = os.path.dirname(self.path)
        paths.make_folder(folder)
        paths.check_private(folder)
        with suppress(FileNotFoundError):
            os.unlink(self.path)  # The file is stale, since its daemon would hold the lock.
        listening = socket.socket(socket.AF_UNIX)
        try:
            listening.bind(self.path)
            os.chmod(self.path, 0o600)
            listening.listen(4096)
            self._identity = os.stat(self.path)
        except OSError:
            listening.close()
            raise
        self._listen_on(listening)

    def _listen_on(self, listening: socket.socket) -> None:
        self._stop_listening()
        listening.setblocking(False)
        self._socket = self._listening[self.path] = listening
        asyncio.get_running_loop().add_reader(listening, self._accept, listening)

    def close(self) -> None:
        if self._is_in_place():
            with suppress(OSError):
                os.unlink(self.path)
        self._stop_listening()

    def _stop_listening(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._listening.pop(self.path, None)
            self._socket.close()
            self._socket = None

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                connection, _ = listening.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._turn_away(listening)
                return
            if peer_uid(connection) == os.geteuid():
                self._on_connection(connection)
            else:
                connection.close()

    def _turn_away(self, listening: socket.socket) -> None:
        with suppress(OSError):
            os.close(Listener._spare)
        Listener._spare = -1
        with suppress(OSError), listening.accept()[0] as connection:
            connection.send(_NO_DESCRIPTORS)
        with suppress(OSError):
            Listener._spare = os.open(os.devnull, os.O_RDONLY)
