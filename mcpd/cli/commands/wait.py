"""`wait`."""

from mcpd.cli.options import TIMEOUT, Arguments, Command
from mcpd.cli.servers.bulk_control import with_members
from mcpd.cli.servers.reports import one_server, server_state
from mcpd.cli.servers.start_wait import outcomes, watching, why_not_ready
from mcpd.client.connection import Connection
from mcpd.wire.errors import McpdError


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
    "wait": Command(
        wait,
        "NAME...",
        "wait until servers, or a group's, are ready",
        "mcpd wait time git --timeout 1m",
        (TIMEOUT,),
        "Exit 0 once all are ready, and 3 as soon as one has failed or is stopped.\n"
        "It starts the daemon if there is none, and wakes no server.",
    )
}
