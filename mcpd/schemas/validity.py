"""Judges whether a schema is valid JSON Schema. Only `check` loads this module, and jsonschema."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match

from mcpd.schemas.schema import Schema

_VALUES = ("default", "const", "examples", "enum")


def faults_in(schema: dict[str, Any]) -> Iterator[str]:
    """MCP takes a schema for one of 2020-12 unless it names another dialect. Nothing is fetched."""
    dialect = Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        dialect = validators.validator_for(schema, default=dialect)
    if error := best_match(dialect(dialect.META_SCHEMA).iter_errors(schema)):
        place = ".".join(map(str, error.absolute_path)) or "its top"
        yield f"is no valid JSON Schema, at {place}: {error.message[:200]}"
        return
    for reference in dict.fromkeys(_pointers_in(schema)):
        if Schema.of(schema | {"$ref": reference}).unresolved_reference() == reference:
            yield f"has the $ref {reference}, which leads nowhere"


def _pointers_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _pointers_in(item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key == "$ref" and isinstance(member, str) and member.startswith("#/"):
                yield member
            elif key not in _VALUES:
                yield from _pointers_in(member)
