"""What is known of a client, as plain data, with which another router or group can go on.

A record is complete only if the client has no question open, and every call of the client is one
that its session `can_carry`.
"""

from msgspec import Struct, convert
from msgspec.structs import asdict

from mcpd.core.state import Call, ClientState, Introduction, Listen
from mcpd.wire.jsonrpc import members


class CallRecord(Struct, kw_only=True):
    """The fields are those of `Call`."""

    id: bytes
    method: str
    params: bytes
    started: float
    deadline: float
    modern: bool
    tool: bytes
    token: bytes
    capabilities: bytes
    log_level: int | None
    upstream_id: bytes
    retained: int
    is_about_task: bool
    rounds: int


class ListenRecord(Struct):
    call: CallRecord
    lists: frozenset[str]
    uris: frozenset[str]
    acknowledged: bool


class ClientFacts(Struct, kw_only=True):
    """The fields of `ClientState` that are plain data as they stand."""

    name: str
    capabilities: bytes
    info: bytes
    version: str | None
    introduction: Introduction | None
    log_level: int | None
    roots: bytes | None
    is_initialized: bool
    legacy: bool
    served: bool
    has_called: bool
    has_task: bool
    tasks: dict[str, float]
    elicitations: dict[str, None]
    is_placeable: bool
    is_held: bool
    any_process: bool
    input_closed: bool
    questions_asked: int
    retained: int
    uris: set[str]


class ClientRecord(Struct):
    facts: ClientFacts
    calls: list[CallRecord]
    listens: list[ListenRecord]


def record_of(client: ClientState) -> ClientRecord:
    listens = [
        ListenRecord(_call_record(each.call), each.lists, each.uris, each.acknowledged)
        for each in client.listens
    ]
    facts = convert(client, ClientFacts, from_attributes=True)
    return ClientRecord(facts, [_call_record(call) for call in client.calls], listens)


def client_from(record: ClientRecord) -> ClientState:
    """The port that the client joins indexes its subscriptions, and a session adopts its calls."""
    client = ClientState(**asdict(record.facts))
    for call in record.calls:
        client.calls[_call_from(call, client)] = None
    for each in record.listens:
        listen = Listen(_call_from(each.call, client), each.lists, each.uris, each.acknowledged)
        client.listens[listen] = None
    return client


def _call_record(call: Call) -> CallRecord:
    values = {name: getattr(call, name) for name in CallRecord.__struct_fields__}
    values["params"] = bytes(call.params)
    return CallRecord(**values)


def _call_from(record: CallRecord, client: ClientState) -> Call:
    fields = members(record.params)
    return Call(client=client, fields=fields, meta=members(fields.get("_meta")), **asdict(record))
