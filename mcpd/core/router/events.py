"""What crosses the router's boundary: the events that go in, and the output that comes out."""

from math import inf

from msgspec import Struct

from mcpd.core.session.snapshot import Snapshot
from mcpd.core.state import ClientState, Policy
from mcpd.wire.framer import Lines

# A line for a client, and the id of that client's request that it belongs to, or no bytes.
Delivery = tuple[bytes, bytes]


class Event(Struct, gc=False):
    """Something that has happened outside the router."""


class ClientJoined(Event):
    client: ClientState


class ClientRestored(Event):
    """The requests that built the client's session with the last daemon. None gets an answer."""

    client: ClientState
    lines: list[bytes]


class ClientLines(Event):
    client: ClientState
    lines: Lines


class ClientInputClosed(Event):
    """The client will write no more, and still waits for its replies."""

    client: ClientState


class ClientLeft(Event):
    client: ClientState


class ListensEnded(Event):
    """The server is going for good, so the client's listens get their closing results."""

    client: ClientState


class ClientHeld(Event):
    """The client's new calls are to wait, since another process may have to serve it."""

    client: ClientState


class ClientPlaced(Event):
    """This router is to serve the client, and its held calls go on."""

    client: ClientState


class ClientMovedOut(Event):
    """A held client, with no call at the server, goes to another router."""

    client: ClientState


class RootsWanted(Event):
    """A held client is to be asked for its roots. `PlaceNeeded` follows when they are known."""

    client: ClientState


class UpstreamOpened(Event):
    """A new run of the server can take messages, and has had no handshake."""


class UpstreamLines(Event):
    lines: Lines
    # The upstream id of the request that the lines belong to, if the transport knows it.
    request: bytes = b""


class UpstreamRequestFailed(Event):
    """The transport has lost one request, and the session goes on."""

    request: bytes
    error: bytes


class UpstreamCongested(Event):
    is_congested: bool


class CallsHeld(Event):
    """New work that has arrived since then waits. What a call in flight needs still passes."""

    since: float  # Infinity holds nothing.


class UpstreamRenewed(Event):
    """The transport has replaced a remote server's legacy session. Calls in flight go on."""

    version: str
    result: bytes  # The new session's answer to `initialize`.


class UpstreamClosed(Event):
    """The run is over. Its calls in flight fail with this reason and message."""

    reason: str
    message: str
    crashed: bool


class UpstreamUnavailable(Event):
    """No run is coming, so the calls that wait for one fail."""

    reason: str
    message: str


class AvailabilityChanged(Event):
    # Why requests are refused, if they are.
    refusal_reason: str | None
    # No process runs, and none need start for what the catalog can answer.
    is_asleep: bool
    # A process is on its way, and the catalog answers in the meantime.
    is_starting: bool = False


class PolicyChanged(Event):
    policy: Policy


class ListWanted(Event):
    """The catalog is to fetch every page of this list method."""

    method: str


class CatalogOutdated(Event):
    """What the catalog holds may be from another version of the server."""

    cached: Snapshot | None = None  # What to answer from while no process runs.


class Tick(Event):
    """The time in `Output.wake_at` has come."""


class Notice(Struct):
    """What the router tells whoever runs the server."""


class Ready(Notice):
    """The handshake has ended."""

    version: str


class Broken(Notice):
    """The run is of no more use."""

    cause: str
    is_hopeless: bool = False  # The next run would be no better.


class CatalogChanged(Notice):
    pass


class PlaceNeeded(Notice):
    """A held client waits, and more is known of it than before."""

    client: ClientState


class RootsAsked(Notice):
    """The server asks for roots, and it is not yet chosen whose it gets."""


class RootsRefused(Notice):
    """The server could not wait until its roots were chosen, and goes on without any."""


class ModernEraNeeded(Notice):
    """A legacy session has refused this client's call, which is held for a modern process."""

    client: ClientState


class Output(Struct, gc=False):
    """All that is due after some events."""

    to_server: list[bytes] = []
    to_clients: dict[ClientState, list[Delivery]] = {}
    notes: list[str] = []  # mcpd's own lines for the server's log.
    stray: list[bytes] = []  # What the server has printed for no client.
    notices: list[Notice] = []
    needs_server: bool = False  # Calls wait, and no session is there to take them.
    wake_at: float = inf
