"""Reads the values of a host's entry, and says what is wrong with them without quoting them."""

import os
from typing import Any

from mcpd.wire.errors import McpdError

URL_KEYS = ("httpUrl", "serverUrl", "url")  # Gemini CLI takes `httpUrl` before `url`.
_REMOTE_TYPES = ("http", "sse", "ws", "remote", "streamable-http", "streamableHttp")


def text(value: object, key: str) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if not isinstance(value, str):
        raise McpdError(f"{key} must be a string")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise McpdError(f"{key} is not valid Unicode")
    return str(value)


def _items(value: object, key: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise McpdError(f"{key} must be a list")
    return value or []


def texts(value: object, key: str) -> list[str]:
    return [text(item, f"each of {key}") for item in _items(value, key)]


def named_texts(value: object, key: str) -> dict[str, str]:
    """An object like `env` or `headers`. A `null` is left out: VS Code unsets a variable so."""
    if not value:
        return {}
    if not isinstance(value, dict):
        raise McpdError(f"{key} must be an object")
    found = {}
    for name, item in value.items():
        shown = text(name, key).partition("=")[0]  # After a stray `=` there may be a secret.
        if item is not None:
            found[name] = text(item, f"{key}.{shown}")
    return found


def forwarded_names(entry: dict[str, Any]) -> list[str]:
    """The variables that Codex hands on from its own environment."""
    items = _items(entry.get("env_vars"), "env_vars")
    names = [item.get("name") or item if isinstance(item, dict) else item for item in items]
    return [text(name, "each of env_vars") for name in names]


def is_remote(entry: dict[str, Any]) -> bool:
    return any(map(entry.get, URL_KEYS)) or entry.get("type") in _REMOTE_TYPES


def launch_of(entry: dict[str, Any]) -> dict[str, Any]:
    """The object with `args` and `env`, which Zed's older form nests under `command`."""
    command = entry.get("command")
    return command if isinstance(command, dict) else entry


def command_line(entry: dict[str, Any]) -> list[str]:
    launch = launch_of(entry)
    command = launch.get("command" if launch is entry else "path")
    if not command:
        raise McpdError("it has no command")
    if type(command) not in (str, list):  # An argument may be a number, but a program is none.
        raise McpdError("command must be a string")
    words = texts(command, "command") if isinstance(command, list) else [text(command, "command")]
    return words + texts(launch.get("args"), "args")


def connected_to(entry: object) -> str | None:
    """The NAME of an entry that runs `mcpd connect NAME`."""
    if not isinstance(entry, dict):
        return None
    try:
        words = command_line(entry)
    except McpdError:
        return None
    match words:
        case [_, "-m", "mcpd", "connect", name, *_]:
            return name
        case [program, "connect", name, *_] if os.path.basename(program) == "mcpd":
            return name
    return None
