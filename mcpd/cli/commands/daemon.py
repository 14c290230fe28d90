"""`daemon run`, `start`, `stop`, `restart`, `upgrade` and `status`."""

from __future__ import annotations

import gc
import os
import sys

from mcpd import paths
from mcpd.cli import JSON, TIMEOUT, Arguments, Command, Option, output
from mcpd.client.connection import Connection, update_command
from mcpd.version import VERSION
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_USAGE, McpdError
from mcpd.wire.text import printable

_UPGRADE_TIMEOUT = 30


def run(arguments: Arguments) -> int:
    gc.disable()  # The imports make no garbage. The daemon turns the collector on again.
    if (pipe := arguments.number("--resume")) is not None:
        from mcpd.daemon import main

        main.resume(pipe)
        return 0
    is_on_demand = arguments.has("--on-demand")
    detach = is_on_demand or arguments.has("--detach")
    if detach and os.fork():
        return 0  # The starter reads on until the daemon lets go of its output.
    if is_on_demand:
        if not _may_become_the_daemon():
            return 0
        os.setsid()
    try:
        _run(detach)
    except OSError as error:
        raise McpdError(
            f"{error.filename or paths.run_folder()}: {error.strerror}", "daemon_exited"
        ) from None
    except McpdError as error:
        if detach:
            output.line(jsontext.dumps({"message": str(error), "reason": error.reason}))
            return error.exit_code
        from mcpd.service import installed

        if error.exit_code != EXIT_USAGE or not installed.runs_this_process():
            raise
        output.complain(str(error))
        return installed.manager().no_retry_status
    return 0


def _may_become_the_daemon() -> bool:
    """A service starts its own daemon, and a daemon must not have a server's variables."""
    from mcpd.service import installed

    foreign = (paths.MARKER_VARIABLE, *paths.SERVICE_VARIABLES)
    return (
        not any(name in os.environ for name in foreign) and not installed.manager().is_installed()
    )


def _run(detach: bool) -> None:
    # The lock comes before the slow imports, which the losers of a race can skip.
    from mcpd.daemon.lock import Lock

    lock = Lock()
    if lock.acquire():
        from mcpd.daemon import main

        main.run(lock, _release_output if detach else lambda: None)
    elif not detach:
        from mcpd.cli.servers import handover
        from mcpd.service import installed

        if not installed.runs_this_process():
            raise McpdError(
                f"a daemon already runs in {paths.run_folder()}; `mcpd daemon stop` ends it"
            )
        handover.take_over(lock)


def _release_output() -> None:
    with open(os.devnull, "r+b") as nothing:
        for fd in (0, 1, 2):
            os.dup2(nothing.fileno(), fd)


def start(arguments: Arguments) -> None:
    Connection.open().ask("daemon/info")


def stop(arguments: Arguments) -> None:
    from mcpd.cli.servers.handover import shut_down

    shut_down()


def restart(arguments: Arguments) -> int:
    from mcpd.cli.servers.handover import hand_over

    return hand_over()


def upgrade(arguments: Arguments) -> None:
    timeout = arguments.duration("--timeout")
    connection = Connection.existing()
    if not connection:
        raise McpdError("no daemon runs; `mcpd daemon start` starts this version", "daemon_exited")
    before = connection.ask("daemon/info")
    if (command := update_command(before["api"])) != "mcpd daemon upgrade":
        raise McpdError(
            f"the running daemon is version {before['version']}, which cannot be upgraded in "
            f"place; this replaces it, and ends its sessions and jobs: {command}",
            "daemon_exited",
        )

    def on_waiting(method: str, params: str) -> None:
        output.note(f"waiting for {printable(jsontext.loads(params)['for'])}")

    params = {
        "timeout": _UPGRADE_TIMEOUT if timeout is None else timeout,
        "python": sys.executable,
        "folder": os.path.dirname(os.path.dirname(os.path.abspath(paths.__file__))),
    }
    try:
        info = jsontext.loads(connection.ask_text("daemon/upgrade", params, on_waiting))
    except KeyboardInterrupt:
        output.note("Interrupted. The daemon goes on; `mcpd daemon status` shows in which version.")
        raise
    except McpdError as error:
        if error.reason != "daemon_exited" or type(error) is not McpdError:
            raise
        advice = "if it has ended, so have its sessions and jobs; to go on, run: mcpd daemon start"
        raise McpdError(f"{error}\n{advice}", error.reason) from None
    if arguments.has("--json"):
        output.line(jsontext.dumps(info | {"previous_version": before["version"]}))
    else:
        output.note(f"upgraded the daemon from {before['version']} to {info['version']}")


def status(arguments: Arguments) -> None:
    connection = Connection.existing()
    if not connection:
        raise McpdError("no daemon runs; `mcpd daemon start` starts one", "daemon_exited")
    info = connection.ask("daemon/info")
    if arguments.has("--json"):
        output.line(jsontext.dumps(info))
        return
    keys = ("pid", "version", "socket", "config_folder", "state_folder")
    output.line("\n".join(f"{key.replace('_', ' '):14} {info[key]}" for key in keys))
    if info["version"] != VERSION:
        output.complain(
            f"this command is version {VERSION}; `{update_command(info['api'])}` updates the daemon"
        )


COMMANDS = {
    "daemon run": Command(
        run,
        "",
        "run the daemon in the foreground",
        "mcpd daemon run",
        (
            Option("--detach", "private: how other commands start the daemon"),
            Option("--on-demand", "private: how connect starts the daemon"),
            Option("--resume FD", "private: how an upgrade starts the new daemon"),
        ),
    ),
    "daemon start": Command(
        start, "", "start the daemon in the background", "mcpd daemon start", (TIMEOUT,)
    ),
    "daemon stop": Command(
        stop, "", "stop the daemon and all its servers", "mcpd daemon stop", (TIMEOUT,)
    ),
    "daemon restart": Command(
        restart,
        "",
        "restart the daemon, carrying unsaved servers over",
        "mcpd daemon restart",
        (TIMEOUT,),
    ),
    "daemon upgrade": Command(
        upgrade,
        "",
        "move the daemon to this version, keeping every session",
        "mcpd daemon upgrade",
        (JSON, Option("--timeout T", "give up after T (30s), with exit 3; 0 waits for ever")),
        "Servers, sessions, jobs and hosts' connections stay. Calls in flight are answered first,\n"
        "and new ones wait. If the upgrade fails, the old daemon goes on.",
    ),
    "daemon status": Command(
        status,
        "",
        "show the daemon's pid, version and folders",
        "mcpd daemon status --json",
        (JSON, TIMEOUT),
    ),
}
