"""What a router knows of a running server between calls, as plain data.

With this record, another router can take the server over and need not greet it again. The clients
join that router first, each with its own subscriptions and calls. The record names them by name.
"""

from msgspec import Struct

from mcpd.core.router.events import Event
from mcpd.core.session.snapshot import Handshake


class Question(Struct):
    """A request of a legacy server's."""

    id: bytes  # The id is the server's.
    method: str
    params: bytes
    task: str | None


class LegacyTaskRecord(Struct):
    id: str
    creator: str
    upstream_token: bytes  # The server goes on using this progress token.
    creators_token: bytes


class PolledTaskRecord(Struct):
    """A modern task that mcpd follows for a client's call."""

    call: bytes  # The call's last upstream id.
    id: bytes
    asked: dict[str, None] = {}
    status_message: str = ""
    status_messages: int = 0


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
    roots_questions: list[bytes] = []  # The ids of those that wait for a client's roots.
    tasks: list[LegacyTaskRecord] = []
    kept_questions: dict[bytes, Question] = {}  # They wait for somebody to follow their tasks.

    # The upstream ids of the listens that are open at a modern server
    own_listens: dict[str, bytes] = {}  # The key is the URI, or "" for the list changes.
    clients_listens: dict[str, dict[bytes, bytes]] = {}  # By client, and by its id for the listen.

    polled_tasks: list[PolledTaskRecord] = []


class UpstreamAdopted(Event):
    """A run that another router has greeted can take messages. `Ready` follows at once."""

    record: SessionRecord
