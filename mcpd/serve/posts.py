"""Reads what a POST carries, and turns down a request that cannot be passed on.

A message is read by the daemon's own functions, so it gets the error that the socket would give.
HTTP needs that much before the daemon is asked: the status, and whether a reply will follow.
"""

import asyncio

from aiohttp import hdrs, web
from msgspec import Struct

from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INVALID_REQUEST
from mcpd.wire.jsonrpc import Json, Members

BODY_TIMEOUT = 60.0

JSON = "application/json"
VERSION_HEADER = "MCP-Protocol-Version"
NO_ID = b"null"


class HttpRefusal(parse.Refusal):
    """Ends a request with an HTTP status. The body is a JSON-RPC error, for hosts to show."""

    def __init__(self, status: int, error: bytes, id: bytes = b"") -> None:
        super().__init__(error, id)
        self.status = status
        self.headers: dict[str, str] = {}


def refusal(status: int, message: str, id: bytes = b"", code: int = INVALID_REQUEST) -> HttpRefusal:
    return HttpRefusal(status, jsonrpc.error(code, message), id)


class Post(Struct):
    line: bytes  # the whole message, as the daemon takes it
    id: bytes  # empty in a notification
    method: str | None  # None in the answer to a question
    params: Json = b""
    fields: Members = {}
    meta: Members = {}

    @property
    def is_request(self) -> bool:
        return bool(self.id) and self.method is not None


def check_accept(request: web.BaseRequest, *types: str) -> None:
    accepted = ",".join(request.headers.getall(hdrs.ACCEPT, ["*/*"])).lower()
    for wanted in types:
        if wanted not in accepted and "*/*" not in accepted:
            raise refusal(406, f"the Accept header must list {' and '.join(types)}")


def check_content_type(request: web.BaseRequest) -> None:
    content_type = request.headers.get(hdrs.CONTENT_TYPE, "")
    if content_type.partition(";")[0].strip().lower() != JSON:
        raise refusal(415, f"the Content-Type header must be {JSON}")


async def read_body(request: web.BaseRequest, body: bytearray, limit: int) -> None:
    """Adds to `body` until it is whole, or longer than `limit`."""
    if request.content.is_eof():  # All of it has come, as is usual, so no timer is needed.
        body += request.content.read_nowait()
        return
    if not body and hdrs.EXPECT in request.headers:  # curl waits for this before a large body.
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            while len(body) <= limit and not request.content.at_eof():
                body += await request.content.readany()
    except TimeoutError:
        raise refusal(408, f"the request's body did not come within {BODY_TIMEOUT:g}s") from None


def read_post(body: bytes) -> Post:
    """Raises `parse.Refusal`, which for an array is a `parse.BatchRefusal`."""
    try:
        message, line = parse.read_from_client(body)
        if b"\n" in line.rstrip():
            message, line = parse.read_from_client(one_line(line))
        line = line.rstrip() + b"\n"
        if message.method is None and (message.result or message.error):
            return Post(line, bytes(message.id), None)
        id, method, params, fields = parse.open_request(message)
        return Post(line, id, method, params, fields, jsonrpc.members(fields.get("_meta")))
    except RecursionError:
        raise parse.refuse_too_deep(body) from None


def read_member(member: bytes) -> Post:
    """The daemon answers a bad member of a batch with an error, so that counts as a request."""
    try:
        return read_post(member)
    except parse.Refusal as fault:
        return Post(member, NO_ID if fault.is_response else fault.id or NO_ID, "")


def one_line(text: bytes) -> bytes:
    """In valid JSON a line break is only ever space between values."""
    return parse.tidy(text).replace(b"\n", b" ")
