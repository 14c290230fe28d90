"""Commands that make, start, stop and remove servers."""

import os

from mcpd import paths
from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command, Option
from mcpd.connection import Connection, current_directory
from mcpd.core.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFINING = (
    Option("-e, --env K=V", "set a variable for the server; repeats"),
    Option("--cwd DIR", "run in DIR instead of the current directory"),
    Option("--set KEY=VALUE", "set any config key; repeats"),
    Option("--replace", "replace a server of this name"),
)
_NO_WAIT = Option("--no-wait", "return at once, not when the server is ready")


def variables(assignments: list[str]) -> dict[str, str]:
    for text in assignments:
        if "=" not in text[1:]:
            raise McpdError(f"a variable is written K=V, not '{text}'")
    return {name: value for name, _, value in (text.partition("=") for text in assignments)}


def definition(
    name: str, command: list[str], env: list[str], directory: str | None
) -> "dict[str, Any]":
    """The params of `servers/new` for a server that runs as its caller would run it."""
    return {
        "name": paths.check_name(name),
        "command": command,
        "cwd": os.path.abspath(os.path.expanduser(directory)) if directory else current_directory(),
        "env": variables(env),
        "environment": dict(os.environ),
    }


def definition_from(arguments: Arguments) -> "dict[str, Any]":
    params = definition(
        arguments.words[0], arguments.command, arguments.all("--env"), arguments.get("--cwd")
    )
    return params | {
        "set": arguments.all("--set"),
        "replace": arguments.has("--replace"),
        "wait": not arguments.has("--no-wait"),
    }


def tell(outcome: "dict[str, Any]") -> None:
    if ignored := ", ".join(outcome.get("ignored", ())):
        output.complain(
            f"{outcome['name']} exists and keeps its own {ignored}; --replace changes that"
        )
    if os.isatty(output.STDERR):
        facts = (
            f" (pid {outcome['pid']}, protocol {outcome['protocol']})"
            if outcome["protocol"]
            else ""
        )
        output.note(f"{outcome['name']} is {outcome['state']}{facts}")


def _with_this_shells_folders() -> Connection:
    """The daemon may come from cron or a host, which lack the XDG variables."""
    from mcpd import folders

    folders.remember()
    return Connection.open()


def new(arguments: Arguments) -> None:
    params = definition_from(arguments)
    tell(Connection.open().ask("servers/new", **params))


def add(arguments: Arguments) -> None:
    params = definition_from(arguments)
    params["env"].setdefault("PATH", params.pop("environment").get("PATH", os.defpath))
    tell(_with_this_shells_folders().ask("servers/add", **params))


def _for_each(connection: Connection | None, method: str, names: list[str]) -> int:
    """One name's failure does not hold up the others."""
    status = 0
    for name in names:
        try:
            if not connection:
                from mcpd.cli.offline import saved_server

                saved_server(name)
                output.note(f"{name} is not running, and nor is the daemon")
            elif outcome := connection.ask(method, name=name, cwd=current_directory()):
                tell(outcome)
        except McpdError as error:
            if error.reason in ("timeout", "daemon_exited"):
                raise
            output.complain(str(error))
            status = max(status, error.exit_code)
    return status


def kill(names: list[str]) -> int:
    return _for_each(Connection.existing(), "servers/kill", names)


def reload(arguments: Arguments) -> None:
    changes = _with_this_shells_folders().ask("config/reload")
    told = [
        f"{kind}: {', '.join(changes[kind])}"
        for kind in ("added", "changed", "removed")
        if changes[kind]
    ]
    output.note("\n".join(told) or "nothing changed")
    for name, reason in changes["failed"].items():
        output.complain(f"{name} {reason}")


def socket(arguments: Arguments) -> None:
    connection = Connection.open()
    names = arguments.words
    output.line(
        connection.ask("servers/socket", name=names[0])["path"] if names else paths.control_socket()
    )


COMMANDS = {
    "new": Command(
        new,
        "NAME -- CMD [ARG...]",
        "run a server, with this directory and environment",
        "mcpd new time -- mcp-server-time",
        (*DEFINING, _NO_WAIT, TIMEOUT),
    ),
    "add": Command(
        add,
        "NAME -- CMD [ARG...]",
        "run a server and save it, with this directory and PATH",
        "mcpd add time --set idle_timeout=10m -- mcp-server-time",
        (*DEFINING, _NO_WAIT, TIMEOUT),
    ),
    "rm": Command(
        lambda arguments: _for_each(Connection.open(), "servers/remove", arguments.words),
        "NAME...",
        "stop a server and delete its saved file",
        "mcpd rm time",
        (TIMEOUT,),
    ),
    "start": Command(
        lambda arguments: _for_each(Connection.open(), "servers/start", arguments.words),
        "NAME...",
        "start a stopped or failed server",
        "mcpd start time",
        (TIMEOUT,),
    ),
    "stop": Command(
        lambda arguments: _for_each(Connection.existing(), "servers/stop", arguments.words),
        "NAME...",
        "stop a server until it is started again",
        "mcpd stop time",
        (TIMEOUT,),
    ),
    "restart": Command(
        lambda arguments: _for_each(Connection.open(), "servers/restart", arguments.words),
        "NAME...",
        "replace a server's process; its clients stay connected",
        "mcpd restart time",
        (TIMEOUT,),
    ),
    "kill": Command(
        lambda arguments: kill(arguments.words),
        "NAME...",
        "stop a server, and forget it unless it is saved",
        "mcpd kill time",
        (TIMEOUT,),
    ),
    "reload": Command(
        reload, "", "apply the config files; only what changed restarts", "mcpd reload", (TIMEOUT,)
    ),
    "socket": Command(
        socket,
        "[NAME]",
        "print the path of the control socket, or of a server's own",
        """echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | nc -NU "$(mcpd socket time)\"""",
        (TIMEOUT,),
    ),
}
