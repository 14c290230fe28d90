"""What crosses an upgrade of each kind of client. Each fills in and reads its own."""

from msgspec import Struct

from mcpd.core.client_record import ClientRecord
from mcpd.core.groups.record import GroupSessionRecord
from mcpd.daemon.io.sockets import PeerRecord
from mcpd.daemon.sharing.ledger import CallerRecord, ProfileRecord
from mcpd.wire.framer import Unfinished


class AttachmentRecord(Struct, kw_only=True, tag="server"):
    server: int
    instance: int
    client: ClientRecord
    caller: CallerRecord
    wanted: ProfileRecord
    is_placed: bool
    needs_modern_era: bool
    waits_for_listens: bool


class GroupClientRecord(Struct, kw_only=True, tag="group"):
    group: str
    client: ClientRecord
    caller: CallerRecord
    wants_search: bool
    waits_for_listens: bool
    session: GroupSessionRecord
    links: dict[str, AttachmentRecord]


PlaceRecord = AttachmentRecord | GroupClientRecord


class SocketRecord(Struct, kw_only=True, tag="client"):
    peer: PeerRecord
    place: PlaceRecord
    is_tagged: bool
    is_detached: bool
    held: list[bytes]  # The lines that have come since the upgrade began.


class PaneRecord(Struct):
    place: AttachmentRecord
    received: list[bytes]
    typed: Unfinished
