"""Makes an entry of a member's list fit to stand in a group's.

The official SDKs check a list as a whole, and refuse all of it for one bad entry. Alone, a server
loses only its own tools that way. In a group it would take every other member's along. So an entry
is mended where its meaning is plain, loses an optional field that is malformed, and is left out
only if it lacks what identifies it. A sound entry is passed on byte for byte.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

import msgspec

from mcpd.core.groups.lists.output_schema import doubtful_keyword
from mcpd.wire.jsonrpc import Json

# A shape returns the value as a client accepts it, or None if the value cannot be mended.
_Shape = Callable[[Any], Any]

_SPARE_LEVELS = 100
# The patterns are compiled at their first use, which spares the daemon's start.
_DATE_TIME = (
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?"
    r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
)
_SURROGATE = "[\ud800-\udfff]"


def _typed(*types: type) -> _Shape:
    return lambda value: value if type(value) in types else None


def _one_of(*words: str) -> _Shape:
    return lambda value: value if value in words else None


def _array(shape: _Shape) -> _Shape:
    def fit(value: Any) -> Any:
        if not isinstance(value, list):
            return None
        return [fitted for fitted in map(shape, value) if fitted is not None]

    return fit


def _object(*required: str, **shapes: _Shape) -> _Shape:
    """A member that has no shape here is none of a client's business, and stays as it is."""

    def fit(value: Any) -> Any:
        if not isinstance(value, dict):
            return None
        fitted = dict(value)
        for key in shapes.keys() & value.keys():
            fitted[key] = shapes[key](value[key])
            if fitted[key] is None:
                del fitted[key]
        return fitted if all(key in fitted for key in required) else None

    return fit


def _properties(value: Any) -> Any:
    """The schemas `true` and `false` are written as the objects that mean the same."""
    if not isinstance(value, dict):
        return None
    fitted = dict(value)
    for name, schema in value.items():
        if not isinstance(schema, dict):
            fitted[name] = {"not": {}} if schema is False else {}
    return fitted


def _input_schema(value: Any) -> Any:
    """A tool's arguments are an object, whatever its schema says."""
    schema = _SCHEMA(value)
    return None if schema is None else schema | {"type": "object"}


def _modern_output_schema(value: Any) -> Any:
    return None if doubtful_keyword(value) else _SCHEMA(value)


def _legacy_output_schema(value: Any) -> Any:
    schema = _modern_output_schema(value)
    return schema if schema and schema.get("type") == "object" else None


def _priority(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 <= value <= 1 else None


def _date_time(value: Any) -> Any:
    if not isinstance(value, str) or not re.fullmatch(_DATE_TIME, value, re.ASCII):
        return None
    try:
        date.fromisoformat(value[:10])
    except ValueError:
        return None
    return value


_TEXT, _FLAG = _typed(str), _typed(bool)
_SCHEMA = _object(properties=_properties, required=_array(_TEXT), **{"$schema": _TEXT})
_ICON = _object(
    "src", src=_TEXT, mimeType=_TEXT, sizes=_array(_TEXT), theme=_one_of("light", "dark")
)
_COMMON = {
    "name": _TEXT,
    "title": _TEXT,
    "description": _TEXT,
    "icons": _array(_ICON),
    "_meta": _typed(dict),
}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_TOOL = _COMMON | {
    "inputSchema": _input_schema,
    "annotations": _object(title=_TEXT, **dict.fromkeys(_HINTS, _FLAG)),
    "execution": _object(taskSupport=_one_of("required", "optional", "forbidden")),
}
_RESOURCE = _COMMON | {
    "mimeType": _TEXT,
    "annotations": _object(
        audience=_array(_one_of("user", "assistant")), priority=_priority, lastModified=_date_time
    ),
}
_ARGUMENT = _object("name", name=_TEXT, title=_TEXT, description=_TEXT, required=_FLAG)
_MODERN_TOOL = _object("name", "inputSchema", outputSchema=_modern_output_schema, **_TOOL)
_ENTRIES = {
    "tools/list": _object("name", "inputSchema", outputSchema=_legacy_output_schema, **_TOOL),
    "prompts/list": _object("name", arguments=_array(_ARGUMENT), **_COMMON),
    "resources/list": _object("name", "uri", uri=_TEXT, size=_typed(int), **_RESOURCE),
    "resources/templates/list": _object("name", "uriTemplate", uriTemplate=_TEXT, **_RESOURCE),
}


def repaired(method: str, entry: Json, modern: bool = False) -> Json | None:
    """The entry as a client of that era accepts it, or None if it has to be left out."""
    shape = _MODERN_TOOL if modern and method == "tools/list" else _ENTRIES[method]
    try:
        value, is_strict = _decoded(entry)
        fitted = shape(value)
        if fitted is None:
            return None
        return entry if is_strict and fitted == value else msgspec.json.encode(fitted)
    except (RecursionError, ValueError):
        return None


def _decoded(entry: Json) -> tuple[Any, bool]:
    """The value, and whether it was strict JSON."""
    # An entry is read again from deeper in the stack, where a failure would cost the whole list.
    if len(entry) > 2 * _SPARE_LEVELS:
        nested = b"".join((b"[" * _SPARE_LEVELS, entry, b"]" * _SPARE_LEVELS))
        with suppress(msgspec.DecodeError):
            msgspec.json.decode(nested, type=msgspec.Raw)
    try:
        return msgspec.json.decode(entry), True
    except msgspec.DecodeError:
        return _strict(json.loads(bytes(entry))), False


def _strict(value: Any) -> Any:
    """Python servers write `NaN`, `Infinity` and lone surrogates, which clients cannot parse."""
    if isinstance(value, dict):
        return {_strict(key): _strict(item) for key, item in value.items() if _is_finite(item)}
    if isinstance(value, list):
        return [_strict(item) for item in value if _is_finite(item)]
    if isinstance(value, str):
        return re.sub(_SURROGATE, "\ufffd", value)
    return value


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)
