"""What a client's session with a group knows between requests, as plain data.

The members' lists are not in a record, since a session fetches those again when it needs them.
"""

from msgspec import Struct

from mcpd.core.groups.lists.names import Route
from mcpd.core.router.events import Event


class MemberRecord(Struct, kw_only=True):
    has_joined: bool
    has_been_called: bool
    has_shown_a_page: bool
    handshake: bytes
    offered: set[str]
    errors: dict[str, bytes]
    meta: bytes
    last_id: int
    forwarded: list[bytes]  # The ids of the client's calls that the member has yet to answer.


class GroupListenRecord(Struct):
    routes: dict[str, Route]
    streams: dict[str, bytes]  # By member, the id under which the listen is open there.


class GroupSessionRecord(Struct, kw_only=True):
    introduction: tuple[str, bytes] | None = None
    is_initialized: bool = False
    members: dict[str, MemberRecord] = {}
    unannounced: set[str] = set()
    subscribed: dict[str, Route] = {}
    listens: list[GroupListenRecord] = []  # The order is that of the client's listens.
    task_owners: dict[str, set[str]] = {}


class GroupAdopted(Event):
    """The session is to go on from where the one that has made this record was."""

    record: GroupSessionRecord
