"""Turns a client's request into a call."""

from mcpd.core import audience, door, jsonrpc
from mcpd.core.errors import INVALID_PARAMS
from mcpd.core.jsonrpc import Members, is_null
from mcpd.core.protocol import CAPABILITIES_KEY, LOG_LEVEL_KEY, VERSION_KEY
from mcpd.core.state import Call, Client, Policy


def open_call(client: Client, message: Members, now: float) -> Call:
    id, method, params, fields = door.open_request(message)
    call = Call(client, id, method, bytes(message["method"]), params, fields, {}, now)
    if method == "tools/call":
        call.tool = bytes(fields.get("name", b""))
    if "_meta" in fields:
        _open_meta(call)
    return call


def _open_meta(call: Call) -> None:
    whole = call.fields["_meta"]
    if not is_null(whole) and not jsonrpc.is_object(whole):
        raise door.Refusal(jsonrpc.error(INVALID_PARAMS, "_meta must be an object"), call.id)
    call.meta = meta = jsonrpc.members(whole)
    # TypeScript servers drop a request in silence if either of these is null.
    if is_null(whole) or is_null(meta.get("progressToken", b"0")):
        meta.pop("progressToken", None)
        call.params = jsonrpc.with_meta(call.fields, meta)
    call.token = bytes(meta.get("progressToken", b""))
    if VERSION_KEY in meta:
        call.modern = True
        call.capabilities = bytes(meta.get(CAPABILITIES_KEY, b""))
        call.log_level = audience.log_level(meta.get(LOG_LEVEL_KEY))


def screen_tool(call: Call, policy: Policy) -> None:
    name = jsonrpc.string(call.tool)
    if name is None or not policy.shows(name):
        raise door.Refusal(jsonrpc.error(INVALID_PARAMS, f"Unknown tool: {name}"), call.id)
    # Written afresh, so that a second `name` cannot mean another tool to the server.
    call.params = jsonrpc.with_meta(call.fields, call.meta)
