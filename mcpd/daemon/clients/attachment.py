"""A client's place at a server: what a sink holds in order to send and to leave."""

import itertools
from collections.abc import Callable, Iterator
from typing import Protocol

from mcpd.core.client_record import record_of
from mcpd.core.router import events
from mcpd.core.state import ClientState
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.records import AttachmentRecord
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.sharing.profile import Caller, Profile
from mcpd.wire.framer import Framer, Lines
from mcpd.wire.jsonrpc import string

MAX_QUEUED = 4 << 20  # Past this many waiting bytes, a client is paused.

_numbers = itertools.count(1)


def new_client(capabilities: bytes = b"{}") -> ClientState:
    return ClientState(f"c{next(_numbers)}", capabilities)


def next_client_number() -> int:
    return next(_numbers)


def number_clients_from(first: int) -> None:
    global _numbers
    _numbers = itertools.count(first)


class AttachmentOwner(Protocol):
    """What an attachment needs of its server."""

    name: str
    number: int

    def on_left(self, attachment: "Attachment") -> None: ...


class Attachment:
    def __init__(
        self,
        sink: Sink,
        client: ClientState,
        caller: Caller,
        wanted: Profile,
        instance: Instance,
        server: AttachmentOwner,
    ) -> None:
        self.client = client
        self.caller = caller
        self.wanted = wanted  # The process that it would have started, as known at connection.
        self.instance = instance
        self.is_attached = True
        self.is_placed = False  # Its calls have been let through to its present instance.
        self.needs_modern_era = False  # A legacy session has refused its call for lack of that.
        self.framer: Framer | None = None  # If the sink has one, the server keeps its limit right.
        self._sink = sink
        self._server = server
        self._waits_for_listens = False

    def join(self) -> None:
        deliver = self._deliver_last if self.client.input_closed else self._sink.deliver
        self.instance.pump.clients[self.client] = deliver
        self.instance.pump.feed(events.ClientJoined(self.client))

    def move_to(self, target: Instance) -> None:
        """The client is held, and has no call at the server."""
        source, self.instance = self.instance, target
        if self._resume_if_room in source.paused:
            source.paused.discard(self._resume_if_room)
            target.paused.add(self._resume_if_room)
        source.pump.feed(events.ClientMovedOut(self.client))
        del source.pump.clients[self.client]
        self.is_placed = False
        self.join()
        if self.client.uris or self.client.listens:
            target.demand()

    def frame_with(self, framer: Framer) -> None:
        self.framer = framer
        framer.limit = self.instance.settings.max_request

    def send(self, lines: Lines) -> None:
        """Takes the client's messages, without their newlines."""
        if not self.is_attached:
            return
        if self.caller.any_process and any(map(_polls_a_task, lines)):
            # Such a client is one call from a shell, so it leaves as soon as its task has ended.
            self.client.keep_server_busy()
        self.instance.pump.feed(events.ClientLines(self.client, lines))
        if self.client.queued > MAX_QUEUED and self.is_attached and not self._must_be_heard():
            self._sink.pause(True)
            self.instance.paused.add(self._resume_if_room)

    def restore(self, lines: list[bytes]) -> None:
        """Gives the client back the session that these requests had built with the last daemon."""
        instance, client = self.instance, self.client
        instance.pump.feed(events.ClientRestored(client, lines))
        if client.uris or client.listens:
            self.instance.demand()

    def end_input(self, *, wait_for_listens: bool = True) -> None:
        """The client will send no more. It is closed once it has had its replies."""
        if not self.is_attached or self.client.input_closed:
            return
        self._waits_for_listens = wait_for_listens
        self.instance.pump.clients[self.client] = self._deliver_last
        self.instance.pump.feed(events.ClientInputClosed(self.client))
        self._deliver_last([])

    def leave(self) -> None:
        """Cancels the client's calls, and closes its sink."""
        if not self.is_attached:
            return
        self.is_attached = False
        instance = self.instance
        instance.paused.discard(self._resume_if_room)
        del instance.pump.clients[self.client]
        instance.pump.feed(events.ClientLeft(self.client))
        self._sink.close()
        self._server.on_left(self)

    def obstacles(self) -> Iterator[str]:
        """What an upgrade has to wait for."""
        client, name = self.client, self._server.name
        if client.questions or client.parked:
            yield f"the answer of client {client.name} to a question of {name}"
        for call in client.calls:
            if not (self.caller.is_job and self.instance.can_carry(call)):
                what = string(call.tool) or call.method
                yield f"{name} to answer {what} for client {client.name}"

    def record(self, ledger: Ledger) -> AttachmentRecord:
        return AttachmentRecord(
            server=self._server.number,
            instance=self.instance.number,
            client=record_of(self.client),
            caller=ledger.record_caller(self.caller),
            wanted=ledger.record_profile(self.wanted),
            is_placed=self.is_placed,
            needs_modern_era=self.needs_modern_era,
            waits_for_listens=self._waits_for_listens,
        )

    def load(self, record: AttachmentRecord) -> None:
        self.is_placed, self.needs_modern_era = record.is_placed, record.needs_modern_era
        self._waits_for_listens = record.waits_for_listens

    def _deliver_last(self, messages: list[events.Delivery]) -> None:
        if messages:
            self._sink.deliver(messages)
        if not self.client.is_owed_more(self._waits_for_listens):
            self.leave()

    def _must_be_heard(self) -> bool:
        """Its own calls may be waiting for this client's answer to a question."""
        client = self.client
        return (self.instance.settings.serialize or client.is_held) and client.is_asked

    def _resume_if_room(self) -> None:
        if self.client.queued <= MAX_QUEUED // 2 or self._must_be_heard():
            self.instance.paused.discard(self._resume_if_room)
            self._sink.pause(False)


def _polls_a_task(line: object) -> bool:
    """Looks only where mcpd's own clients write the method, as a request may be huge."""
    return isinstance(line, bytes) and b'"method":"tasks/get"' in line[:100]


Attach = Callable[[Sink], Attachment]
