"""One tool, one prompt or one server, described for whoever is about to use it."""

import shlex
from typing import Any

from mcpd.schemas import arguments, examples
from mcpd.schemas.outline import outline
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

# What each annotation says when it is true, and when it is false.
_HINTS = {
    "readOnlyHint": ("read-only", "not read-only"),
    "destructiveHint": ("destructive", "not destructive"),
    "idempotentHint": ("idempotent", "not idempotent"),
    "openWorldHint": ("open world", "closed world"),
}


def tool(server: str, definition: dict[str, Any]) -> str:
    schema = definition.get("inputSchema")
    parts = [_heading(definition), _text(definition.get("description"))]
    if hints := _hints(definition):
        parts.append(f"hints: {', '.join(hints)}")
    parts.append(_section("arguments", outline(schema) or ["none"]))
    if definition.get("outputSchema"):
        parts.append(_section("output", outline(definition["outputSchema"]) or ["any object"]))
    parts.append(_section("example", _example(server, str(definition.get("name")), schema)))
    return "\n\n".join(filter(None, parts))


def prompt(server: str, definition: dict[str, Any], listed: list[dict[str, Any]]) -> str:
    """`listed` are its arguments."""
    lines, required = [], {}
    for argument in listed:
        name = str(argument.get("name"))
        if argument.get("required"):
            required[name] = "TEXT"
        need = "required" if name in required else "optional"
        description = " ".join(_text(argument.get("description")).split())
        lines.append(f"{name} ({need})  {description}".rstrip())
    words = [f"{name}=TEXT" for name in required]
    if not all(map(_can_be_key, required)):
        words = ["--args", jsontext.dumps(required)]
    parts = [
        _heading(definition),
        _text(definition.get("description")),
        _section("arguments", lines or ["none"]),
        _section("example", [_command("prompt", server, str(definition.get("name")), words)]),
    ]
    return "\n\n".join(filter(None, parts))


def server(info: dict[str, Any]) -> str:
    rows = {
        "server": _heading(info),
        "version": info["version"],
        "protocol": info["protocol"],
        "capabilities": ", ".join(map(_capability, info["capabilities"].items())) or "none",
    }
    table = "\n".join(f"{label:14}{value}" for label, value in rows.items())
    if instructions := _text(info["instructions"]):
        return f"{table}\n\ninstructions:\n{instructions}"
    return table


def _capability(entry: tuple[str, object]) -> str:
    name, features = entry
    if not isinstance(features, dict):
        return name
    offered = [feature for feature, value in features.items() if value is not False]
    return f"{name} ({', '.join(offered)})" if offered else name


def _text(value: object) -> str:
    return str(value or "").strip()


def _heading(definition: dict[str, Any]) -> str:
    name, title = str(definition.get("name")), _text(definition.get("title"))
    return f"{name} ({title})" if title and title != name else name


def _section(title: str, lines: list[str]) -> str:
    return "\n  ".join([f"{title}:", *lines])


def _hints(definition: dict[str, Any]) -> list[str]:
    annotations, execution = definition.get("annotations"), definition.get("execution")
    hints = []
    for key, (if_true, if_false) in _HINTS.items():
        if isinstance(annotations, dict) and isinstance(annotations.get(key), bool):
            hints.append(if_true if annotations[key] else if_false)
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        hints.append("runs as a task")
    return hints


def _example(server: str, tool: str, schema: object) -> list[str]:
    try:
        return [_command("call", server, tool, _words(examples.example(schema), schema))]
    except examples.NoExample:
        command = _command("call", server, tool, ["--args", "@FILE"])
        return [f"{command}  # no value that fits this schema could be made up"]


def _command(verb: str, server: str, name: str, words: list[str]) -> str:
    if not name.startswith("-"):
        line = [server, name, *words]
    elif words[:1] == ["--args"]:
        line = [*words, "--", server, name]
    else:
        line = ["--", server, name, *words]
    return " ".join(["mcpd", verb, *map(_quoted, line)])


def _quoted(word: str) -> str:
    """Only an argument's value stands in quotes, which is easier to read and to edit."""
    key, separator, value = word.partition("=")
    return shlex.quote(key) + separator + (shlex.quote(value) if value else "")


def _can_be_key(name: str) -> bool:
    is_special = name.startswith(("-", "{")) or name.endswith(":") or "=" in name or "@" in name
    return bool(name) and name.isprintable() and not is_special


def _words(example: dict[str, Any], schema: object) -> list[str]:
    """The plainest words from which `call` builds exactly that example."""
    words = []
    for key, value in example.items():
        exact = jsontext.dumps(value)
        text = value if isinstance(value, str) else exact
        is_plain = text.isprintable() and not isinstance(value, dict | list)
        if not _can_be_key(key) or not _builds(key, "json", exact, value, schema):
            return ["--args", jsontext.dumps(example)]
        if is_plain and _builds(key, "text", text, value, schema):
            words.append(f"{key}={text}")
        else:
            words.append(f"{key}:={exact}")
    return words


def _builds(key: str, form: str, text: str, value: object, schema: object) -> bool:
    try:
        built, _ = arguments.build([(key, form, text)], schema, check=False)
    except McpdError:
        return False
    return built == jsontext.dumps({key: value})
