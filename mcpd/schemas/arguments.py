"""Builds a call's arguments from what a shell gave, as a tool's input schema directs.

What was given is a list of `(key, form, value)`:

    text    `key=text`: it gets the type that the schema names at that place
    string  a file's content: it stays a string
    json    `key:=JSON`: it is sent exactly
    object  `--args`: the JSON object that the others add to; its key is ignored

A key is a path, such as `p.addr.zip`, `p[addr][zip]`, `edits.0.old` or `files[]`. Values that
came as JSON stay `Verbatim` text unless a path leads into them, so numbers keep their digits.
"""

import re
from collections.abc import Sequence
from typing import Any

from mcpd.schemas import unknown_keys
from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim

MAX_STEPS = 50

_NAME = re.compile(r"[^.\[\]]+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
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


def build(
    given: Sequence[Sequence[str]], root: object, *, check: bool = True
) -> tuple[Verbatim, list[str]]:
    """The arguments as JSON, and the warnings. With `check`, a misspelt key is an error.

    `root` is the schema, or None if there is none to be had.
    """
    builder = _Builder(Schema.of(root))
    for key, form, value in given:
        builder.add(key, form, value)
    text = Verbatim(jsontext.dumps(builder.arguments))
    if root is None and any(form == "text" for _, form, _ in given):
        builder.warnings.append("the tool's schema cannot be had, so the values went as text")
    if check:
        builder.warnings += builder.guesses
        builder.warnings += unknown_keys.check(jsontext.loads(text, exact=True), builder.schema)
    return text, builder.warnings


class _Builder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.arguments: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.guesses: list[str] = []  # warnings of what was sent where the schema says nothing
        self._assigned: set[tuple[str | int, ...]] = set()

    def add(self, key: str, form: str, value: str) -> None:
        if form in ("json", "object"):
            value = checked_json(key, form, value)
        if form == "object":
            self.arguments.update(jsontext.members(value))
            return
        path, schema = self._follow(key)
        is_unlisted = len(path) == 1 and not self.schema.lists(key)
        if form == "text" and not schema.types() and not is_unlisted:
            self._note_text(key, value)
        container: Any = self.arguments
        for step in path[:-1]:
            container = container[step]
        step = path[-1]
        is_repeated = tuple(path) in self._assigned
        self._assigned.update(tuple(path[:length]) for length in range(1, len(path) + 1))
        if is_repeated and form != "json" and "array" in schema.types():
            items = _opened(container[step])
            if not isinstance(items, list):
                items = [items]
            items += self._items(key, form, value, schema, len(items))
            container[step] = items
            return
        if is_repeated:
            self.warnings.append(f"{key} is given more than once, and the last one counts")
        container[step] = self._value(key, form, value, schema)

    def _follow(self, key: str) -> tuple[list[str | int], Schema]:
        """The steps of a key and the schema at their end. Makes the containers on the way."""
        path: list[str | int] = []
        container: Any = self.arguments
        rest, schema = key, self.schema
        while True:
            place = key[: len(key) - len(rest)]
            name, is_bracketed, rest = _next_name(key, rest, schema)
            if path:
                held = container[path[-1]]
                container[path[-1]] = _container(held, place, name, is_bracketed, schema)
                container = container[path[-1]]
                if held is None and name == "0" and not is_bracketed and not schema.types():
                    self.guesses.append(
                        f"{place} has no type in the schema, so it went as an object with the key "
                        f'"0"; for an array write {place}[0]{rest}=... or {place}:=JSON'
                    )
            if isinstance(container, list):
                index = _index(key, place, name, container)
                path.append(index)
                schema = schema.item(index)
            else:
                container.setdefault(name, None)
                path.append(name)
                schema = schema.member(name)
            if not rest:
                return path, schema
            if len(path) == MAX_STEPS:
                raise McpdError(f"'{key[:80]}' has over {MAX_STEPS} steps; write its value as JSON")

    def _note_text(self, key: str, value: str) -> None:
        """Warns if text that has no type in the schema could have been meant as JSON."""
        try:
            jsontext.check(value)
        except jsontext.BadJson:
            return
        shown = value if value.isalnum() and len(value) <= 80 else "JSON"
        self.guesses.append(
            f"{key} has no type in the schema, so it went as text; {key}:={shown} sends it as JSON"
        )

    def _value(self, key: str, form: str, value: str, schema: Schema) -> object:
        types = schema.types()
        if form == "json":
            return Verbatim(value)
        if form == "string" and ("string" in types or "array" not in types):
            return value
        try:
            if form == "text":
                return typed(key, value, schema)
        except WrongType:
            if "array" not in types:
                raise
        return self._items(key, form, value, schema, 0)

    def _items(self, key: str, form: str, value: str, array: Schema, index: int) -> list[object]:
        """What a value adds to an array, from that index on."""
        if form == "string":
            return [value]
        if whole := _as_type(value, "array"):
            return [*jsontext.elements(whole)]
        item = typed(f"{key}.{index}", value, array.item(index))
        if value.startswith("[") and value.endswith("]"):
            self.warnings.append(f"{key}={value[:80]} is no JSON array, so it went as one item")
        return [item]


def checked_json(key: str, form: str, value: str) -> str:
    """The command line has checked its JSON, but other callers of the control API may not have."""
    try:
        jsontext.check(value)
    except jsontext.BadJson as bad:
        raise McpdError(f"{key or 'the whole object'} is not valid JSON: {bad}") from None
    value = jsontext.one_line(value)
    if form == "object" and not value.startswith("{"):
        raise McpdError("the arguments must be a JSON object")
    return value


def _next_name(key: str, rest: str, schema: Schema) -> tuple[str, bool, str]:
    """The first name in `rest`, whether it stood in brackets, and what follows it."""
    is_first = rest == key
    if not is_first:
        if match := _BRACKETS.match(rest):
            return match[1], True, rest[match.end() :]
        if not rest.startswith("."):
            raise _bad_key(key)
        rest = rest[1:]
    # A listed property wins, even if its name holds dots or brackets.
    ends = [match.start() for match in re.finditer(r"[.\[]", rest)][:MAX_STEPS]
    for end in reversed([*ends, len(rest)]):
        if schema.lists(rest[:end]):
            return rest[:end], False, rest[end:]
    if is_first and "" in rest.split("."):
        return rest, False, ""  # such as `.env`, which can be no path
    types = schema.other_members().types()
    if types and not {"object", "array"}.intersection(types) and rest and "[" not in rest:
        return rest, False, ""  # In a map of plain values, a dot can only be part of a name.
    if match := _NAME.match(rest):
        return match[0], False, rest[match.end() :]
    raise _bad_key(key)


def _bad_key(key: str) -> McpdError:
    return McpdError(
        f"'{key[:80]}' is no key: write a.b, a[b] or a[]; any other name goes in --args"
    )


def _opened(value: object) -> object:
    """A JSON object or array by its members, to which more can then be added."""
    if isinstance(value, Verbatim) and value.startswith("{"):
        return jsontext.members(value)
    if isinstance(value, Verbatim) and value.startswith("["):
        return jsontext.elements(value)
    return value


def _container(held: object, place: str, name: str, is_bracketed: bool, schema: Schema) -> object:
    """The object or array at `place`, in which `name` is the next step."""
    held, types = _opened(held), schema.types()
    if held is None:
        is_index = name.isdecimal() and ("array" in types or (is_bracketed and not types))
        held = [] if is_index or not name or ("array" in types and "object" not in types) else {}
        kind = "array" if isinstance(held, list) else "object"
        if types and kind not in types:
            raise McpdError(f"{place} must be {' or '.join(types)}, not an {kind}")
    if not isinstance(held, dict | list):
        raise McpdError(f"{place} already has a value, which is no object or array")
    if isinstance(held, dict) and not name:
        raise McpdError(f"{place} is an object, so {place}[] cannot add to it")
    return held


def _index(key: str, place: str, name: str, items: list[Any]) -> int:
    """The index that `name` stands for. An item that is new is made."""
    if name and not (name.isascii() and name.isdecimal() and len(name) < 10):
        raise McpdError(f"{place} is an array, so it needs an index, as in {place}.0.{name}")
    index = int(name) if name else len(items)
    if index > len(items):
        raise McpdError(f"{key} leaves a gap: the next index of {place} is {len(items)}")
    if index == len(items):
        items.append(None)
    return index


# The type of a piece of text


def typed(key: str, text: str, schema: Schema) -> str:
    """A plain string, or `Verbatim` JSON. Text stays text wherever the schema allows that."""
    types = schema.types()
    if not types or schema.takes_any_text() or text in schema.choices():
        return text
    for name in sorted(types, key=lambda name: name == "boolean"):  # 1 is a number first
        if value := _as_type(text, name):
            return Verbatim(value)
    if "string" in types:
        return text
    raise WrongType(key, text, types)


def _as_type(text: str, name: str) -> str | None:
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
