"""Gives a piece of text the type that a schema names."""

import re

from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim

_NUMBER = re.compile(r"([+-]?)0*([0-9]+)?(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_BOOLEANS = {
    "true": "true",
    "yes": "true",
    "1": "true",
    "false": "false",
    "no": "false",
    "0": "false",
}


class WrongType(McpdError):
    """`fault` is the message without its advice, which is for a command line."""

    def __init__(self, key: str, text: str, types: list[str]) -> None:
        self.fault = f"{key} must be {' or '.join(types)}, not '{text[:80]}'"
        advice = f"; write {key}.NAME=text for each member, or {key}:=JSON"
        super().__init__(self.fault + advice if "object" in types else self.fault)


def typed(key: str, text: str, schema: Schema) -> str:
    """A plain string, or `Verbatim` JSON. Text stays text wherever the schema allows that."""
    types = schema.types()
    if not types or schema.takes_any_text() or text in schema.choices():
        return text
    for name in sorted(types, key=lambda name: name == "boolean"):  # 1 is a number first
        if value := as_type(text, name):
            return Verbatim(value)
    if "string" in types:
        return text
    raise WrongType(key, text, types)


def as_type(text: str, name: str) -> str | None:
    """The JSON for `text` as that type, or None if it is not of it."""
    if name in ("integer", "number"):
        return _as_number(text, whole_only=name == "integer")
    if name == "boolean":
        return _BOOLEANS.get(text.lower())
    if name == "null":
        return text if text == "null" else None
    opener = {"array": "[", "object": "{"}.get(name)
    if not opener or not text.lstrip().startswith(opener):
        return None
    try:
        jsontext.check(text)
    except ValueError:
        return None
    return jsontext.one_line(text)


def _as_number(text: str, whole_only: bool) -> str | None:
    """The digits stay as they were typed, since a float would round a long number."""
    match = _NUMBER.fullmatch(text)
    if not match or not re.match(r"[+-]?\.?[0-9]", text):
        return None
    sign, whole, fraction, exponent = match.groups("")
    if whole_only and (fraction.strip(".0") or "-" in exponent):
        return None
    return f"{sign.strip('+')}{whole or 0}{fraction.rstrip('.')}{exponent}"
