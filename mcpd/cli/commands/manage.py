"""Commands that make, start, await, stop and remove servers."""

import os
from collections.abc import Callable
from typing import Any

from mcpd import paths
from mcpd.cli import JSON, SESSION, TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.bulk_control import in_turn, on_all, with_members
from mcpd.cli.servers.definitions import DEFINING, definition_from, require_support, tell
from mcpd.cli.servers.reports import one_server, server_state
from mcpd.cli.servers.start_wait import outcomes, watching, why_not_ready
from mcpd.client.connection import Connection, caller
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_USAGE, McpdError

_ALL = Option("--all", "every server, in place of NAME")
_PROJECT = Option("--project", "save it in the project's mcpd.toml, for the team, and trust it")
_NO_WAIT = Option("--no-wait", "return at once, not when the server is ready")


def _with_this_shells_folders() -> Connection:
    """The daemon may come from cron or a host, which lack the XDG variables."""
    from mcpd.config import folders

    folders.remember()
    return Connection.open()


def _define(connection: Connection, method: str, params: dict[str, Any]) -> None:
    require_support(connection, params)
    with watching([params["name"]]):
        outcome = connection.ask(method, **params)
    tell(outcome)


def new(arguments: Arguments) -> None:
    params = definition_from(arguments)
    _define(Connection.open(), "servers/new", params)


def _as_typed(directory: str) -> str:
    """An absolute path that keeps the links by which the shell came here. A link may move."""
    directory = os.path.expanduser(directory)
    typed = os.path.abspath(os.path.join(os.environ.get("PWD", ""), directory))
    if os.path.realpath(typed) == os.path.realpath(directory):
        return typed
    return os.path.abspath(directory)


def add(arguments: Arguments) -> None:
    params = definition_from(arguments)
    if params["cwd"]:
        params["cwd"] = _as_typed(arguments.get("--cwd") or ".")
    if arguments.has("--project"):
        from mcpd.cli.servers import project_servers

        project_servers.add(params, arguments.all("--env"))
        return
    params["env"].setdefault("PATH", os.environ.get("PATH", os.defpath))
    _define(_with_this_shells_folders(), "servers/add", params)


def set_settings(arguments: Arguments) -> int:
    name, *assignments = arguments.words
    if not assignments and not arguments.has("--unset"):
        raise McpdError("KEY=VALUE is missing; usage: mcpd set NAME KEY=VALUE... [--unset KEY]")
    changes = {"set": list(map(_from_here, assignments)), "unset": arguments.all("--unset")}
    connection = _with_this_shells_folders()
    with watching([name]):
        result = connection.ask("servers/set", name=name, **changes, **caller())
    by_hand = result["by_hand"]
    if arguments.has("--json"):
        output.line(jsontext.dumps(result))
    elif by_hand:
        output.complain(f"{name} is defined in {by_hand['file']}, which mcpd leaves to you")
        if by_hand["remove"]:
            output.note("\n".join(["Take out the settings below:", *by_hand["remove"]]))
        if by_hand["write"]:
            output.note("Write these:")
            output.line("\n".join(by_hand["write"]))
        output.note(f"Then run: {by_hand['then']}")
    else:
        output.note(f"{name}: changed {', '.join(result['changed']) or 'nothing'}")
    if result["failure"]:
        output.note(f"The settings are kept. The server is not ready yet:\n{result['failure']}")
    return EXIT_USAGE if by_hand else 0


def _from_here(assignment: str) -> str:
    """In the config a relative `cwd` starts at the home folder. In a shell it starts here."""
    key, _, value = assignment.partition("=")
    if key == "cwd" and value and not value.startswith(("/", "~", "$", "'", '"')):
        return f"cwd={_as_typed(value)}"
    return assignment


def remove(arguments: Arguments) -> int:
    from mcpd.cli.servers.removal import warn_of_entries

    connection = Connection.open()
    status = in_turn(connection, "servers/remove", arguments.words)
    warn_of_entries([name for name in arguments.words if not server_state(connection, name)])
    return status


def _named_or_all(
    verb: str, connect: Callable[[], Connection | None]
) -> Callable[[Arguments], int]:
    def run(arguments: Arguments) -> int:
        usage = f"usage: mcpd {verb} NAME..., or mcpd {verb} --all"
        if arguments.has("--all"):
            if arguments.words:
                raise McpdError(f"--all takes no NAME; {usage}")
            return on_all(connect(), f"servers/{verb}")
        if not arguments.words:
            raise McpdError(f"NAME is missing; {usage}")
        connection = connect()
        return in_turn(connection, f"servers/{verb}", with_members(connection, arguments.words))

    return run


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
    if arguments.words:
        output.line(connection.ask("servers/socket", name=arguments.words[0])["path"])
    else:
        output.line(paths.control_socket())


def wait(arguments: Arguments) -> None:
    connection = Connection.open()
    names = with_members(connection, arguments.words)
    for name in names:
        if not server_state(connection, name):
            one_server(name)  # Its error says what the name may have meant.
    with watching(names):
        for name, report in outcomes(connection, names):
            if report["state"] != "ready":
                raise McpdError(why_not_ready(name, report), "server_unavailable")


COMMANDS = {
    "new": Command(
        new,
        "NAME -- CMD [ARG...]",
        "run a server without saving it, in this directory and environment",
        "mcpd new time -- mcp-server-time",
        (*DEFINING, _NO_WAIT, TIMEOUT),
    ),
    "add": Command(
        add,
        "NAME -- CMD [ARG...]",
        "run a server and save it, with this directory and PATH",
        "mcpd add time --set idle_timeout=10m -- mcp-server-time",
        (*DEFINING, _PROJECT, _NO_WAIT, TIMEOUT),
    ),
    "set": Command(
        set_settings,
        "NAME [KEY=VALUE...]",
        "change a server's settings, and apply them",
        "mcpd set time idle_timeout=10m env.TZ=UTC",
        (Option("--unset KEY", "take a setting out; repeats"), JSON, TIMEOUT),
        "A value is TOML, JSON or plain text. If a server that runs does not start with the\n"
        "new settings, nothing changes. For a server in config.toml, the lines to write are shown.",
    ),
    "rm": Command(
        remove,
        "NAME...",
        "end a server for good: delete its saved file and its login",
        "mcpd rm time",
        (TIMEOUT,),
    ),
    "start": Command(
        _named_or_all("start", Connection.open),
        "[NAME...]",
        "start a stopped or failed server, or a group's",
        "mcpd start time",
        (_ALL, TIMEOUT),
    ),
    "stop": Command(
        _named_or_all("stop", Connection.existing),
        "[NAME...]",
        "pause a server: end its processes and refuse calls, until `start`",
        "mcpd stop time",
        (_ALL, TIMEOUT),
    ),
    "restart": Command(
        _named_or_all("restart", Connection.open),
        "[NAME...]",
        "replace a server's process; its clients stay connected",
        "mcpd restart time",
        (_ALL, TIMEOUT),
    ),
    "kill": Command(
        lambda arguments: in_turn(Connection.existing(), "servers/kill", arguments.words),
        "NAME...",
        "end an unsaved server and forget it; a saved one is only stopped",
        "mcpd kill time",
        (SESSION, TIMEOUT),
        "With --session, only that label's process ends.",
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
    "wait": Command(
        wait,
        "NAME...",
        "wait until servers, or a group's, are ready",
        "mcpd wait time git --timeout 1m",
        (TIMEOUT,),
        "Exit 0 once all are ready, and 3 as soon as one has failed or is stopped.\n"
        "It starts the daemon if there is none, and wakes no server.",
    ),
}
