"""Judges whether a schema is valid JSON Schema. Only `check` loads this module, and jsonschema."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match

from mcpd.schemas.schema import Schema
from mcpd.wire.http_headers import subschemas


def faults_in(schema: dict[str, Any]) -> Iterator[str]:
    """MCP takes a schema for one of 2020-12 unless it names another dialect. Nothing is fetched."""
    dialect = Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        dialect = validators.validator_for(schema, default=dialect)
    if error := best_match(dialect(dialect.META_SCHEMA).iter_errors(schema)):
        place = ".".join(map(str, error.absolute_path)) or "its top"
        yield f"is no valid JSON Schema, at {place}: {error.message[:200]}"
        return
    references = (str(each.get("$ref")) for each, _ in subschemas(schema))
    for reference in dict.fromkeys(each for each in references if each.startswith("#/")):
        if Schema.of(schema | {"$ref": reference}).unresolved_reference() == reference:
            yield f"has the $ref {reference}, which leads nowhere"
