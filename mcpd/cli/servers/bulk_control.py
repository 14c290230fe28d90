"""Calls one control method for several servers. One server's failure holds up no other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from mcpd.cli import output
from mcpd.cli.servers.definitions import tell
from mcpd.cli.servers.reports import server_state
from mcpd.cli.servers.start_wait import watching
from mcpd.client.connection import Connection, caller, session_label
from mcpd.wire.errors import McpdError

_STARTING_METHODS = ("servers/start", "servers/restart")
_MAX_AT_ONCE = 32

_Outcome = dict[str, Any] | McpdError


def with_members(connection: Connection | None, names: list[str]) -> list[str]:
    """The names, with each group's members in its place."""
    if not any(name.startswith("@") for name in names):
        return names
    if not connection:
        output.note("no group's server is running, since no daemon runs")
        return [name for name in names if not name.startswith("@")]
    from mcpd.cli.lists import servers_of

    return list(dict.fromkeys(member for name in names for member in servers_of(name)))


def in_turn(connection: Connection | None, method: str, names: list[str]) -> int:
    """Returns the exit status. The order is kept, since one server may need another."""
    if connection and method == "servers/kill" and session_label():
        # An older daemon would ignore the label, and kill the whole server.
        connection.require_api(2, "sessions")
    status = 0
    for name in names:
        if connection:
            server_state(connection, name)  # The name may not mean the server that the user thinks.
            with watching([name]) if method in _STARTING_METHODS else nullcontext():
                outcome = _ask(connection, method, name)
        else:
            outcome = _without_daemon(name)
        status = max(status, _report(outcome))
    return status


def on_all(connection: Connection | None, method: str) -> int:
    """Returns the exit status. A connection does one thing at a time, so each server gets one."""
    if not connection:
        output.note("nothing to stop: no daemon runs")
        return 0
    found = connection.ask("servers/list")
    names = [server["name"] for server in found["servers"]]
    if method in _STARTING_METHODS:
        output.tell_notices(found)

    def ask(name: str) -> _Outcome:
        own = Connection.existing()
        if not own:
            raise McpdError("the daemon has stopped", "daemon_exited")
        with own:
            return _ask(own, method, name)

    # The pool is not shut down, since that would wait for its threads past `--timeout`.
    pool = ThreadPoolExecutor(_MAX_AT_ONCE)
    with watching(names) if method in _STARTING_METHODS else nullcontext():
        outcomes = list(pool.map(ask, names))
    return max(map(_report, outcomes), default=0)


def _ask(connection: Connection, method: str, name: str) -> _Outcome:
    """A fault that concerns this server alone is returned, and any other is raised."""
    try:
        return dict(connection.ask(method, name=name, **caller()))
    except McpdError as error:
        if error.reason in ("timeout", "daemon_exited"):
            raise
        return error


def _without_daemon(name: str) -> _Outcome:
    from mcpd.cli.servers.offline import saved_server

    try:
        saved_server(name)
    except McpdError as error:
        if error.reason == "timeout":
            raise
        return error
    output.note(f"{name} is not running, since no daemon runs")
    return {}


def _report(outcome: _Outcome) -> int:
    if isinstance(outcome, McpdError):
        output.complain(str(outcome))
        return outcome.exit_code
    if "state" in outcome:
        tell(outcome)
    elif outcome.get("ended") == 0:
        output.complain(f"the session {outcome['session']} had no process")
    return 0
