"""The plain data of a shared session."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from fnmatch import fnmatchcase
from math import inf

from msgspec import Struct, field

from mcpd.core.capture import Capture
from mcpd.core.jsonrpc import Json, Members
from mcpd.core.stats import Stats

# Told whether a response was a success, and its result or error.
OnReply = Callable[[bool, Json], None]


class Policy(Struct, frozen=True, kw_only=True):
    """The settings of a server that the router obeys."""

    name: str
    client_info: bytes
    client_capabilities: bytes = b"{}"
    protocol: str = "auto"
    timeout: float = 0
    probe_interval: float = 0
    forward_cancel: bool = True
    serialize: bool = False
    roots: bytes = b""  # the result of `roots/list`, if roots are set
    hides_tools: bool = False
    allow_tools: tuple[str, ...] = ("*",)
    deny_tools: tuple[str, ...] = ()
    max_request: int = 10_000_000
    max_reply: int = 64 << 20
    keep_lists: bool = False  # it may sleep, so its lists are fetched ahead

    def shows(self, tool: str) -> bool:
        allowed = any(fnmatchcase(tool, pattern) for pattern in self.allow_tools)
        return allowed and not any(fnmatchcase(tool, pattern) for pattern in self.deny_tools)


class History(Struct):
    """What all the processes of one server have in common, past ones too."""

    capture: Capture
    stats: Stats = field(default_factory=Stats)
    dies_of_cancellation: bool = False


class Client(Struct, eq=False):
    name: str
    capabilities: bytes = b"{}"
    info: bytes = b""
    log_level: int | None = None
    legacy: bool = False  # has made a legacy request, so it hears notifications unasked
    served: bool = False  # has had an answer, so a restart is news to it
    mute: bool = False  # has closed its writing half, so it can answer no question
    calls: dict[Call, None] = {}
    listens: dict[Listen, None] = {}
    uris: set[str] = set()
    questions: dict[bytes, OnReply] = {}
    questions_asked: int = 0
    queued: int = 0  # bytes of its calls that wait for the server
    retained: int = 0  # bytes of its sent calls that are kept for a retry

    @property
    def is_owed(self) -> bool:
        return any(call.id for call in self.calls)

    @property
    def is_asked(self) -> bool:
        return bool(self.questions) or any(call.parked_as for call in self.calls)


class Call(Struct, eq=False):
    """One request, from its arrival until the server is done with it."""

    client: Client
    id: bytes  # the client's own; empty while no request of the client waits for this call
    method: str
    params: Json
    fields: Members
    meta: Members
    started: float
    deadline: float = inf
    modern: bool = False
    tool: bytes = b""
    token: bytes = b""  # the client's progress token
    capabilities: bytes = b""  # of a modern request
    log_level: int | None = None  # of a modern request
    number: bytes = b""  # the id and the progress token that the server sees
    new_uri: str = ""  # that it subscribes to, and the client loses again if it fails
    parked_as: bytes = b""  # the id that got `input_required`, until the retry comes
    cancelled: bool = False
    retained: int = 0
    rounds: int = 0
    captured: bool = True
    on_reply: OnReply | None = None  # takes the place of the reply to the client


class Listen(Struct, eq=False):
    """An open `subscriptions/listen`. It outlives the server's process."""

    call: Call
    lists: frozenset[str]
    uris: frozenset[str]
    acknowledged: bool = False


class Event(Enum):
    """What the router tells whoever runs the process."""

    NOTE = auto()  # with a line for the log
    READY = auto()
    BROKEN = auto()  # with the reason why the process is of no more use
    CATALOG_CHANGED = auto()
