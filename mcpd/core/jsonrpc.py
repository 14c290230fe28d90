"""JSON-RPC messages as maps of undecoded values, which keeps them exact and cheap to pass on."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from mcpd.core import jsontext
from mcpd.core.jsontext import encode

Json = bytes | msgspec.Raw
Members = dict[str, Json]

split: Callable[[Json], Members] = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # type: ignore[assignment]
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode


def split_slowly(value: Json) -> Members:
    """For what msgspec refuses and is passed on all the same: NaN and lone surrogates."""
    return {key: text.encode() for key, text in jsontext.members(str(value, "utf-8")).items()}


def members(value: Json | None) -> Members:
    """The members of an object; none for any other value."""
    if not value:
        return {}
    try:
        return split(value)
    except msgspec.ValidationError:
        return {}
    except msgspec.DecodeError:
        return split_slowly(value) if is_object(value) else {}


def elements(value: Json | None) -> list[Json]:
    """The elements of an array; none for any other value."""
    if not value or first_byte(value) != b"[":
        return []
    try:
        return list(_split_array(value))
    except msgspec.DecodeError:
        return [text.encode() for text in jsontext.elements(str(value, "utf-8"))]


def string(value: Json | None) -> str | None:
    if not value:
        return None
    try:
        return _decode_string(value)
    except msgspec.DecodeError:
        decoded = decode(value) if first_byte(value) == b'"' else None
        return decoded if isinstance(decoded, str) else None


def decode(value: Json | None) -> Any:
    """The Python value, or None if there is none to be had."""
    try:
        return jsontext.loads(str(value, "utf-8")) if value else None
    except ValueError:
        return None


def first_byte(value: Json) -> bytes:
    return bytes(memoryview(value)[:1])


def is_object(value: Json) -> bool:
    return first_byte(value) == b"{"


def is_null(value: Json | None) -> bool:
    return not value or first_byte(value) == b"n"


def is_true(value: Json | None) -> bool:
    return value is not None and first_byte(value) == b"t"


def build(fields: Mapping[str, Json]) -> bytes:
    return b"{%b}" % b",".join([b"%b:%b" % (encode(key), value) for key, value in fields.items()])


def build_array(values: Iterable[Json]) -> bytes:
    return b"[%b]" % b",".join(values)


def with_meta(fields: Members, meta: Members) -> bytes:
    """The object `fields`, with `meta` in place of its `_meta`."""
    if meta:
        return build({**fields, "_meta": build(meta)})
    return build({key: value for key, value in fields.items() if key != "_meta"})


def request(id: Json, method: Json, params: Json) -> bytes:
    if params:
        return b'{"jsonrpc":"2.0","id":%b,"method":%b,"params":%b}\n' % (id, method, params)
    return b'{"jsonrpc":"2.0","id":%b,"method":%b}\n' % (id, method)


def notification(method: str, params: Json = b"") -> bytes:
    if params:
        return b'{"jsonrpc":"2.0","method":%b,"params":%b}\n' % (encode(method), params)
    return b'{"jsonrpc":"2.0","method":%b}\n' % encode(method)


def response(id: Json, ok: bool, body: Json) -> bytes:
    if ok:
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, body)
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}\n' % (id, body)


def outcome(message: Members) -> tuple[bool, Json]:
    """Whether a response is a success, and its result or error. Some senders write both keys."""
    if "error" in message and not is_null(message["error"]):
        return False, message["error"]
    return True, message.get("result") or b"{}"


def error(code: int, message: str, data: object = None) -> bytes:
    return encode({"code": code, "message": message} | ({} if data is None else {"data": data}))


def cancellation(id: Json, reason: str) -> bytes:
    params = build({"requestId": id, "reason": encode(reason)})
    return notification("notifications/cancelled", params)
