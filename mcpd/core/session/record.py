"""What a router knows of a running server between calls, as plain data.

With this record, another router can take the server over and need not greet it again. Clients are
not in it: each brings its own subscriptions and log level when it comes back.
"""

from msgspec import Struct

from mcpd.core.router.events import Event
from mcpd.core.snapshot import Handshake


class SessionRecord(Struct, kw_only=True):
    handshake: Handshake
    last_upstream_id: int  # A late reply must fit no request of the next router's.
    last_used: float
    probe_method: str
    wrapped_tools: set[str]
    lists: dict[str, tuple[bool, bytes]]  # The catalog's lists, as far as they are up to date.

    # What a legacy server has been told, and has made
    subscribed_uris: set[str] = set()
    log_level: int | None = None
    has_asked_for_roots: bool = False
    tasks: list[str] = []

    # The upstream ids of the listens that are open at a modern server
    own_listens: dict[str, bytes] = {}  # The key is the URI, or "" for the list changes.
    clients_listens: list[bytes] = []


class UpstreamAdopted(Event):
    """A run that another router has greeted can take messages. `Ready` follows at once."""

    record: SessionRecord
