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
    parts = [part for part, _ in subschemas(schema)]
    has_names = any(key in part for part in parts for key in ("$id", "$anchor", "$dynamicAnchor"))
    for reference in dict.fromkeys(str(part["$ref"]) for part in parts if "$ref" in part):
        # `Schema` follows only paths. Validators also know a part's name, and the dialects.
        if (has_names or "//json-schema.org/" in reference) and not reference.startswith("#/"):
            continue
        if Schema.of(schema | {"$ref": reference}).unresolved_reference() == reference:
            yield f"has the $ref {reference}, which leads nowhere"
