"""A client at the other end of a Unix socket.

Each message is one line. For a client that has asked for tags, a line begins with the id of the
request that the message belongs to, if there is one, and a tab. No id can hold a tab.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from mcpd.core.router.events import Delivery
from mcpd.daemon.budget import Account
from mcpd.daemon.clients.attachment import MAX_QUEUED
from mcpd.daemon.clients.base import AttachAnywhere
from mcpd.daemon.clients.records import SocketRecord
from mcpd.daemon.io.sockets import Peer
from mcpd.daemon.logs import Log
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.upgrade.hold import HOLD
from mcpd.wire import jsonrpc
from mcpd.wire.framer import Lines

_MAX_UNREAD = 128 << 20  # One client alone never takes up the whole memory budget.
_MAX_JOINED = 256 << 10


class _JoinedLines:
    """Joins short messages for one write. Clients that get the same ones share the same bytes."""

    def __init__(self) -> None:
        self._messages: list[Delivery] = []
        self._joined = b""

    def of(self, messages: list[Delivery]) -> list[bytes]:
        if messages != self._messages:
            lines = [line for line, _ in messages]
            if sum(map(len, lines)) > _MAX_JOINED:
                return lines
            self._messages, self._joined = messages, b"".join(lines)
        return [self._joined]


_joined_lines = _JoinedLines()


def _with_tags(messages: list[Delivery]) -> list[Delivery]:
    """Each tag is a piece of its own, so that a long line is not copied."""
    return [(piece, id) for line, id in messages for piece in (id + b"\t", line)]


class _HeldLines:
    """A client's new requests, which wait for an upgrade as the lines that they came in.

    What the calls in flight may need in order to end must not wait: an answer, a cancellation, and
    the retry by which a modern client answers.
    """

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self._ids: set[bytes] = set()

    def sift(self, lines: Lines) -> Lines:
        """Keeps the lines that must wait, and returns the others."""
        passing: Lines = []
        for line in lines:
            if isinstance(line, bytes) and self._must_wait(line):
                self.lines.append(line)
                self.size += len(line)
            else:
                passing.append(line)
        return passing

    def _must_wait(self, line: bytes) -> bool:
        with suppress(RecursionError):
            message = jsonrpc.read_envelope(line)
            fields = jsonrpc.members(message.params)
            if message.method == "notifications/cancelled":
                return bytes(fields.get("requestId", b"")) in self._ids
            if message.result or message.error or "inputResponses" in fields:
                return False
            if message.method and not message.id:
                return bool(self.lines)  # A notification keeps its place among the requests.
            self._ids.add(bytes(message.id))
        return True


class SocketClient:
    def __init__(
        self, peer: Peer, attach: AttachAnywhere, log: Log, detached: bool = False
    ) -> None:
        """A `detached` client's calls outlast it, and their replies reach only the capture."""
        self.is_tagged = False
        self.follow_files: Callable[[], None] | None = None  # A call applies a project's edits.
        self._peer = peer
        self._log = log
        self._is_detached = peer.is_read_to_the_end = detached
        self._is_closing = False
        self._held: _HeldLines | None = None  # The lines wait for an upgrade to end.
        self._requests = Account(
            peer.holder, "{}, whose requests wait", self._drop, measure=self._waiting
        )
        self.attachment = attach(self)
        self.attachment.frame_with(peer.reader.framer)
        self._client = self.attachment.client
        peer.holder.name, peer.holder.note = f"client {self._client.name}", log.note
        peer.hand_to(self)

    def _waiting(self) -> int:
        if not self.attachment.is_attached:
            return 0
        return self._client.queued + self._client.retained + (self._held.size if self._held else 0)

    def _drop(self) -> None:
        self.attachment.leave()
        self._peer.close()

    # What the socket reports

    def on_lines(self, lines: Lines) -> None:
        if HOLD.is_on and not self._is_detached:
            lines = self._hold_back(lines)
        if self.follow_files:
            self.follow_files()
            if not self.attachment.is_attached:
                return
        self.attachment.send(lines)
        if self._client.queued or self._client.retained:
            self._requests.refresh()

    def on_end_of_input(self) -> None:
        if self._is_detached:
            self._peer.close()
        elif not self._held:
            self.attachment.end_input()

    def on_drained(self) -> None:
        if self._is_closing:
            self._peer.close()

    def on_closed(self) -> None:
        if self._is_detached:
            self.attachment.end_input(wait_for_listens=False)
        else:
            self.attachment.leave()

    # An upgrade

    def _hold_back(self, lines: Lines) -> Lines:
        if not self._held:
            self._held = _HeldLines()
            HOLD.afterwards(self._release)
        if self._client.questions:
            return lines  # The client may need another call before it can answer.
        passing = self._held.sift(lines)
        self._requests.refresh()
        if self._held.size > MAX_QUEUED:
            self._peer.pause()
        return passing

    def _release(self) -> None:
        held, self._held = self._held, None
        self._peer.reader.resume()
        if held and self.attachment.is_attached:
            self.on_lines([*held.lines])
            if self._peer.has_ended:
                self.on_end_of_input()

    def obstacles(self) -> Iterator[str]:
        if not self.attachment.is_attached:
            yield f"client {self._client.name} to read its last replies"
        yield from self.attachment.obstacles()

    def record(self, ledger: Ledger) -> SocketRecord:
        return SocketRecord(
            peer=self._peer.record(),
            place=self.attachment.record(ledger),
            is_tagged=self.is_tagged,
            is_detached=self._is_detached,
            held=self._held.lines if self._held else [],
        )

    def load(self, record: SocketRecord) -> None:
        self.is_tagged = record.is_tagged
        if record.held:
            self.on_lines([*record.held])

    # What the server asks

    def deliver(self, messages: list[Delivery]) -> None:
        if self._is_detached:
            return
        if self.is_tagged:
            messages = _with_tags(messages)
        writer = self._peer.writer
        was_behind = writer.unsent
        if len(messages) == 1:
            writer.write(messages[0][0])
        else:
            writer.write_all(_joined_lines.of(messages))
        if was_behind and writer.unsent > _MAX_UNREAD:
            name = self._client.name
            self._log.note(f"dropped client {name}: it left {_MAX_UNREAD >> 20} MiB unread")
            writer.close()
            asyncio.get_running_loop().call_soon(self._peer.close)

    def pause(self, is_paused: bool) -> None:
        if is_paused:
            self._peer.pause()
        else:
            self._peer.reader.resume()

    def close(self) -> None:
        """The connection lasts until the client has taken what was delivered."""
        self._is_closing = True
        self._requests.set(0)
        if not self._peer.writer.unsent:
            self._peer.close()
