"""Which clients hear a notification that answers no request.

A line for many clients is built once, and all of them get that one object.
"""

from collections.abc import Iterable

from mcpd.core.router.call_table import Exchange
from mcpd.core.state import ClientState, Listen
from mcpd.core.subscriptions import LoggedCalls, covering
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.protocol import LIST_CHANGES, LOG_LEVELS, RESOURCE_UPDATED, SUBSCRIPTION_KEY

LOG_MESSAGE = "notifications/message"


def log_level(value: Json | None) -> int | None:
    name = string(value)
    return LOG_LEVELS.index(name) if name in LOG_LEVELS else None


# Listens


def on_stream(listen: Listen, body: Json) -> bytes:
    """`body`, marked as a part of this listen."""
    fields = members(body)
    meta = members(fields.get("_meta"))
    return jsonrpc.with_meta(fields, meta | {SUBSCRIPTION_KEY: listen.call.id})


def closing_result(listen: Listen) -> bytes:
    return on_stream(listen, b'{"resultType":"complete"}')


def off_stream(params: Json) -> bytes:
    """`params`, without the mark of the listen that they came on."""
    fields = members(params)
    meta = members(fields.get("_meta"))
    meta.pop(SUBSCRIPTION_KEY, None)
    return jsonrpc.with_meta(fields, meta)


def tell_listens(exchange: Exchange, listens: Iterable[Listen], method: str, params: Json) -> None:
    lines: dict[bytes, bytes] = {}  # A line holds its listen's id, so only equal ids share one.
    for listen in listens:
        id = listen.call.id
        if id not in lines:
            lines[id] = jsonrpc.notification(method, on_stream(listen, params))
        exchange.emit(listen.call.client, lines[id], id)


# List changes and resource updates


def tell_legacy(
    exchange: Exchange, clients: Iterable[ClientState], method: str, params: Json
) -> None:
    """Only a legacy client hears a notification without having asked for it."""
    line = jsonrpc.notification(method, params)
    for client in clients:
        if client.legacy:
            exchange.emit(client, line)


def tell_subscribers(exchange: Exchange, clients: Iterable[ClientState], params: Json) -> None:
    line = jsonrpc.notification(RESOURCE_UPDATED, params)
    for client in clients:
        exchange.emit(client, line)


def tell_list_change(exchange: Exchange, method: str, params: Json) -> None:
    tell_legacy(exchange, exchange.clients, method, params)
    listens = exchange.subscriptions.listens_by_list.get(LIST_CHANGES[method], ())
    tell_listens(exchange, listens, method, params)


def tell_update(exchange: Exchange, params: Json) -> None:
    subscriptions = exchange.subscriptions
    clients: dict[ClientState, None] = {}
    listens: dict[Listen, None] = {}
    for uri in covering(string(members(params).get("uri")) or ""):
        clients.update(subscriptions.clients_by_uri.get(uri, {}))
        listens.update(subscriptions.listens_by_uri.get(uri, {}))
    tell_subscribers(exchange, clients, params)
    tell_listens(exchange, listens, RESOURCE_UPDATED, params)


# Log messages


def tell_legacy_log(exchange: Exchange, params: Json, request: bytes) -> None:
    """A legacy server's log belongs to its session, unless the transport names a request."""
    line, level = _log_line(params)
    call = exchange.sent.get(request)
    if not request or (call and call.client is exchange.own):
        readers = _log_readers(exchange, level)
        for client in exchange.clients:
            if client in readers:
                exchange.emit(client, line, readers[client])
            elif client.legacy and (client.log_level or 0) <= level:
                exchange.emit(client, line, _only_call(client))
    elif call and call.is_open:
        least = call.log_level if call.modern else call.client.log_level or 0
        if least is not None and least <= level:
            exchange.emit(call.client, line, call.id)
    else:
        _keep_in_log(exchange, line)


def tell_modern_log(
    exchange: Exchange, params: Json, request: bytes, cancelled: LoggedCalls
) -> None:
    """A modern server logs for one request, and no other client may see that."""
    line, level = _log_line(params)
    readers = {}
    if not request:
        readers = _log_readers(exchange, level, enough=2)
        if any(client not in readers for client, _ in cancelled.wanting(level)):
            readers = {}
    elif (call := exchange.sent.get(request)) and call.client is not exchange.own:
        readers = {call.client: call.id}
    if len(readers) == 1:
        client, id = readers.popitem()
        exchange.emit(client, line, id)
    else:
        _keep_in_log(exchange, line)


def _only_call(client: ClientState) -> bytes:
    """What a server logs during a client's one open call must reach it before that call's reply."""
    if len(client.calls) != 1:
        return b""
    return next(iter(client.calls)).id


def _log_line(params: Json) -> tuple[bytes, int]:
    return jsonrpc.notification(LOG_MESSAGE, params), log_level(members(params).get("level")) or 0


def _log_readers(exchange: Exchange, level: int, enough: int = -1) -> dict[ClientState, bytes]:
    """The clients whose calls want a message, each with the id of that call if it has only one."""
    readers: dict[ClientState, bytes] = {}
    for client, calls in exchange.logged_calls.wanting(level):
        if len(calls) == 1 and client not in readers:
            readers[client] = next(iter(calls)).id
        else:
            readers[client] = b""
        if len(readers) == enough:
            break
    return readers


def _keep_in_log(exchange: Exchange, line: bytes) -> None:
    exchange.output.stray.append(line.rstrip())
