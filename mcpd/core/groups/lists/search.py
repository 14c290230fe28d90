"""The two tools that a host sees in place of all others, with `search = true`."""

from typing import Any

from msgspec import Struct

from mcpd.core.groups.lists.directory import Directory
from mcpd.core.groups.lists.names import Route
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode

FIND_TOOLS = "find_tools"
CALL_TOOL = "call_tool"

DEFAULT_LIMIT = 5
MAX_LIMIT = 50
MAX_DESCRIPTION = 1000
MAX_NAMED_SERVERS = 100

_DEFINITIONS: list[dict[str, Any]] = [
    {
        "name": FIND_TOOLS,
        "description": "Search all available tools by keywords. Returns the best matches with "
        "their input schemas. Run one with call_tool.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Words for what the tool should do"},
                "limit": {"type": "integer", "minimum": 1, "default": DEFAULT_LIMIT},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": CALL_TOOL,
        "description": "Run a tool that find_tools has returned.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's name, from find_tools"},
                "arguments": {"type": "object", "additionalProperties": True},
            },
            "required": ["name"],
        },
    },
]
TOOLS: dict[str, Json] = {tool["name"]: encode(tool) for tool in _DEFINITIONS}


class Search(Struct, eq=False):
    """A query that waits for the index, which lies outside the rules."""

    query: str
    limit: int
    directory: Directory
    found: list[Route] | None = None


def instructions(servers: list[str]) -> str:
    named = ", ".join(servers[:MAX_NAMED_SERVERS]) or "none yet"
    return f"Look for a tool with {FIND_TOOLS}, then run it with {CALL_TOOL}. Servers: {named}."


def read_query(arguments: Members) -> tuple[str, int]:
    """Raises ValueError, with a message for the model."""
    if unknown := _others(arguments, "query", "limit"):
        raise ValueError(f"{FIND_TOOLS} takes only query and limit, and not {unknown}")
    query = string(arguments.get("query"))
    if not query or query.isspace():
        raise ValueError("query must be a string with at least one word")
    limit = jsonrpc.decode(_unquoted(arguments.get("limit", b"")))
    if limit is None:
        return query, DEFAULT_LIMIT
    if type(limit) not in (int, float) or not limit >= 1:
        raise ValueError("limit must be a number, 1 or more")
    return query, int(min(limit, MAX_LIMIT))


def read_call(arguments: Members) -> tuple[str, Json]:
    """The name and the arguments inside a `call_tool`. Raises ValueError as `read_query` does.

    A key beside `arguments` is refused and not moved into them, since it may as well be the
    model's own word for `arguments`. A tool must never run without a `dryRun` that was meant.
    """
    if unknown := _others(arguments, "name", "arguments"):
        raise ValueError(
            f"Nothing was run: {CALL_TOOL} takes only name and arguments, and not {unknown}. Put "
            'all that the tool takes into arguments: {"name": "TOOL", "arguments": {"KEY": VALUE}}'
        )
    name = string(arguments.get("name"))
    if name is None:
        raise ValueError(f"name must be the name of a tool, as {FIND_TOOLS} gives it")
    inner = _unquoted(arguments.get("arguments", b""))
    if jsonrpc.is_null(inner):
        return name, b"{}"
    if not jsonrpc.is_object(inner):
        raise ValueError("arguments must be an object")
    return name, inner


def _others(arguments: Members, *known: str) -> str:
    return ", ".join(key for key in arguments if key not in known)


def _unquoted(value: Json) -> Json:
    """Models often write a number or an object as a string that holds its JSON."""
    text = string(value)
    if text is None:
        return value
    try:
        jsontext.check(text)
        return jsontext.one_line(text).strip().encode()
    except ValueError:
        return value


def found_result(search: Search, missing: dict[str, str]) -> bytes:
    """What a model needs in order to call each tool, and no more, since it pays for every word."""
    entries = []
    for route in search.found or []:
        tool = members(search.directory.original(route))
        entry: Members = {"name": encode(search.directory.names[route])}
        description = (string(tool.get("description")) or "").strip()
        if len(description) > MAX_DESCRIPTION:
            description = f"{description[:MAX_DESCRIPTION]}..."
        if description:
            entry["description"] = encode(description)
        entry |= {key: tool[key] for key in ("inputSchema", "annotations") if key in tool}
        entries.append(build(entry))
    array = jsonrpc.build_array(entries)
    texts = [array.decode()]
    # Some hosts fill a missing `structuredContent` from the text, and then fail on an array.
    structured: Members = {"tools": array}
    if missing:
        texts.append(f"Not searched, since they are not available now: {', '.join(missing)}")
        structured["missing"] = encode(list(missing))
    content = encode([{"type": "text", "text": text} for text in texts])
    return build({"content": content, "structuredContent": build(structured)})


def error_result(message: str) -> bytes:
    """A model sees a tool's error and can correct itself. It may never see a protocol error."""
    return encode({"content": [{"type": "text", "text": message}], "isError": True})
