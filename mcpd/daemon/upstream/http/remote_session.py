"""What lasts of a session with a remote server, as plain data.

The session's carrier is the only writer. A transport that is opened with this data goes on without
a handshake, except over HTTP+SSE, whose session ends with its stream and is then replaced.
"""

from typing import Literal

from msgspec import Struct


class RemoteSession(Struct, kw_only=True):
    transport: Literal["legacy", "modern", "http_sse"] = "legacy"
    greeting: str = ""  # The params of `initialize` as JSON, which a replacement is greeted with.
    id: str = ""  # A server may do without one.
    version: str = ""
    cookies: dict[str, str] = {}  # A balancer finds the session's machine by these.
    last_event_id: str = ""  # This is on the stream that belongs to no request.
