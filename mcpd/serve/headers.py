"""Checks a modern request's `_meta`, and that its headers repeat its body.

A proxy on the way may route or permit a request by its headers alone. So a request whose body says
something else must not run.
"""

import re
from decimal import Decimal

from aiohttp import web

from mcpd.serve.posts import VERSION_HEADER, HttpRefusal, Post, refusal
from mcpd.wire import http_headers, jsonrpc
from mcpd.wire.errors import INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_VERSION
from mcpd.wire.http_headers import HEADER_MISMATCH, NAME_PARAMS, ToolHeaders
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.protocol import CAPABILITIES_KEY, MODERN_REVISION, VERSION_KEY

# The removed methods build a session, which a modern caller does not have.
_REMOVED_METHODS = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


def check_modern(request: web.BaseRequest, post: Post) -> None:
    if post.method is None:
        raise refusal(400, f"a client of {MODERN_REVISION} answers by sending its request again")
    if not post.id:
        # The specification gives notifications no headers, so a call must not pass as one.
        if not post.method.startswith("notifications/"):
            raise refusal(400, "a request needs an id")
        return
    version = string(post.meta.get(VERSION_KEY))
    if version is None or not jsonrpc.is_object(post.meta.get(CAPABILITIES_KEY, b"")):
        fault = f"params._meta needs the string {VERSION_KEY} and the object {CAPABILITIES_KEY}"
        raise refusal(400, fault, post.id, INVALID_PARAMS)
    if request.headers.getall(VERSION_HEADER, None) != [version]:
        raise _mismatch(post, VERSION_HEADER, "the version in params._meta")
    if version != MODERN_REVISION:
        data = {"supported": [MODERN_REVISION], "requested": version}
        error = jsonrpc.error(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        raise HttpRefusal(400, error, post.id)
    if request.headers.getall("Mcp-Method", None) != [post.method]:
        raise _mismatch(post, "Mcp-Method", "the method")
    if post.method in _REMOVED_METHODS:
        fault = f"{MODERN_REVISION} has no method {post.method}"
        raise refusal(404, fault, post.id, METHOD_NOT_FOUND)
    param = NAME_PARAMS.get(post.method)
    if param and not _repeats(request, "Mcp-Name", post.fields.get(param)):
        raise _mismatch(post, "Mcp-Name", f"params.{param}")


def check_arguments(request: web.BaseRequest, post: Post, tools: ToolHeaders) -> None:
    """Clients send no headers for a tool whose annotations are invalid, so none are asked for."""
    if not tools.by_tool:
        return
    for header, path in tools.by_tool.get(string(post.fields.get("name")) or "", {}).items():
        value = post.fields.get("arguments")
        for key in path:
            value = members(value).get(key)
        if not _repeats(request, header, value):
            raise _mismatch(post, header, f"the argument {'.'.join(path)}")


def _repeats(request: web.BaseRequest, header: str, value: Json | None) -> bool:
    """Whether the header has that value. What a header cannot hold must have none."""
    given = request.headers.getall(header, [])
    if value is None or jsonrpc.first_byte(value) in (b"n", b"{", b"["):
        return not given
    if len(given) != 1:
        return False
    try:
        text = http_headers.decode_value(given[0])
    except ValueError:
        return False
    if jsonrpc.first_byte(value) == b'"':
        return text == string(value)
    written = str(value, "ascii")
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(written):
        return Decimal(text) == Decimal(written)
    return text == written


def _mismatch(post: Post, header: str, what: str) -> HttpRefusal:
    return refusal(400, f"one {header} header must repeat {what}", post.id, HEADER_MISMATCH)
