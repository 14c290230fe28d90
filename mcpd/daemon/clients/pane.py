"""The lasting client behind `send-keys` and `capture-pane`."""

import asyncio
import itertools
from collections import deque

from mcpd.core.router.events import Delivery
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.attachment import MAX_QUEUED, Attach
from mcpd.daemon.clients.records import PaneRecord
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer
from mcpd.wire.text import without_bom

_LINE_OVERHEAD = 100
_LARGE_REPLY_LIFETIME = 16  # messages


class Pane:
    def __init__(self, name: str, attach: Attach) -> None:
        self.received: deque[bytes] = deque()
        self._name = name
        self._size = 0
        self._framer = Framer(0)
        self._has_changed = asyncio.Event()
        holder = Holder(f"the pane of {name}")
        self._history = Account(holder, "the history of {}", self._forget, may_rest=True)
        self._typed = Account(holder, "{}, whose requests wait", self._leave, measure=self._waiting)
        self.attachment = attach(self)
        self.attachment.frame_with(self._framer)

    def record(self, ledger: Ledger) -> PaneRecord:
        return PaneRecord(
            self.attachment.record(ledger), list(self.received), self._framer.record()
        )

    def load(self, record: PaneRecord) -> None:
        self._framer.load(record.typed)
        self.deliver([(line, b"") for line in record.received])

    def type(self, text: str) -> None:
        if self.attachment.client.queued > 16 * MAX_QUEUED:
            raise McpdError(f"{self._name} is not reading what was typed before", "overloaded")
        if text.endswith("\n") and "\n" in text.strip() and not self._framer.pending:
            text = _joined_if_one_message(text)
        self.attachment.send(self._framer.feed(text.encode("utf-8", "surrogateescape")))
        self._typed.refresh()
        self._has_changed.set()

    def clear_line(self) -> None:
        self._framer.finish()

    @property
    def is_settled(self) -> bool:
        """Whether nothing more will come, unless something is typed."""
        client = self.attachment.client
        if client.questions:
            return True
        return not client.awaits_reply and all(listen.acknowledged for listen in client.listens)

    async def settled(self) -> None:
        """Watches the pane and not a process, since the pane may be moved to another one."""
        while self.attachment.is_attached and not self.is_settled:
            self._has_changed.clear()
            await self._has_changed.wait()

    def deliver(self, messages: list[Delivery]) -> None:
        for line, _ in messages:
            self.received.append(line)
            self._size += len(line) + _LINE_OVERHEAD
        while self._size > self._room():
            self._size -= len(self.received.popleft()) + _LINE_OVERHEAD
        self._history.set(self._size)
        self._has_changed.set()

    def pause(self, is_paused: bool) -> None:
        """A pane cannot be paused, so `type` refuses instead."""

    def close(self) -> None:
        """The server makes a new pane when one is next needed."""
        self._history.set(0)
        self._typed.set(0)
        self._has_changed.set()

    def _waiting(self) -> int:
        if not self.attachment.is_attached:
            return 0
        client = self.attachment.client
        return client.queued + client.retained + self._framer.pending

    def _forget(self) -> None:
        self.received.clear()
        self._size = 0

    def _leave(self) -> None:
        self.attachment.leave()

    def _room(self) -> int:
        """A reply larger than the whole history is still kept, until a few more have come."""
        settings = self.attachment.instance.settings
        latest = itertools.islice(reversed(self.received), _LARGE_REPLY_LIFETIME)
        if any(len(line) > settings.capture_size // 2 for line in latest):
            return settings.capture_size + settings.max_reply
        return settings.capture_size


def _joined_if_one_message(text: str) -> str:
    try:
        jsontext.check(without_bom(text))
    except ValueError:
        return text
    return f"{jsontext.one_line(text)}\n"
