"""Which clients hear a notification that answers no request.

A line for many clients is built once, and all of them get that one object.
"""

from collections.abc import Iterable

from mcpd.core.requests import log_level
from mcpd.core.router.call_table import CallTable
from mcpd.core.state import ClientState, Listen
from mcpd.core.subscriptions import LoggedCalls, covering
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, member, members, string
from mcpd.wire.protocol import LIST_CHANGES, RESOURCE_UPDATED, SUBSCRIPTION_KEY

LOG_MESSAGE = "notifications/message"


def off_stream(params: Json) -> bytes:
    """`params`, without the mark of the listen that they came on."""
    fields = members(params)
    meta = members(fields.get("_meta"))
    meta.pop(SUBSCRIPTION_KEY, None)
    return jsonrpc.with_meta(fields, meta)


# List changes and resource updates


def tell_subscribers(table: CallTable, clients: Iterable[ClientState], params: Json) -> None:
    line = jsonrpc.notification(RESOURCE_UPDATED, params)
    for client in clients:
        table.emit(client, line)


def tell_list_change(table: CallTable, method: str, params: Json) -> None:
    table.tell_legacy(table.clients, method, params)
    listens = table.subscriptions.listens_by_list.get(LIST_CHANGES[method], ())
    table.tell_listens(listens, method, params)


def tell_update(table: CallTable, params: Json) -> None:
    subscriptions = table.subscriptions
    clients: dict[ClientState, None] = {}
    listens: dict[Listen, None] = {}
    for uri in covering(string(member(params, "uri")) or ""):
        clients.update(subscriptions.clients_by_uri.get(uri, {}))
        listens.update(subscriptions.listens_by_uri.get(uri, {}))
    tell_subscribers(table, clients, params)
    table.tell_listens(listens, RESOURCE_UPDATED, params)


# Log messages


def tell_legacy_log(table: CallTable, params: Json, request: bytes) -> None:
    """A legacy server's log belongs to its session, unless the transport names a request."""
    line, level = _log_line(params)
    call = table.sent.get(request)
    if not request or (call and call.client is table.own):
        readers = _log_readers(table, level)
        for client in table.clients:
            if client in readers:
                table.emit(client, line, readers[client])
            elif client.legacy and (client.log_level or 0) <= level:
                table.emit(client, line, _only_call(client))
    elif call and call.is_open:
        least = call.log_level if call.modern else call.client.log_level or 0
        if least is not None and least <= level:
            table.emit(call.client, line, call.id)
    else:
        table.keep_in_log(line.rstrip())


def tell_modern_log(table: CallTable, params: Json, request: bytes, cancelled: LoggedCalls) -> None:
    """A modern server logs for one request, and no other client may see that."""
    line, level = _log_line(params)
    readers = {}
    if not request:
        readers = _log_readers(table, level, enough=2)
        if any(client not in readers for client, _ in cancelled.wanting(level)):
            readers = {}
    elif (call := table.sent.get(request)) and call.client is not table.own:
        readers = {call.client: call.id}
    if len(readers) == 1:
        client, id = readers.popitem()
        table.emit(client, line, id)
    else:
        table.keep_in_log(line.rstrip())


def _only_call(client: ClientState) -> bytes:
    """What a server logs during a client's one open call must reach it before that call's reply."""
    if len(client.calls) != 1:
        return b""
    return next(iter(client.calls)).id


def _log_line(params: Json) -> tuple[bytes, int]:
    return jsonrpc.notification(LOG_MESSAGE, params), log_level(member(params, "level")) or 0


def _log_readers(table: CallTable, level: int, enough: int = -1) -> dict[ClientState, bytes]:
    """The clients whose calls want a message, each with the id of that call if it has only one."""
    readers: dict[ClientState, bytes] = {}
    for client, calls in table.logged_calls.wanting(level):
        if len(calls) == 1 and client not in readers:
            readers[client] = next(iter(calls)).id
        else:
            readers[client] = b""
        if len(readers) == enough:
            break
    return readers
