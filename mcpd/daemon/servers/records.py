"""What crosses an upgrade of a server and of its instances. Each fills in and reads its own."""

from pathlib import Path

from msgspec import Struct

from mcpd.core.capture import Entry
from mcpd.core.lifecycle import LifecycleRecord
from mcpd.core.session.record import SessionRecord
from mcpd.core.session.snapshot import Snapshot
from mcpd.core.stats import TallyRecord
from mcpd.daemon.clients.records import PaneRecord
from mcpd.daemon.logs import LogRecord
from mcpd.daemon.sharing.ledger import CallerRecord, ProfileRecord
from mcpd.daemon.upstream.http.upstream import RemoteRecord
from mcpd.daemon.upstream.stdio.upstream import StdioRecord


class RunRecord(Struct):
    upstream: StdioRecord | RemoteRecord
    session: SessionRecord


class InstanceRecord(Struct, kw_only=True):
    number: int
    profile: ProfileRecord
    lifecycle: LifecycleRecord
    failure_reason: str
    run: RunRecord | None  # Only an instance that is ready has one.
    catalog: Snapshot | None  # A run's lists are in the record of its session instead.
    starter: CallerRecord
    attended_at: float
    was_called: bool
    has_served_a_shell: bool
    is_spare: bool
    projects: set[str | None]
    closed_because: str | None


class PoolRecord(Struct):
    definitions: list[int]
    instances: list[InstanceRecord]
    failure: str


class ServerRecord(Struct, kw_only=True):
    number: int
    name: str
    file: Path | None
    pool: PoolRecord
    refusal_reason: str | None
    generation: int
    has_been_ready: bool
    last_exit: dict[str, object] | None
    secrets: list[bytes]
    log: LogRecord
    capture_seq: int
    capture: list[Entry]
    tallies: dict[bytes, TallyRecord]
    dies_of_cancellation: bool
    pane: PaneRecord | None
