"""`ls` and `status`. Scripts run them in loops, so they import as little as `call` does."""

from mcpd.cli import JSON, TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.reports import (
    how_to_begin,
    in_words,
    listing,
    memory_of,
    one_server,
    state_of,
)
from mcpd.cli.ui import tables
from mcpd.wire import jsontext

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_CLIENTS_SHOWN = 20
_MAX_TOOLS_SHOWN = 10


def _uptime(server: "dict[str, Any]") -> str | None:
    return tables.duration(server["uptime_seconds"]) if server["instances"] else None


def _row(server: "dict[str, Any]", shows_project: bool) -> dict[str, object]:
    return {
        "NAME": server["name"],
        **({"PROJECT": server.get("project")} if shows_project else {}),
        "STATE": state_of(server),
        "PID": f"({server['instances']})" if server["instances"] > 1 else server["pid"],
        "PROTOCOL": server["protocol"],
        "CLIENTS": server["clients"],
        "UP": _uptime(server),
        "MEMORY": tables.size(memory_of(server)),
        "COMMAND": server.get("url") or tables.command_line(server["command"]),
    }


def ls(arguments: Arguments) -> None:
    found = listing(of_all=arguments.has("--all"))
    servers, notices = found["servers"], found.get("notices", [])
    has_projects = any(server.get("project") for server in servers)
    if arguments.has("--json"):
        output.line(jsontext.dumps(servers))
    elif servers:
        rows = [_row(server, has_projects) for server in servers]
        tables.print_table(list(rows[0]), [list(row.values()) for row in rows])
    elif not notices:
        output.note(f"no servers yet; {how_to_begin()}")
    if has_projects or not arguments.has("--json"):
        output.tell_notices(found)


def _figures(tally: "dict[str, Any]") -> str:
    text = f"{tally['calls']} answered, {tally['errors']} with an error"
    if tally["calls"]:
        text += f"; median {tally['latency_p50_ms']:g} ms"
        text += f", 99th percentile {tally['latency_p99_ms']:g} ms"
    return text


def _process(process: "dict[str, Any]") -> str:
    """A remote server has no pid or directory, and an older daemon omits the newer fields."""
    parts = [f"pid {process['pid']}" if process["pid"] else "remote", process["state"]]
    if process["cwd"]:
        parts.append(f"in {process['cwd']}")
    if process.get("session"):
        parts.append(f"session {process['session']}")
    if process.get("differs"):
        parts.append(f"differs in {in_words(process['differs'])}")
    return ", ".join(parts)


def _why_several(server: "dict[str, Any]") -> str | None:
    processes = server["processes"]
    if len(processes) < 2:
        return None
    unlabelled = [process for process in processes if not process.get("session")]
    differences = sorted({name for process in unlabelled for name in process.get("differs", ())})
    causes = []
    if len(unlabelled) > 1:
        if server["share"] == "none":
            causes.append("share=none gives each client its own")
        elif differences:
            causes.append(f"its clients differ in {in_words(differences)}")
        elif server["share"] == "cwd":
            causes.append("share=cwd gives each directory its own")
    if len(unlabelled) < len(processes):
        causes.append("each session has its own")
    if not causes:
        return None
    return f"{len(processes)} processes, since {', and '.join(causes)}"


def _changed_tools(server: "dict[str, Any]") -> str | None:
    names = server.get("changed_tools")
    if not names:
        return None
    more = ", ..." * (len(names) > _MAX_TOOLS_SHOWN)
    return f"{', '.join(names[:_MAX_TOOLS_SHOWN])}{more}; see: mcpd diff {server['name']}"


def _sandbox(sandbox: "dict[str, Any] | None") -> dict[str, list[object]]:
    if not sandbox:
        return {}
    keys = [key for key in ("read", "write", "hosts") if sandbox[key]]
    granted = [f"{key} {', '.join(sandbox[key])}" for key in keys] or ["nothing granted"]
    facts: dict[str, list[object]] = {"sandbox": [*granted, f"its home is {sandbox['home']}"]}
    if refused := sandbox["refused_hosts"]:
        facts["refused"] = [", ".join(refused), f"to allow that: {sandbox['allow_command']}"]
    return facts


def _facts(server: "dict[str, Any]") -> dict[str, list[object]]:
    last_exit, restart = server["last_exit"], server.get("pending_restart")
    open_calls: list[object] = [
        f"{call['client']} {call['tool'] or call['method']}, for {call['seconds']:.1f}s"
        for call in server["open_calls"]
    ]
    per_tool = [f"{tool}: {_figures(tally)}" for tool, tally in server["tools"].items()]
    clients = [str(server["clients"]), *server["client_names"][:_MAX_CLIENTS_SHOWN]]
    return {
        "state": [state_of(server) + (" by hand" if server["stopped_by_hand"] else "")],
        "reason": [server["reason"]],
        "restart": [restart and f"waits for the calls in flight and holds new ones; {restart}"],
        "command": [tables.command_line(server["command"]) or None],
        "url": [server.get("url")],
        "login": [server.get("login")],
        "login ends": [server.get("login_ends")],
        "changed": [_changed_tools(server)],
        "project": [server.get("project")],
        "saved in": [server["file"]],
        **_sandbox(server.get("sandbox")),
        "sharing": [_why_several(server)],
        "process": [_process(process) for process in server["processes"]],
        "protocol": [server["protocol"]],
        "up": [_uptime(server)],
        "memory": [tables.size(memory_of(server))],
        "restarts": [server["restarts"]],
        "clients": [" ".join(clients)],
        "in flight": open_calls or [0],
        "calls": [_figures(server), *per_tool],
        "last exit": [last_exit and f"{last_exit['reason']}, at {last_exit['time']}"],
        "log": [server["log"]],
        "stderr": server["last_stderr"],
    }


def status(arguments: Arguments) -> None:
    server = one_server(arguments.words[0])
    if arguments.has("--json"):
        output.line(jsontext.dumps(server))
        return
    lines = [server["name"]]
    for label, values in _facts(server).items():
        for value in values:
            if value is not None:
                # Spaces are kept: they mean something in a traceback, a path and a command.
                text = output.visible(str(value).rstrip()).replace("\n", "\n" + " " * 13)
                lines.append(f"  {label:10} {text}")
                label = ""
    output.line("\n".join(lines))


COMMANDS = {
    "ls": Command(
        ls,
        "",
        "list your servers, and this project's",
        "mcpd ls --json",
        (Option("--all", "with those of every project"), JSON, TIMEOUT),
    ),
    "status": Command(
        status, "NAME", "show one server in detail", "mcpd status time", (JSON, TIMEOUT)
    ),
}
