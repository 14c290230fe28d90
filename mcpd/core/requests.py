"""Turns a client's request into a call, and into what it says about the client."""

from mcpd.core.client_port import ClientPort
from mcpd.core.state import NOTIFICATION, OPEN, Call, ClientState, Introduction, Listen, Policy
from mcpd.core.subscriptions import Subscriptions
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INVALID_PARAMS, METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Envelope, Json, build, is_null, members, string
from mcpd.wire.protocol import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LIST_CHANGES,
    LISTEN,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    VERSION_KEY,
)

# Codex declares this where it would use a modern connection for all its chats and windows.
_POOLING = "codex/connection-lease"


def open_call(client: ClientState, message: Envelope, now: float) -> Call:
    id, method, params, fields = parse.open_request(message)
    tool = b"" + fields.get("name", b"") if method == "tools/call" else b""
    call = Call(client, id, method, params, fields, {}, now, OPEN if id else NOTIFICATION, tool)
    if "_meta" in fields:
        _open_meta(call)
    return call


def _open_meta(call: Call) -> None:
    whole = call.fields["_meta"]
    if not is_null(whole) and not jsonrpc.is_object(whole):
        raise parse.Refusal(jsonrpc.error(INVALID_PARAMS, "_meta must be an object"), call.id)
    call.meta = meta = members(whole)
    # TypeScript servers drop a request in silence if either of these is null.
    if is_null(whole) or is_null(meta.get("progressToken", b"0")):
        meta.pop("progressToken", None)
        call.params = jsonrpc.with_meta(call.fields, meta)
    call.token = b"" + meta.get("progressToken", b"")
    if VERSION_KEY in meta:
        call.modern = True
        call.capabilities = bytes(meta.get(CAPABILITIES_KEY, b""))
        call.log_level = log_level(meta.get(LOG_LEVEL_KEY))


def log_level(value: Json | None) -> int | None:
    name = string(value)
    return LOG_LEVELS.index(name) if name in LOG_LEVELS else None


def take_log_level(port: ClientPort, call: Call) -> bool:
    """Takes note of a `logging/setLevel`. Returns False if the call was refused."""
    level = log_level(call.fields.get("level"))
    if level is None:
        port.refuse(call, f"level must be one of {', '.join(LOG_LEVELS)}")
        return False
    call.client.set_log_level(level)
    return True


def screen_tool(call: Call, policy: Policy) -> None:
    name = string(call.tool)
    if name is None or not policy.shows(name):
        raise parse.Refusal(jsonrpc.error(INVALID_PARAMS, f"Unknown tool: {name}"), call.id)
    # Written afresh, so that a second `name` cannot mean another tool to the server.
    call.params = jsonrpc.with_meta(call.fields, call.meta)


def refuse_pooling(call: Call) -> None:
    """A host that is refused `server/discover` makes a legacy connection for each of its chats."""
    if _POOLING in members(members(call.capabilities).get("extensions")):
        cause = 'under share = "none" a connection serves one chat, so send initialize'
        raise parse.Refusal(jsonrpc.error(METHOD_NOT_FOUND, cause), call.id)


def introduce(call: Call) -> None:
    """Takes note of an `initialize`."""
    call.client.speak(string(call.fields.get("protocolVersion")))
    capabilities = build(members(call.fields.get("capabilities")))
    info = members(call.fields.get("clientInfo"))
    call.client.declare(capabilities, build(info) if {"name", "version"} <= info.keys() else b"")


def introduction(call: Call) -> Introduction:
    """What an `initialize` or a modern request says of its client."""
    if call.modern:
        capabilities, info, version = call.capabilities, call.meta.get(CLIENT_INFO_KEY), ""
    else:
        capabilities = bytes(call.fields.get("capabilities", b""))
        info = call.fields.get("clientInfo")
        version = string(call.fields.get("protocolVersion")) or ""
    return Introduction(
        call.modern,
        jsonrpc.canonical(build(members(capabilities))),
        version,
        bytes(info) if info and {"name", "version"} <= members(info).keys() else b"",
    )


def read_listen(call: Call, is_restored: bool = False) -> Listen:
    """A restored listen has had its acknowledgement."""
    wanted = members(call.fields.get("notifications"))
    kinds = LIST_CHANGES.values()
    lists = [kind for kind in kinds if jsonrpc.is_true(wanted.get(f"{kind}ListChanged"))]
    uris = map(string, jsonrpc.elements(wanted.get("resourceSubscriptions")))
    return Listen(call, frozenset(lists), frozenset(filter(None, uris)), is_restored)


def restore(call: Call, subscriptions: Subscriptions) -> None:
    """Has the effect on the client that this request had when it was answered."""
    client = call.client
    if not call.modern:
        client.on_legacy_request()
    if call.method == "initialize":
        introduce(call)
        client.introduce(introduction(call))
        client.on_initialized()
    elif call.method == "logging/setLevel":
        client.set_log_level(log_level(call.fields.get("level")))
    elif call.method == "resources/subscribe" and (uri := string(call.fields.get("uri"))):
        subscriptions.subscribe(client, uri)
    elif call.method == LISTEN:
        subscriptions.add_listen(read_listen(call, is_restored=True))
        if call.modern:
            client.introduce(introduction(call))
