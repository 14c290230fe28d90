"""The `Mcp-*` headers, in which a modern request over HTTP repeats parts of its body.

They let a gateway route a request without reading it. A tool chooses which of its arguments are
repeated, by an `x-mcp-header` annotation on a property of its input schema.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members

ANNOTATION = "x-mcp-header"
HEADER_MISMATCH = -32020

# The param that `Mcp-Name` repeats, for each method that has one.
NAME_PARAMS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}

# Each header's name, and the path of property names that leads to its argument.
ParamHeaders = dict[str, tuple[str, ...]]

HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_TYPES = ("string", "integer", "boolean")
_NOT_SCHEMAS = ("const", "default", "enum", "examples")


def encode_value(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'replace')).decode()}?="


def decode_value(value: str) -> str:
    """Raises ValueError if the value is marked as encoded, and is not."""
    if encoded := _ENCODED.fullmatch(value):
        return base64.b64decode(encoded[1], validate=True).decode()
    return value


def param_headers(input_schema: object) -> ParamHeaders:
    """Raises ValueError for an invalid annotation, which makes the whole tool invalid."""
    headers: ParamHeaders = {}
    for schema, path in subschemas(input_schema):
        if ANNOTATION not in schema:
            continue
        name = schema[ANNOTATION]
        if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name):
            raise ValueError(f"its {ANNOTATION} {name!r} is no header name")
        if not path:
            raise ValueError(f"its {ANNOTATION} {name!r} is not on a plain property")
        if not _is_primitive(schema.get("type")):
            raise ValueError(f"its {ANNOTATION} {name!r} is not on a string, integer or boolean")
        if f"mcp-param-{name.lower()}" in map(str.lower, headers):
            raise ValueError(f"its {ANNOTATION} {name!r} is there twice")
        headers[f"Mcp-Param-{name}"] = path
    return headers


class ToolHeaders:
    """Which arguments of the tools go into headers, as the pages of `tools/list` have told."""

    def __init__(self) -> None:
        self.is_complete = False  # Whether the last page of a list has been seen.
        self.by_tool: dict[str, ParamHeaders] = {}
        self.faults: dict[str, str] = {}  # Why each tool with invalid annotations has no headers.

    def learn(self, page: Members) -> list[Json] | None:
        """Takes a result of `tools/list`. Returns its valid tools if it has any other."""
        if jsonrpc.is_null(page.get("nextCursor")):
            self.is_complete = True
        array = page.get("tools", b"")
        if not (self.by_tool or self.faults or ANNOTATION.encode() in bytes(array)):
            return None
        tools = jsonrpc.elements(array)
        valid = [tool for tool in tools if self._learn_tool(jsonrpc.members(tool))]
        return valid if len(valid) < len(tools) else None

    def _learn_tool(self, tool: Members) -> bool:
        name = jsonrpc.string(tool.get("name")) or ""
        schema = bytes(tool.get("inputSchema", b""))
        self.by_tool.pop(name, None)
        self.faults.pop(name, None)
        try:
            if ANNOTATION.encode() in schema:
                self.by_tool[name] = param_headers(jsonrpc.decode(schema))
        except (ValueError, RecursionError) as error:
            self.faults[name] = str(error)
        return name not in self.faults


def param_values(headers: ParamHeaders, arguments: object) -> dict[str, str]:
    """Each header's text, before it is encoded. A null or absent argument has no header."""
    values = {}
    for header, path in headers.items():
        value = arguments
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        if isinstance(value, bool):
            values[header] = str(value).lower()
        elif isinstance(value, float) and value.is_integer():
            values[header] = str(int(value))
        elif isinstance(value, str | int | float):
            values[header] = str(value)
    return values


def _is_primitive(declared: object) -> bool:
    if isinstance(declared, list):
        kinds = [kind for kind in declared if kind != "null"]
        return bool(kinds) and all(kind in _TYPES for kind in kinds)
    return declared in _TYPES


def subschemas(
    schema: object, path: tuple[str, ...] | None = ()
) -> Iterator[tuple[dict[str, Any], tuple[str, ...] | None]]:
    """The schema and all within it. A path is None unless `properties` alone leads there."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item, None)
    if not isinstance(schema, dict):
        return
    yield schema, path
    for keyword, value in schema.items():
        if keyword == "properties" and isinstance(value, dict):
            for name, inner in value.items():
                yield from subschemas(inner, None if path is None else (*path, name))
        elif keyword not in _NOT_SCHEMAS:
            yield from subschemas(value, None)
