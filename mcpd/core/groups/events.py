"""What crosses a group session's boundary, besides the events about a client that a router has."""

from typing import NamedTuple

from msgspec import Struct

from mcpd.core.groups.lists.names import ToolFilter
from mcpd.core.groups.lists.search import Search
from mcpd.core.router.events import Delivery, Event


class View(NamedTuple):
    """The settings of a group that a session obeys."""

    name: str  # The name includes its @.
    tool_filter: ToolFilter = ToolFilter()
    search: bool = False


class GroupChanged(Event):
    """The group's settings or members have changed, and are now as given."""

    view: View
    members: list[str]
    max_request: int
    refuses_pooling: bool = False


class GroupEnded(Event):
    """All that the client still waits for fails with this reason and message."""

    reason: str
    message: str


class MemberLines(Event):
    name: str
    messages: list[Delivery]
    is_client_behind: bool = False  # The client has yet to read some of what it was sent before.


class MemberStarting(Event):
    """What was just sent to this member waits for a process."""

    name: str
    since: float
    failure: str = ""  # Why its last process ended, if nobody had asked it to.
    is_for_shell: bool = False  # A shell has no other use for its time, and a `--timeout`.


class MemberReady(Event):
    """A process of this member has started."""

    name: str
    handshake: bytes | None  # The result is given if that process serves this client.


class MemberChanged(Event):
    """The member was stopped by hand, or has other settings."""

    name: str


class WaitingRefused(Event):
    """The daemon is past its memory budget, so the requests that wait for members fail."""


class ListsDropped(Event):
    """The daemon is past its memory budget, so the members' lists are fetched again when needed."""


class Flooded(Struct):
    """This member's notifications have begun to be dropped, since the client does not read."""

    name: str


class ListsGrown(Struct):
    """The lists that groups hold may have grown."""


# A `Search` asks the caller to fill in what is found, and then to send a tick.
GroupNotice = Flooded | ListsGrown | Search


class GroupOutput(Struct, gc=False):
    """All that is due after some events."""

    wake_at: float
    to_client: list[Delivery] | None = None
    to_members: dict[str, list[bytes]] | None = None  # The lines have no newlines.
    notices: list[GroupNotice] | None = None
