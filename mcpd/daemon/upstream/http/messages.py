"""As much of a JSON-RPC message as it takes to carry it. The payloads stay undecoded."""

import msgspec

from mcpd.wire import jsonrpc, parse
from mcpd.wire.jsonrpc import Json, Members


class Outgoing(msgspec.Struct, frozen=True):
    body: bytes
    method: str  # It is empty in an answer to the server.
    request_id: bytes  # It is empty unless a reply is expected.
    params: Json
    question_id: bytes = b""  # In an answer, it is the id of the server's request.

    @property
    def fields(self) -> Members:
        return jsonrpc.members(self.params)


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
    """The line as the reply to this request, if it is one. It came in that request's response."""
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
    code = jsonrpc.decode(jsonrpc.members(message.error).get("code"))
    return code if message.jsonrpc and isinstance(code, int) else None
