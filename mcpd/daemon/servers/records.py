"""Carries a server across an upgrade: what must end first, its record, and its restoring."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from mcpd.core.capture import Entry
from mcpd.core.client_record import client_from
from mcpd.core.lifecycle import Lifecycle, State
from mcpd.core.session.snapshot import Snapshot
from mcpd.core.stats import Tally
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.pane import Pane
from mcpd.daemon.clients.records import AttachmentRecord, PaneRecord
from mcpd.daemon.logs import LogRecord
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.run import Run, RunRecord
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.ledger import CallerRecord, Ledger, ProfileRecord
from mcpd.daemon.sharing.profile import Use


class InstanceRecord(Struct, kw_only=True):
    number: int
    profile: ProfileRecord
    lifecycle: Lifecycle
    failure_reason: str
    run: RunRecord | None  # Only an instance that is ready has one.
    catalog: Snapshot | None  # A run's lists are in the record of its session instead.
    starter: CallerRecord
    use: Use
    closed_because: str | None


class ServerRecord(Struct, kw_only=True):
    number: int
    name: str
    file: Path | None
    definitions: list[int]
    instances: list[InstanceRecord]
    failure: str
    refusal_reason: str | None
    generation: int
    has_been_ready: bool
    last_exit: dict[str, object] | None
    secrets: list[bytes]
    log: LogRecord
    capture_seq: int
    capture: list[Entry]
    tallies: dict[bytes, Tally]
    dies_of_cancellation: bool
    pane: PaneRecord | None


def obstacles(server: Server) -> Iterator[str]:
    name = server.name
    for attachment in server.pool.attachments.values():
        yield from attachment.obstacles()
    for instance in server.instances:
        if instance.lifecycle.state in (State.STARTING, State.STOPPING):
            yield f"{name}, which is {instance.lifecycle.state}"
        if instance.pending_restart:
            yield f"{name}, which is about to restart"
        if instance.router.awaits_retry:
            yield f"a client's answer to a question of {name}"
        if instance.router.is_settling(time.monotonic()):
            yield f"{name} to answer a request of mcpd's own"
        if instance.run:
            yield from instance.run.obstacles()


def record_of(server: Server, ledger: Ledger) -> ServerRecord:
    history, pane = server.history, server.last_pane
    return ServerRecord(
        number=server.number,
        name=server.name,
        file=server.file,
        definitions=[ledger.enter(each) for each in server.pool.definitions.all],
        instances=[_record_of_instance(each, ledger) for each in server.instances],
        failure=server.pool.failure,
        refusal_reason=server.refusal_reason,
        generation=server.generation,
        has_been_ready=server.has_been_ready,
        last_exit=server.last_exit,
        secrets=server.secrets.record(),
        log=server.log.record(),
        capture_seq=history.capture.seq,
        capture=history.capture.after(0),
        tallies=history.stats.tallies,
        dies_of_cancellation=history.dies_of_cancellation,
        pane=pane.record(ledger) if pane and pane.attachment.is_attached else None,
    )


def _record_of_instance(instance: Instance, ledger: Ledger) -> InstanceRecord:
    session = instance.router.record(keeps_streams=not instance.settings.url)
    return InstanceRecord(
        number=instance.number,
        profile=ledger.record_profile(instance.profile),
        lifecycle=instance.lifecycle,
        failure_reason=instance.failure_reason,
        run=instance.run.record(session) if instance.run and session else None,
        catalog=None if session else instance.router.catalog.snapshot,
        starter=ledger.record_caller(instance.starter),
        use=instance.use,
        closed_because=instance.closed_because,
    )


def restore(server: Server, record: ServerRecord, ledger: Ledger) -> None:
    """The runs go on in the loop's next turn. Their clients must have been reattached by then."""
    server.number, server.generation = record.number, record.generation
    server.refusal_reason, server.has_been_ready = record.refusal_reason, record.has_been_ready
    server.last_exit, server.pool.failure = record.last_exit, record.failure
    server.secrets.load(record.secrets)
    server.log.load(record.log)
    server.history.capture.load(record.capture, record.capture_seq)
    server.history.stats.tallies = record.tallies
    server.history.dies_of_cancellation = record.dies_of_cancellation
    server.pool.definitions.all = [ledger.definitions[each] for each in record.definitions]
    for each in record.instances:
        _restore_instance(server.pool.add(ledger.profile(each.profile)), each, ledger)
    if record.pane:
        server.last_pane = Pane(server.name, partial(reattach, server, record.pane.place, ledger))
        server.last_pane.load(record.pane)


def _restore_instance(instance: Instance, record: InstanceRecord, ledger: Ledger) -> None:
    instance.number, instance.closed_because = record.number, record.closed_because
    instance.lifecycle = record.lifecycle
    instance.failure_reason = record.failure_reason
    instance.starter, instance.use = ledger.caller(record.starter), record.use
    if record.run:
        instance.run = Run(instance, record.run)
    instance.replace_catalog(record.catalog)
    instance.refresh()


def reattach(server: Server, record: AttachmentRecord, ledger: Ledger, sink: Sink) -> Attachment:
    """Gives a client the very place that it had before the upgrade."""
    instance, client = server.pool.numbered(record.instance), client_from(record.client)
    assert instance
    server.pool.lease_again(instance)
    caller, wanted = ledger.caller(record.caller), ledger.profile(record.wanted)
    attachment = Attachment(sink, client, caller, wanted, instance, server)
    attachment.load(record)
    server.pool.attachments[client] = attachment
    attachment.join()
    return attachment


async def resumed(server: Server) -> None:
    """Returns when the runs from before the upgrade go on. A new start may take any time."""
    for instance in server.instances:
        if instance.run and instance.lifecycle.state is State.READY:
            await instance.run.opened()
        server.placement.place_all(instance)
