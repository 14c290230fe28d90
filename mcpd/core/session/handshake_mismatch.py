"""Tells when a call has failed only because the shared handshake was not its caller's own."""

from mcpd.core import requests
from mcpd.core.router import events
from mcpd.core.router.call_table import Exchange
from mcpd.core.session import bridge
from mcpd.core.state import Call, ClientState, Need
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, MISSING_CAPABILITY
from mcpd.wire.jsonrpc import Json, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import QUESTIONS

# The Python SDK says this when a tool returns `input_required` in a legacy session.
_INVALID_RESULT = "Handler returned an invalid result"

_TRY_AGAIN = "try again, since mcpd now gives this client a process with its own handshake"
_CURE = 'share = "auto" gives such a client a process with its own handshake'


def may_go_modern(exchange: Exchange, call: Call) -> bool:
    """Whether this call could be sent again to another process, in the modern era."""
    policy = exchange.policy
    if not call.modern or policy.protocol != "auto" or policy.introduction:
        return False
    return policy.splits_by_handshake or call.client.any_process


def on_unanswerable(exchange: Exchange, client: ClientState, method: str, params: Json) -> str:
    """Reports a question that the client lacks the capability for, and returns what to advise."""
    policy = exchange.policy
    if policy.introduction:
        return ""
    if not policy.splits_by_handshake:
        return f"; {_CURE}"
    fields = members(params)
    shape = {"mode": fields["mode"]} if "mode" in fields else {}
    if bridge.uses_tools(fields):
        shape["tools"] = b"[]"
    exchange.notify(events.Misfit(client, Need(QUESTIONS[method], build(shape))))
    return f"; {_TRY_AGAIN}"


def on_legacy_error(exchange: Exchange, call: Call, error: Json) -> Json | None:
    """The error to give for a modern call, or None if the call is held to be sent again."""
    fields, client = members(error), call.client
    code, message = jsonrpc.decode(fields.get("code")), string(fields.get("message"))
    was_refused = code == MISSING_CAPABILITY
    if not was_refused and (code, message) != (INTERNAL_ERROR, _INVALID_RESULT):
        return error
    if exchange.policy.introduction:
        return error
    if not may_go_modern(exchange, call):
        cure = _CURE if exchange.policy.protocol == "auto" else "protocol pins it to that era"
        return _advised(error, f"mcpd runs this server in the legacy era; {cure}")
    client.introduction = requests.introduction(call)
    client.is_held = True
    exchange.notify(events.Misfit(client, Need("extensions" if was_refused else "modern")))
    if not was_refused:
        return _advised(error, _TRY_AGAIN)
    exchange.recall(call)
    call.upstream_id = b""
    client.held[call] = 0
    return None


def _advised(error: Json, advice: str) -> bytes:
    fields = members(error)
    return build(fields | {"message": encode(f"{string(fields.get('message'))} ({advice})")})
