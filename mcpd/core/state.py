"""The plain data that the rules work on: a server's policy, a client, a call and a listen."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from math import inf

from msgspec import Struct, field

from mcpd.core.capture import Capture
from mcpd.core.stats import Stats
from mcpd.wire.jsonrpc import Json, Members, members, of_listen
from mcpd.wire.jsontext import encode

# A function that is told whether a response was a success, and its result or error.
OnReply = Callable[[bool, Json], None]


# Past these limits, the oldest of a client's is forgotten.
MAX_FOLLOWED_TASKS = 1000
MAX_ELICITATIONS = 1000

# A client that has not asked about its tasks for this long no longer keeps the server busy.
TASK_POLL_TIMEOUT = 600.0

# Where `timeout` is 0, a question waits this long, since a client need never come back to it.
QUESTION_TIMEOUT = 600.0

_CALL_OVERHEAD = 1000  # Python spends about this on a call besides its params.

# This value stands for the roots of a client that offers none.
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
    follows_roots: bool = False  # The server's roots are those of its clients.
    awaits_roots: bool = False  # Whose roots the server gets is still to be chosen.
    introduction: Introduction | None = None  # The handshake is this client's, and not mcpd's.
    wants_modern: bool = False  # Clients get the modern era if the server has it.
    opens_modern: bool = False  # `server/discover` is tried before `initialize`.
    is_for_everybody: bool = False  # The share mode gives no client a handshake of its own.
    is_exclusive: bool = False  # The process has one client, whom all questions are for.
    refuses_pooling: bool = False  # A connection has a process to itself, so it serves one chat.
    hides_tools: bool = False
    allow_tools: tuple[str, ...] = ("*",)
    deny_tools: tuple[str, ...] = ()
    pin: bool = False
    accepted_tools: frozenset[str] | None = None  # Their digests, or None before the first list.
    max_request: int = 10_000_000
    max_reply: int = 64 << 20
    keep_lists: bool = False  # Lists are fetched ahead, to answer with no process ready.

    def shows(self, tool: str) -> bool:
        allowed = any(fnmatchcase(tool, pattern) for pattern in self.allow_tools)
        return allowed and not any(fnmatchcase(tool, pattern) for pattern in self.deny_tools)


class History(Struct):
    """What all the processes of one server have in common, past ones too."""

    capture: Capture
    stats: Stats = field(default_factory=Stats)
    dies_of_cancellation: bool = False


class ClientState(Struct, eq=False):
    """What is known of one client. Anybody may read a field, and only its owner writes it."""

    name: str

    # What the client has said and done. The methods below own these fields.
    capabilities: bytes = b"{}"
    info: bytes = b""
    version: str | None = None  # The protocol version of its `initialize`.
    introduction: Introduction | None = None
    log_level: int | None = None
    roots: bytes | None = None  # The result of its `roots/list`, once that has been needed.
    is_initialized: bool = False
    legacy: bool = False  # After a legacy request, the client hears notifications unasked.
    served: bool = False  # After an answer, a restart is news to the client.
    has_called: bool = False  # After more than lists, the process may hold state for the client.
    has_task: bool = False  # A job or a shell keeps the server busy even between its polls.
    tasks: dict[str, float] = {}  # The tasks that it follows, and when it last heard of each.
    elicitations: dict[str, None] = {}  # The ids of those for which it was sent to a URL.
    is_placeable: bool = False  # The client's handshake or roots may call for another process.
    is_held: bool = False  # Which process is to serve the client is not settled.
    any_process: bool = False  # The client may be moved for the modern era in any share mode.

    # What is open. `ClientPort` owns these fields.
    input_closed: bool = False  # The client writes no more, so it can answer no question.
    calls: dict[Call, None] = {}  # The calls whose answers it waits for.
    parked: dict[Call, None] = {}  # The calls that wait for its retry.
    lingering: set[Call] = set()  # The calls that it has cancelled, and the server may still run.
    # Most clients never cancel, so calls are indexed by id only from the first cancellation on.
    by_id: dict[bytes, Call] | None = None
    questions: dict[bytes, OnReply] = {}
    questions_asked: int = 0
    last_asked_at: float = 0
    retained: int = 0  # The bytes that are kept for a retry, or until a reply can be sent.

    # What waits for the server. `CallTable` owns these fields.
    held: dict[Call, int] = {}  # The calls of a held client, and the bytes that each takes.
    queued: int = 0  # The bytes of all its calls that wait.

    # What the client is to hear of. `Subscriptions` owns these fields.
    uris: set[str] = set()
    listens: dict[Listen, None] = {}
    listens_by_id: dict[bytes, Listen] = {}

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

    # The client's session

    def speak(self, version: str | None) -> None:
        self.version = version

    def declare(self, capabilities: bytes, info: bytes) -> None:
        self.capabilities, self.info = capabilities, info

    def introduce(self, introduction: Introduction) -> None:
        self.introduction = introduction

    def on_initialized(self) -> None:
        self.is_initialized = True

    def set_log_level(self, level: int | None) -> None:
        self.log_level = level

    def set_roots(self, roots: bytes | None) -> None:
        self.roots = roots

    def on_legacy_request(self) -> None:
        self.legacy = True

    def on_served(self, leaves_state: bool = False) -> None:
        self.served = True
        self.has_called |= leaves_state

    # The choice of its process

    def on_attached(self, *, is_placeable: bool, any_process: bool) -> None:
        self.is_held = self.is_placeable = is_placeable
        self.any_process = any_process

    def hold(self) -> None:
        self.is_held = True

    def hold_for_modern_era(self) -> None:
        self.is_held = self.is_placeable = True

    def place(self) -> None:
        self.is_held = False

    def on_moved(self) -> None:
        self.has_called = False

    # Tasks and URL elicitations

    def keep_server_busy(self) -> None:
        """For a client that leaves as soon as its one task has ended."""
        self.has_task = True

    def expect_completion(self, elicitation: str) -> None:
        self.elicitations[elicitation] = None
        if len(self.elicitations) > MAX_ELICITATIONS:
            del self.elicitations[next(iter(self.elicitations))]

    def on_completion(self, elicitation: str) -> None:
        self.elicitations.pop(elicitation, None)

    def forget_task(self, task: str) -> None:
        self.tasks.pop(task, None)

    def forget_tasks(self) -> None:
        self.tasks.clear()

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

    NOTIFICATION = auto()  # A notification has no id, and never gets an answer.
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
    tool: bytes = b""
    deadline: float = inf
    modern: bool = False
    token: bytes = b""  # The client's progress token.
    capabilities: bytes = b""  # Only a modern request has its own.
    log_level: int | None = None  # The call asks for log messages from this level on.
    upstream_id: bytes = b""  # The id and the progress token that the server sees.
    new_uri: str = ""  # The subscription that the client loses again if this call fails.
    retained: int = 0
    is_counted: bool = False  # The call counts in `CallTable.callers`.
    is_about_task: bool = False  # The call asks for a task, accepts one, or names one.
    rounds: int = 0  # How often a modern server has had questions about the call.
    retry_delay: float = 0
    batch: Batch | None = None
    captured: bool = True
    on_reply: OnReply | None = None  # A request of mcpd's own has this in place of a client.

    @property
    def is_open(self) -> bool:
        return self.state is OPEN

    @property
    def size(self) -> int:
        """The bytes that the call takes while it waits."""
        return len(self.params) + _CALL_OVERHEAD

    def drop_params(self) -> None:
        """Frees the params of a call that will not be sent again, since they may be large."""
        self.params = b""
        self.fields.clear()
        self.meta.clear()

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
    """An open `subscriptions/listen`, which outlives the server's process."""

    call: Call
    lists: frozenset[str]
    uris: frozenset[str]
    acknowledged: bool = False

    def marked(self, body: Json) -> bytes:
        """The params or the result `body`, marked as a part of this listen."""
        return of_listen(body, self.call.id)

    def filter(self, uris: Iterable[str]) -> bytes:
        """The `notifications` of a listen to this one's lists and to those URIs."""
        wanted: dict[str, object] = {f"{kind}ListChanged": True for kind in sorted(self.lists)}
        if subscriptions := sorted(uris):
            wanted["resourceSubscriptions"] = subscriptions
        return encode(wanted)
