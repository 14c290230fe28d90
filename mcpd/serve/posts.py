"""Reads the JSON-RPC message, or the batch of them, that a POST carries."""

import asyncio

from aiohttp import hdrs, web
from msgspec import Struct

from mcpd.serve.errors import Refused, refusal
from mcpd.wire import jsonrpc, parse
from mcpd.wire.jsonrpc import Json, Members

BODY_TIMEOUT = 60.0
MAX_BATCH = 1000  # messages

JSON = "application/json"
EVENT_STREAM = "text/event-stream"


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


def parse_batch(body: bytes) -> list[Post] | None:
    """None if the body is no array. One bad member refuses all, so that none has run."""
    if not parse.tidy(body).startswith(b"["):
        return None
    try:
        members = jsonrpc.elements(body[body.index(b"[") :])
    except (ValueError, RecursionError):
        return None  # `parse_post` says what is wrong with it.
    if not 0 < len(members) <= MAX_BATCH:
        raise refusal(400, f"a batch must have from 1 to {MAX_BATCH:,} messages")
    return [parse_post(bytes(member)) for member in members]


def parse_post(body: bytes) -> Post:
    """Applies the daemon's own checks, so that the daemon finds nothing to refuse without an id."""
    try:
        message, line = parse.read_from_client(body)
        # In valid JSON a line break is only ever space between values.
        if b"\n" in line.rstrip():
            message, line = parse.read_from_client(line.replace(b"\n", b" "))
        line = line.rstrip() + b"\n"
        if message.method is None and (message.result or message.error):
            return Post(line, bytes(message.id), None)
        id, method, params, fields = parse.open_request(message)
        return Post(line, id, method, params, fields, jsonrpc.members(fields.get("_meta")))
    except parse.Refusal as fault:
        raise Refused(400, fault.error, b"" if fault.is_response else fault.id) from None
    except RecursionError:
        raise Refused(400, parse.too_deep("request")) from None
