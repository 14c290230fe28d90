"""What a carrier works with: its session's data, and as much of a message as it takes to carry it.

The payloads stay undecoded.
"""

from typing import Literal

import msgspec

from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import METHOD_NOT_FOUND
from mcpd.wire.framer import Oversize
from mcpd.wire.jsonrpc import Json


class RemoteSession(msgspec.Struct, kw_only=True):
    """What lasts of a session with a remote server.

    A transport that is opened with this data goes on without a handshake, except over HTTP+SSE,
    whose session ends with its stream and is then replaced.
    """

    transport: Literal["legacy", "modern", "http_sse"] = "legacy"
    greeting: str = ""  # The params of `initialize` as JSON, which a replacement is greeted with.
    id: str = ""  # A server may do without one.
    version: str = ""
    cookies: dict[str, str] = {}  # A balancer finds the session's machine by these.
    last_event_id: str = ""  # This is on the stream that belongs to no request.


class Outgoing(msgspec.Struct, frozen=True):
    body: bytes
    method: str  # The method is empty in an answer to the server.
    request_id: bytes  # The id is empty unless a reply is expected.
    params: Json
    question_id: bytes = b""  # An answer has the id of the server's request.


_PING_ID = b'"mcpd-session-check"'
OWN_PING = Outgoing(jsonrpc.request(_PING_ID, "ping", b""), "ping", _PING_ID, b"")


def outgoing(line: bytes) -> Outgoing:
    message = jsonrpc.read_envelope(line)
    if not isinstance(message.method, str):
        return Outgoing(line, "", b"", b"", bytes(message.id))
    return Outgoing(line, message.method, bytes(message.id), message.params)


def lines_of(data: bytes) -> list[bytes]:
    """The messages in a body or an event, each on one line. Revision 2025-03-26 has batches."""
    line = parse.tidy(data).replace(b"\n", b" ")
    if not line.startswith(b"["):
        return [line] if line else []
    try:
        return [bytes(element) for element in jsonrpc.elements(line)]
    except (ValueError, RecursionError):
        return [line]


def reply_to(request_id: bytes, line: bytes) -> bytes | None:
    """The line as the reply to this request, if it is one, though its id may be amiss."""
    message = jsonrpc.read_envelope(line)
    if message.method is not None or not (message.result or message.error):
        return None
    if bytes(message.id) == request_id and message.jsonrpc:
        return line
    if message.jsonrpc and bytes(message.id).strip(b'"') == request_id.strip(b'"'):
        return jsonrpc.response(request_id, *message.outcome()).rstrip()
    # An error that was raised before the server read the id has none, or a word in its place.
    if error_code(line) is not None and not bytes(message.id).isdigit():
        return jsonrpc.response(request_id, False, message.error).rstrip()
    return None


def error_code(line: bytes) -> int | None:
    """The code of a JSON-RPC error. Other APIs have an `error` too, but no `jsonrpc`."""
    message = jsonrpc.read_envelope(line)
    code = jsonrpc.error_code(message.error)
    return code if message.jsonrpc and isinstance(code, int) else None


def is_failed_ping(line: bytes | Oversize) -> bool:
    """Takes what came in answer to a ping. A healthy server may not know that method."""
    return isinstance(line, bytes) and error_code(line) not in (None, METHOD_NOT_FOUND)


def is_request(line: bytes | Oversize) -> bool:
    return isinstance(line, bytes) and bool(outgoing(line).request_id)
