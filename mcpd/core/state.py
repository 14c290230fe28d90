"""The plain data of a shared session."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from math import inf

from msgspec import Struct, field

from mcpd.core.capture import Capture
from mcpd.core.stats import Stats
from mcpd.wire.jsonrpc import Json, Members, members, with_meta
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import SUBSCRIPTION_KEY

# Told whether a response was a success, and its result or error.
OnReply = Callable[[bool, Json], None]


MAX_FOLLOWED_TASKS = 1000  # It counts for each client.
# A client that has not asked about its tasks for this long no longer keeps the server busy.
TASK_POLL_TIMEOUT = 600.0

# Where `timeout` is 0, a question waits this long, since a client need never come back to it.
QUESTION_TIMEOUT = 600.0

# Stands for the roots of a client that offers none.
NO_ROOTS = b""


class Introduction(Struct, frozen=True):
    """What a client says of itself, in its `initialize` or in a modern request."""

    modern: bool
    capabilities: bytes
    version: str = ""
    info: bytes = b""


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
    follows_roots: bool = False  # Its roots are those of its clients.
    awaits_roots: bool = False  # It is still to be chosen whose they are.
    introduction: Introduction | None = None  # The handshake is this client's, and not mcpd's.
    wants_modern: bool = False  # Its clients get the modern era if the server has it.
    opens_modern: bool = False  # `server/discover` is tried before `initialize`.
    is_for_everybody: bool = False  # Its share mode gives no client a handshake of its own.
    is_exclusive: bool = False  # It has one client, whom all its questions are for.
    hides_tools: bool = False
    allow_tools: tuple[str, ...] = ("*",)
    deny_tools: tuple[str, ...] = ()
    max_request: int = 10_000_000
    max_reply: int = 64 << 20
    keep_lists: bool = False  # Its lists are fetched ahead, to answer while it is not ready.

    def shows(self, tool: str) -> bool:
        allowed = any(fnmatchcase(tool, pattern) for pattern in self.allow_tools)
        return allowed and not any(fnmatchcase(tool, pattern) for pattern in self.deny_tools)


class History(Struct):
    """What all the processes of one server have in common, past ones too."""

    capture: Capture
    stats: Stats = field(default_factory=Stats)
    dies_of_cancellation: bool = False


class ClientState(Struct, eq=False):
    """What the router knows of one client."""

    name: str
    capabilities: bytes = b"{}"
    info: bytes = b""
    log_level: int | None = None
    legacy: bool = False  # It has made a legacy request, so it hears notifications unasked.
    served: bool = False  # It has had an answer, so a restart is news to it.
    version: str | None = None  # It is the protocol version of its `initialize`.
    input_closed: bool = False  # It has closed its writing half, so it can answer no question.
    has_task: bool = False  # It follows a task, so the server is busy even between its polls.
    has_called: bool = False  # It has done more than list, so the process may hold state for it.
    is_initialized: bool = False
    is_placeable: bool = False  # Its handshake or its roots may call for another process.
    is_held: bool = False  # Which process is to serve it is not settled.
    any_process: bool = False  # It may be moved for the modern era in any share mode.
    introduction: Introduction | None = None
    roots: bytes | None = None  # The result of its `roots/list`, once that has been needed.
    held: dict[Call, int] = {}  # With the bytes that each takes.
    calls: dict[Call, None] = {}  # It waits for the answers to these.
    parked: dict[Call, None] = {}  # These wait for its retry.
    lingering: set[Call] = set()  # It has cancelled these, and the server may still run them.
    # Most clients never cancel, so calls are indexed by id only from the first cancellation on.
    by_id: dict[bytes, Call] | None = None
    listens: dict[Listen, None] = {}
    listens_by_id: dict[bytes, Listen] = {}
    uris: set[str] = set()
    questions: dict[bytes, OnReply] = {}
    elicitations: dict[str, None] = {}  # It has been sent to a URL for the ones with these ids.
    tasks: dict[str, float] = {}  # It follows these, each with the time that it last heard of it.
    questions_asked: int = 0
    last_asked_at: float = 0
    queued: int = 0  # The bytes of its calls that wait for the server.
    retained: int = 0  # The bytes that are kept for a retry, or until a reply can be sent.

    @property
    def awaits_reply(self) -> bool:
        return bool(self.calls)

    def is_owed_more(self, counts_listens: bool) -> bool:
        return bool(self.calls or (counts_listens and self.listens))

    @property
    def has_call_at_server(self) -> bool:
        return bool(self.parked) or any(call.upstream_id for call in self.calls)

    def declares(self, capability: str) -> bool:
        declared = self.introduction.capabilities if self.introduction else self.capabilities
        return capability in members(declared)

    @property
    def is_asked(self) -> bool:
        """Whether one of its calls may be waiting for its answer to a question."""
        return bool(self.parked or (self.questions and self.calls))

    def speak(self, version: str | None) -> None:
        self.version = version

    def follow_task(self, task: str, now: float) -> None:
        self.tasks.pop(task, None)
        self.tasks[task] = now
        if len(self.tasks) > MAX_FOLLOWED_TASKS:
            del self.tasks[next(iter(self.tasks))]

    def follows_task(self, now: float) -> bool:
        if self.has_task:
            return True
        return bool(self.tasks) and now < next(reversed(self.tasks.values())) + TASK_POLL_TIMEOUT


class CallState(IntEnum):
    """Whether a client waits for a call, which the server may be running in any state.

    The steps between the states are drawn in `client_port`.
    """

    NOTIFICATION = auto()  # It has no id, and never gets an answer.
    OPEN = auto()  # The client waits for the answer.
    PARKED = auto()  # The client got `input_required`, and its retry will open the call again.
    ANSWERED = auto()
    CANCELLED = auto()


# Every message is compared with these, and a global is found sooner than an enum's member.
NOTIFICATION, OPEN, ANSWERED = CallState.NOTIFICATION, CallState.OPEN, CallState.ANSWERED

_NEXT_STATES = {
    OPEN: (ANSWERED, CallState.CANCELLED),
    ANSWERED: (CallState.PARKED, CallState.CANCELLED),  # A timeout answers, and then cancels.
    CallState.PARKED: (OPEN, CallState.CANCELLED),
}


class Call(Struct, eq=False):
    """One request, from its arrival until the server is done with it."""

    client: ClientState
    id: bytes  # The client's own.
    method: str
    params: Json
    fields: Members
    meta: Members
    started: float
    state: CallState = OPEN
    deadline: float = inf
    modern: bool = False
    tool: bytes = b""
    token: bytes = b""  # The client's progress token.
    capabilities: bytes = b""  # Only a modern request has its own.
    log_level: int | None = None  # It asks for log messages of its own from this level on.
    upstream_id: bytes = b""  # The id and the progress token that the server sees.
    new_uri: str = ""  # The subscription that the client loses again if this call fails.
    retained: int = 0
    is_counted: bool = False  # It counts in `Exchange.callers`.
    is_about_task: bool = False  # It asks for a task, accepts one, or names one.
    rounds: int = 0  # So many times a modern server has had questions about it.
    retry_delay: float = 0
    batch: Batch | None = None
    captured: bool = True
    on_reply: OnReply | None = None  # It takes the place of the reply to the client.

    @property
    def is_open(self) -> bool:
        return self.state is OPEN

    def drop_params(self) -> None:
        """Frees the params of a call that will not be sent again, since they may be large."""
        self.params, self.fields, self.meta = b"", {}, {}

    def become(self, state: CallState) -> None:
        assert state in _NEXT_STATES[self.state], f"{self.state!r} cannot become {state!r}"
        self.state = state


class Batch(Struct, eq=False):
    """The requests that came in one array. Their replies go back in one too."""

    client: ClientState
    open: int = 1  # The reading of the array counts too, so that no early reply ends the batch.
    replies: list[bytes] = []
    size: int = 0


class Listen(Struct, eq=False):
    """An open `subscriptions/listen`. It outlives the server's process."""

    call: Call
    lists: frozenset[str]
    uris: frozenset[str]
    acknowledged: bool = False

    def marked(self, body: Json) -> bytes:
        """The params or the result `body`, marked as a part of this listen."""
        fields = members(body)
        return with_meta(fields, members(fields.get("_meta")) | {SUBSCRIPTION_KEY: self.call.id})

    def filter(self, uris: Iterable[str]) -> bytes:
        """The `notifications` of a listen to this one's lists and to those URIs."""
        wanted: dict[str, object] = {f"{kind}ListChanged": True for kind in sorted(self.lists)}
        if subscriptions := sorted(uris):
            wanted["resourceSubscriptions"] = subscriptions
        return encode(wanted)
