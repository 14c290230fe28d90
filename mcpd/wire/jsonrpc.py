"""JSON-RPC messages as maps of undecoded values, which keeps them exact and cheap to pass on.

A value is a view that keeps its whole line alive. On a message's path, one is copied out by
`b"" + value`, which takes half the time of `bytes(value)`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from mcpd.wire import jsontext
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import SUBSCRIPTION_KEY

Json = bytes | msgspec.Raw
Members = dict[str, Json]

_OPENING = b'{"jsonrpc":"2.0","id":'


class Envelope(msgspec.Struct, gc=False):
    """A message's top level. What it lacks is empty or None."""

    jsonrpc: object = None
    method: object = None
    id: msgspec.Raw = msgspec.Raw()
    params: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    error: msgspec.Raw = msgspec.Raw()

    def outcome(self) -> tuple[bool, Json]:
        """Whether a response is a success, and its result or error. Some senders write both."""
        if self.error and not is_null(self.error):
            return False, self.error
        return True, self.result or b"{}"


open_envelope = msgspec.json.Decoder(Envelope).decode
_quote_method = lru_cache(encode)
_split: Callable[[Json], Members] = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # type: ignore[assignment]
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode
_Raw = msgspec.Raw
_decode_string = msgspec.json.Decoder(str).decode


def _split_slowly(value: Json) -> Members:
    """For what msgspec refuses and is passed on all the same: NaN and lone surrogates."""
    return {key: text.encode() for key, text in jsontext.members(str(value, "utf-8")).items()}


def open_envelope_slowly(line: bytes) -> Envelope:
    found = _split_slowly(line)
    raw = (msgspec.Raw(found.get(key, b"")) for key in ("id", "params", "result", "error"))
    return Envelope(decode(found.get("jsonrpc")), decode(found.get("method")), *raw)


def read_envelope(line: bytes) -> Envelope:
    """Reads whatever a server may send. The envelope is empty if the line is no JSON object."""
    try:
        return open_envelope(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    try:
        return open_envelope_slowly(line)
    except (ValueError, RecursionError):
        return Envelope()


def members(value: Json | None) -> Members:
    """The members of an object; none for any other value."""
    if not value:
        return {}
    try:
        return _split(value)
    except msgspec.ValidationError:
        return {}
    except msgspec.DecodeError:
        return _split_slowly(value) if is_object(value) else {}


def member(value: Json | None, *keys: str) -> Json:
    """The value at the end of these keys in nested objects, or no bytes."""
    for key in keys:
        value = members(value).get(key)
    return value or b""


def upstream_id(value: Json | None) -> bytes:
    """One of mcpd's ids, as a server has echoed it. Some turn the number into a string."""
    return bytes(value or b"").strip(b'"')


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


def error_code(error: Json) -> Any:
    return decode(member(error, "code"))


def first_byte(value: Json) -> bytes:
    return bytes(memoryview(value)[:1])


def is_object(value: Json) -> bool:
    return first_byte(value) == b"{"


def is_null(value: Json | None) -> bool:
    return not value or first_byte(value) == b"n"


def is_true(value: Json | None) -> bool:
    return value is not None and first_byte(value) == b"t"


def build(fields: Mapping[str, Json]) -> bytes:
    raw = {}
    for key, value in fields.items():  # A comprehension would add a fifth to the time.
        raw[key] = value if type(value) is _Raw else _Raw(value)
    try:
        return _encode(raw)
    except UnicodeEncodeError:  # A key has a lone surrogate.
        pairs = (b"%b:%b" % (encode(key), value) for key, value in fields.items())
        return b"{%b}" % b",".join(pairs)


def quote(text: str) -> bytes:
    """The same as `jsontext.encode`, in a fraction of the time."""
    try:
        return _encode(text)
    except UnicodeEncodeError:
        return encode(text)


def canonical(value: Json) -> bytes:
    """One spelling for equal values, so that they can be compared as bytes."""
    try:
        return msgspec.json.encode(decode(value), order="sorted")
    except (ValueError, OverflowError):  # The value holds what msgspec cannot write.
        return bytes(value)


def build_array(values: Iterable[Json]) -> bytes:
    return b"[%b]" % b",".join(values)


def with_meta(fields: Members, meta: Members) -> bytes:
    """The object `fields`, with `meta` in place of its `_meta`."""
    if meta:
        return build({**fields, "_meta": build(meta)})
    return build({key: value for key, value in fields.items() if key != "_meta"})


def of_listen(body: Json, listen_id: bytes) -> bytes:
    """The params or the result `body`, marked as a part of that listen."""
    fields = members(body)
    return with_meta(fields, members(fields.get("_meta")) | {SUBSCRIPTION_KEY: listen_id})


def request(id: Json, method: str, params: Json) -> bytes:
    key = b',"params":' if params else b""
    return b"".join((_OPENING, id, b',"method":', _quote_method(method), key, params, b"}\n"))


def notification(method: str, params: Json = b"") -> bytes:
    if params:
        return b'{"jsonrpc":"2.0","method":%b,"params":%b}\n' % (encode(method), params)
    return b'{"jsonrpc":"2.0","method":%b}\n' % encode(method)


def response(id: Json, ok: bool, body: Json) -> bytes:
    return b"".join((_OPENING, id, b',"result":' if ok else b',"error":', body, b"}\n"))


def error(code: int, message: str, data: object = None) -> bytes:
    return encode({"code": code, "message": message} | ({} if data is None else {"data": data}))


def cancellation(id: Json, reason: str) -> bytes:
    params = build({"requestId": id, "reason": encode(reason)})
    return notification("notifications/cancelled", params)
