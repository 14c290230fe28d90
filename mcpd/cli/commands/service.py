"""`service install` and `service uninstall`."""

from __future__ import annotations

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command, Option
from mcpd.client.connection import Connection
from mcpd.wire.errors import EXIT_NO_DAEMON, McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.service.manager import Manager


def install(arguments: Arguments) -> int:
    from mcpd.cli.servers.handover import check_successor, hand_over
    from mcpd.config import files, folders
    from mcpd.service import installed
    from mcpd.service.manager import ManagerError

    manager = installed.manager()
    content = manager.render(installed.own_program())
    folders.remember()  # The service will not see this shell's XDG variables.
    if arguments.has("--no-enable"):
        files.write_private(manager.file, content)
        output.note(f"wrote {manager.file}")
        return 0
    check_successor()  # The check comes first, so that a refusal has changed nothing.
    try:
        is_current = manager.pid() and manager.file.is_file()
    except ManagerError as error:
        advice = "nothing was installed; --no-enable writes the file all the same"
        raise McpdError(f"no service manager answers: {error}\n{advice}") from None
    is_current = is_current and manager.file.read_bytes() == content
    files.write_private(manager.file, content)
    manager.enable()
    status = 0 if is_current else hand_over(lambda: _start(manager))
    if status == EXIT_NO_DAEMON:
        return status
    output.note(f"mcpd runs now and at every login, from {manager.file}")
    output.note("`mcpd service uninstall` takes that back, and `mcpd uninstall` all of mcpd")
    if tip := manager.advice():
        output.note(tip)
    return status


def _start(manager: Manager) -> None:
    from mcpd.client import launch
    from mcpd.service.manager import ManagerError

    try:
        manager.restart()
        if not (connection := launch.await_service(Connection.existing)):
            raise ManagerError("its daemon does not listen")
    except ManagerError as error:
        raise McpdError(
            f"the service did not start: {error}\nsee: {manager.logs}", "daemon_exited"
        ) from None
    connection.close()


def uninstall(arguments: Arguments) -> int:
    from mcpd.cli.servers.handover import hand_over
    from mcpd.service import installed
    from mcpd.service.manager import ManagerError

    manager = installed.manager()
    if not manager.is_installed():
        output.note("the service is not installed")
        return 0
    try:
        is_running = bool(manager.pid())
    except ManagerError:
        is_running = False

    def remove() -> None:
        manager.remove()
        output.note(f"removed {manager.file}")

    if not (is_running and _has_unsaved_servers()):
        remove()
        return 0
    output.note("the unsaved servers run on, under a daemon that is no service")
    return hand_over(remove)


def _has_unsaved_servers() -> bool:
    if not (connection := Connection.existing()):
        return False
    with connection:
        servers = connection.ask("servers/list", cwd=None)["servers"]
    return not all(server["saved"] for server in servers)


COMMANDS = {
    "service install": Command(
        install,
        "",
        "run the daemon now and at every login",
        "mcpd service install",
        (Option("--no-enable", "only write the service's file"), TIMEOUT),
        "A systemd user service, or a launchd agent on macOS, with this mcpd and this shell's\n"
        "PATH, proxy and certificate variables. It takes over from a daemon that runs,\n"
        "unsaved servers included.",
    ),
    "service uninstall": Command(
        uninstall, "", "stop the service and remove it", "mcpd service uninstall", (TIMEOUT,)
    ),
}
