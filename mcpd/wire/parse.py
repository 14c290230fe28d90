"""Turns a line into a message.

A client's line is checked strictly, since a bad one could kill a server that others share. A
server's line is read leniently, since a call waits for whatever it holds.
"""

import re
from collections.abc import Container
from contextlib import suppress
from itertools import islice

import msgspec

from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, own_error
from mcpd.wire.framer import Oversize
from mcpd.wire.jsonrpc import Envelope, Json, Members
from mcpd.wire.protocol import ACKNOWLEDGED, LIST_CHANGES, QUESTIONS, RESOURCE_UPDATED
from mcpd.wire.recovery import past_limit, recover_id
from mcpd.wire.text import BOM

MAX_METHOD = 1000
BATCH_REVISION = "2025-03-26"  # No other has batches.
_MAX_BATCH = 10_000

_BOM = BOM.encode()
_CR = ord("\r")  # A number is much quicker to look for than bytes.
_ID_STARTS = frozenset(jsontext.ID_STARTS.encode())
_OBJECT_START = re.compile(rb'\{\s*"')
_MAX_RESCUE_TRIES = 8
_SENT_BY_SERVERS = frozenset(
    {*QUESTIONS, *LIST_CHANGES, RESOURCE_UPDATED, ACKNOWLEDGED}
    | {"notifications/progress", "notifications/message"}
)


class Refusal(Exception):
    """A client's line goes no further. `id` is empty if it cannot be read."""

    def __init__(self, error: bytes, id: bytes = b"", is_response: bool = False) -> None:
        self.error = error
        self.id = id
        self.is_response = is_response

    def reply(self) -> bytes:
        # A response's id is the other side's: an error under it would answer some other request.
        id = b"" if self.is_response else self.id
        return jsonrpc.response(id or b"null", False, self.error)


class BatchRefusal(Refusal):
    """The line is an array, which only a client of `BATCH_REVISION` may send."""


def no_memory(what: str, size: int) -> bytes:
    message = f"the {what} has {size:,} bytes, and the daemon had no memory left for it"
    return jsontext.encode(own_error("too_large", message))


def too_large(what: str, size: int, key: str, limit: int, name: str) -> bytes:
    """A line within its limit is dropped only if there was no memory for it."""
    if size <= limit:
        return no_memory(what, size)
    return jsontext.encode(own_error("too_large", past_limit(what, size, key, limit, name)))


def too_deep(what: str) -> bytes:
    return jsontext.encode(own_error("too_large", f"the {what} is nested too deeply"))


def tidy(line: bytes) -> bytes:
    """A parsed line without its BOM and its CRs, at which Python servers would cut it."""
    return line.removeprefix(_BOM).replace(b"\r", b"").strip()


def read_from_client(line: bytes) -> tuple[Envelope, bytes]:
    """A message, and its line as it is passed on. May raise RecursionError."""
    try:
        message = jsonrpc.open_envelope(line)
        if not line.isascii():
            line.decode()
    except (msgspec.DecodeError, UnicodeDecodeError):
        _check_slowly(line.removeprefix(_BOM))
        line = tidy(line)
        return jsonrpc.open_envelope_slowly(line), line
    if _CR in line:
        line = tidy(line)
        return jsonrpc.open_envelope(line), line
    return message, line


def batch_members(line: bytes) -> list[bytes]:
    """The members of a batch. A line that is no valid array has none."""
    try:
        return [bytes(member) for member in jsonrpc.elements(tidy(line))]
    except ValueError:
        return []


def read_batch(line: bytes, version: str | None, refusal: BatchRefusal) -> list[bytes]:
    """The members of a client's batch. `refusal` is raised if its revision has no batches."""
    if version != BATCH_REVISION:
        raise refusal
    members = []
    with suppress(RecursionError):
        members = batch_members(line)
    if not 0 < len(members) <= _MAX_BATCH:
        raise Refusal(jsonrpc.error(INVALID_REQUEST, f"a batch has 1 to {_MAX_BATCH:,} messages"))
    return members


