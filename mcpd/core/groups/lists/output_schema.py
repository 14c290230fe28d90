"""Finds what may keep a tool's `outputSchema` from compiling in a TypeScript host.

That SDK compiles every output schema of a list with Ajv, and fails the list at the first that does
not compile. The answer here errs toward doubt, since a tool works without its output schema.
"""

import re
from typing import Any
from urllib.parse import unquote

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_NUMBERS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]
_COUNTS = [bound + what for bound in ("min", "max") for what in ("Length", "Items", "Properties")]
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS + _COUNTS, (int, float)),
    **dict.fromkeys(["format", "$schema"], (str,)),
    "required": (list,),
    "uniqueItems": (bool,),
}
_WITH_A_SCHEMA = {"additionalProperties", "additionalItems", "contains", "propertyNames", "items"}
_WITH_A_SCHEMA |= {"not", "if", "then", "else"}
_WITH_AN_ARRAY = {"allOf", "anyOf", "oneOf", "items"}
_WITH_A_MAP = {"properties", "patternProperties", "$defs", "definitions", "dependencies"}
# Ajv refuses these, or keeps their names for all schemas, where two members' would clash.
_UNSAFE = {"id", "$id", "$anchor", "$dynamicAnchor", "$async"}
_UNSAFE |= {"formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum"}

# What a pattern may be made of, so that it means something to Python and to JavaScript's `u` flag.
_ESCAPE = r"\\(?:[dDsSwWbfnrtv^$\\.*+?()\[\]{}|/]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
_PIECE = rf"""{_ESCAPE} | \\B | \[ (?: {_ESCAPE} | \\- | [^\\\[\]] )++ \]
    | (?: [*+?] | \{{\d+(?:,\d*)?\}} ) (?!\+) | [^\\\[\]{{}}()*+?]"""
_LOOKAROUND = rf"\(\?<?[=!] (?:{_PIECE})*+ \) (?![*+?{{])"
_PORTABLE_PATTERN = rf"(?x: {_PIECE} | {_LOOKAROUND} | \(\?: | \((?!\?) | \) )*+"


def doubtful_keyword(schema: Any) -> str | None:
    """None if the schema is sure to compile."""
    unseen, followed = [("outputSchema", schema)], set()
    while unseen:
        holder, part = unseen.pop()
        if isinstance(part, bool):
            continue
        if not isinstance(part, dict):
            return holder
        for keyword, value in part.items():
            inner = _schemas_in(keyword, value)
            if inner is None or not _is_sound(keyword, value, part):
                return str(keyword)
            unseen += [(keyword, each) for each in inner]
        reference = part.get("$ref")
        if reference is not None and reference not in followed:
            followed.add(reference)
            target = _target(schema, reference)
            if isinstance(target, dict) and "$ref" in target:
                return "$ref"  # References to references may go round in a circle.
            unseen.append(("$ref", target))
    return None


def _schemas_in(keyword: str, value: Any) -> list[Any] | None:
    """The schemas that a keyword's value holds, or None if the value has the wrong form."""
    if keyword in _WITH_AN_ARRAY and isinstance(value, list):
        return value or None
    if keyword in _WITH_A_SCHEMA:
        return [value]
    if keyword in _WITH_A_MAP and isinstance(value, dict):
        has_names = keyword == "dependencies"
        return [each for each in value.values() if not (has_names and isinstance(each, list))]
    if keyword in _WITH_AN_ARRAY or keyword in _WITH_A_MAP:
        return None
    return []


def _is_sound(keyword: str, value: Any, schema: dict[str, Any]) -> bool:
    if keyword in _VALUE_TYPES:
        return type(value) in _VALUE_TYPES[keyword]
    if keyword == "type":
        return all(each in _TYPES for each in (value if isinstance(value, list) else [value]))
    if keyword == "enum":
        return isinstance(value, list) and bool(value)
    if keyword == "nullable":
        types = str(schema.get("type") or "")
        return bool(types) and (value is True or (value is False and "null" not in types))
    if keyword == "$ref":
        return isinstance(value, str) and (value == "#" or value.startswith("#/"))
    if keyword == "pattern":
        return _is_portable(value)
    if keyword == "patternProperties":
        return all(map(_is_portable, value))
    return keyword not in _UNSAFE


def _target(root: Any, reference: str) -> Any:
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(root, list):
            root = {str(index): each for index, each in enumerate(root)}
        root = root.get(key) if isinstance(root, dict) else None
    return root


def _is_portable(pattern: Any) -> bool:
    if not isinstance(pattern, str) or not re.fullmatch(_PORTABLE_PATTERN, pattern):
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True
