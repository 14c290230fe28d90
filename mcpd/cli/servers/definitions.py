"""What the commands that define servers have in common."""

import os

from mcpd import paths
from mcpd.cli import Arguments, Option, output
from mcpd.client.connection import Connection, caller, current_directory
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
DEFINING = (
    Option("--url URL", "use the remote server at URL, in place of a command"),
    Option("-H, --header HEADER", "send 'Name: value' to a remote server; repeats"),
    Option("-e, --env K=V", "set a variable for the server, or with K alone copy it; repeats"),
    Option("--cwd DIR", "run in DIR instead of the current directory"),
    Option("--set KEY=VALUE", "set any config key; repeats"),
    Option("--replace", "replace a server of this name"),
)


def variables(assignments: list[str]) -> dict[str, str]:
    """Each is `K=V`, or a name alone for the caller's own value."""
    found = {}
    for text in assignments:
        name, has_value, value = text.partition("=")
        if not name:
            raise McpdError(f"a variable is written K=V, or K to copy it, not '{text}'")
        if not has_value and name not in os.environ:
            raise McpdError(f"the variable {name} is not set here; export it, or write K=V")
        found[name] = value if has_value else os.environ[name]
    return found


def _headers(lines: list[str]) -> dict[str, str]:
    """As in HTTP itself, the values of a name that is repeated make a list."""
    headers: dict[str, str] = {}
    for line in lines:
        name, has_value, value = line.partition(":")
        if not has_value:
            raise McpdError("a header is written 'Name: value'")
        name = next((known for known in headers if known.lower() == name.lower()), name)
        headers[name] = f"{headers[name]}, {value.strip()}" if name in headers else value.strip()
    return headers


def require_support(connection: Connection, definition: "dict[str, Any]") -> None:
    """An older daemon would only say that it knows no such key."""
    if "url" in definition.get("settings", ()):
        connection.require_api(2, "remote servers")


def definition(
    name: str, command: list[str], env: list[str], directory: str | None
) -> "dict[str, Any]":
    """The params of `servers/new` for a server that runs as its caller would run it."""
    return {
        "name": paths.check_name(name),
        "command": command,
        **caller(),
        "cwd": os.path.abspath(os.path.expanduser(directory)) if directory else current_directory(),
        "cwd_is_set": bool(directory),
        "env": variables(env),
    }


def definition_from(arguments: Arguments) -> "dict[str, Any]":
    params = definition(
        arguments.words[0], arguments.command, arguments.all("--env"), arguments.get("--cwd")
    )
    if arguments.has("--url"):
        params["settings"] = {"url": arguments.get("--url")}
        if arguments.has("--header"):
            params["settings"]["headers"] = _headers(arguments.all("--header"))
    elif arguments.has("--header"):
        raise McpdError("--header needs --url")
    return params | {
        "set": arguments.all("--set"),
        "replace": arguments.has("--replace"),
        "wait": not arguments.has("--no-wait"),
    }


def tell(outcome: "dict[str, Any]") -> None:
    if ignored := ", ".join(outcome.get("ignored", ())):
        name = outcome["name"]
        output.complain(
            f"{name} exists and keeps its own {ignored}; "
            f"to change that, add --replace or run: mcpd set {name} KEY=VALUE"
        )
    if outcome.get("login"):
        output.note(outcome["login"])
    elif os.isatty(output.STDERR):
        facts = ", ".join(f"{key} {outcome[key]}" for key in ("pid", "protocol") if outcome[key])
        text = f"{outcome['name']} is {outcome['state']}"
        output.note(f"{text} ({facts})" if outcome["protocol"] else text)