def _check_slowly(line: bytes) -> None:
    """Raises a refusal that names the fault, unless the line is only too odd for msgspec."""
    text = line.decode("utf-8", "replace")
    is_object = text.lstrip().startswith("{")
    try:
        if not is_object:
            jsontext.check(text)
        message = jsontext.members(text) if is_object else None
    except RecursionError:
        raise
    except jsontext.BadJson as bad:
        cause = f"invalid JSON at column {bad.position + 1}: {bad}"
        raise Refusal(jsonrpc.error(PARSE_ERROR, cause)) from None
    if text.lstrip().startswith("["):
        cause = f"a message is one JSON object; only protocol {BATCH_REVISION} has batches"
        raise BatchRefusal(jsonrpc.error(INVALID_REQUEST, cause))
    if message is None:
        raise Refusal(jsonrpc.error(INVALID_REQUEST, "a message is one JSON object"))
    try:
        line.decode()
        jsontext.check(text)
    except ValueError as bad:
        cause = str(bad) if isinstance(bad, jsontext.BadJson) else "the message is not valid UTF-8"
        id = message.get("id", "").encode()
        if not id or id[0] not in _ID_STARTS or id not in line:
            id = b""
        raise Refusal(jsonrpc.error(PARSE_ERROR, cause), id, "method" not in message) from None


def open_request(message: Envelope) -> tuple[bytes, str, Json, Members]:
    """The id (empty for a notification), the method, and the params whole and by member."""
    id = b"" + message.id
    if id and id[0] not in _ID_STARTS:
        raise Refusal(jsonrpc.error(INVALID_REQUEST, "an id is a string or a number"))
    method = message.method
    if not isinstance(method, str) or len(method) > MAX_METHOD:
        raise Refusal(jsonrpc.error(INVALID_REQUEST, "a request needs a method's name"), id)
    if message.jsonrpc not in ("2.0", None):
        raise Refusal(jsonrpc.error(INVALID_REQUEST, 'jsonrpc must be "2.0"'), id)
    params: Json = message.params
    fields = jsonrpc.members(params)
    if not fields and params:
        if jsonrpc.is_null(params):
            params = b""
        elif not jsonrpc.is_object(params):
            raise Refusal(jsonrpc.error(INVALID_PARAMS, "params must be an object"), id)
    return id, method, params, fields


def refuse_too_deep(line: bytes) -> Refusal:
    return Refusal(too_deep("request"), *recover_id(line))


def refuse_oversize(line: Oversize, key: str, limit: int, name: str = "NAME") -> Refusal:
    return Refusal(too_large("request", line.size, key, limit, name), *recover_id(line))


def read_from_server(line: bytes, answered: Container[bytes]) -> tuple[Envelope | None, bytes]:
    """The message in a line of a server's stdout, if any, and what of the line is for the log."""
    try:
        message = jsonrpc.open_envelope(line)
        if not line.isascii():
            line.decode()
        if _CR in line:
            message = jsonrpc.open_envelope(tidy(line))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _rescue(line, answered)
    if not message.jsonrpc:
        return None, line
    return message, b""


def _rescue(line: bytes, answered: Container[bytes]) -> tuple[Envelope | None, bytes]:
    """Finds a message behind a banner that lacked its newline, or around an invalid byte."""
    if line.find(b'"jsonrpc"') < 0:
        return None, line
    text = tidy(line.decode("utf-8", "replace").encode())
    for match in islice(_OBJECT_START.finditer(text), _MAX_RESCUE_TRIES):
        start = match.start()
        try:
            message = jsonrpc.open_envelope_slowly(text[start:])
        except ValueError:
            continue
        if not message.jsonrpc or (start and _may_be_echo(message, answered)):
            break
        if text != tidy(line):
            return message, line  # The log gets the line with its invalid bytes.
        return message, text[:start]
    return None, line


def _may_be_echo(message: Envelope, answered: Container[bytes]) -> bool:
    """A server that prints what it receives must not seem to send it."""
    if message.method is not None:
        return str(message.method) not in _SENT_BY_SERVERS
    return bytes(message.id) in answered
