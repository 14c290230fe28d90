"""The servers' reports: from the daemon if one runs, or else from the config files.

Scripts ask for these in loops, so the way to the daemon imports as little as `call` does.
"""

from mcpd.cli import output
from mcpd.client.connection import Connection
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_VARIABLES_NAMED = 3


def all_servers() -> "list[dict[str, Any]]":
    """The user's servers, and those of this directory's project."""
    return list(listing()["servers"])


def listing(*, of_all: bool = False) -> "dict[str, Any]":
    """What `servers/list` says. With `of_all`, it has the servers of every trusted project."""
    if connection := Connection.existing():
        with connection:
            found = dict(connection.ask("servers/list", all=of_all))
    else:
        from mcpd.cli.servers import offline

        found = offline.listing(of_all=of_all)
    if of_all:
        from mcpd.cli.servers.offline import of_other_projects

        # The daemon knows only the projects from which it has had a request.
        servers = found["servers"]
        servers += of_other_projects({server.get("project") for server in servers})
        servers.sort(key=lambda server: (server.get("project") or "", server["name"]))
    return found


def one_server(name: str) -> "dict[str, Any]":
    if connection := Connection.existing():
        with connection:
            server_state(connection, name)
            return dict(connection.ask("servers/status", name=name))
    from mcpd.cli.servers.offline import saved_server

    return saved_server(name)


def state_of(server: "dict[str, Any]") -> str:
    """For people, a server that starts on use is idle. An older daemon does not tell which do."""
    if server["state"] == "stopped" and server.get("stopped_by_hand") is False:
        return "idle"
    return str(server["state"])


def memory_of(server: "dict[str, Any]") -> int:
    """An older daemon knows only the resident memory."""
    return int(server.get("memory_bytes", server["rss_bytes"]))


def how_to_begin() -> str:
    """The next step of somebody who has no server."""
    import os

    from mcpd.hosts.formats import known, sources

    start = "`mcpd new NAME -- CMD` runs a server"
    hosts = [host.title for host in known.HOSTS if any(map(os.path.exists, sources.places(host)))]
    if hosts:
        return f"`mcpd import` lists the servers of {', '.join(hosts)}, and {start}"
    return f"{start}, and `mcpd add NAME -- CMD` saves it too"


def server_state(connection: Connection, name: str) -> "dict[str, Any] | None":
    """What `servers/state` says, which measures nothing. None if there is no such server.

    Stderr says so if the name means the user's server only because the project's is not approved.
    """
    try:
        try:
            state = dict(connection.ask("servers/state", name=name))
            output.tell_notices(state)
            return state
        except McpdError as error:
            from mcpd.client.dialing import DaemonFrozen

            if error.reason != "daemon_exited" or isinstance(error, DaemonFrozen):
                raise
            # An older daemon has the same fields in its status. One that has gone fails again.
            return dict(connection.ask("servers/status", name=name))
    except McpdError as error:
        if error.reason != "unknown_server":
            raise
        return None


def in_words(differences: list[str]) -> str:
    """The parts in which processes differ. Two shells may differ in dozens of variables."""
    variables = [part for part in differences if part.startswith("env.")]
    parts = [part for part in differences if part not in variables]
    if len(variables) > _MAX_VARIABLES_NAMED:
        named = _MAX_VARIABLES_NAMED - 1
        variables = [*variables[:named], f"{len(variables) - named} more variables"]
    *others, last = parts + variables
    return f"{', '.join(others)} and {last}" if others else last
