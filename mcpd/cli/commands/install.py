"""`service install`, `service uninstall` and `uninstall`: mcpd's place on this machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from mcpd import paths
from mcpd.cli import JSON, TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.handover import check_successor, hand_over, shut_down
from mcpd.cli.servers.removal import OwnFiles, delete, undo_rewrites
from mcpd.client import launch
from mcpd.client.connection import Connection
from mcpd.config import files, folders
from mcpd.hosts.formats import sources
from mcpd.hosts.importer import rewrites
from mcpd.hosts.translate.entries import connected_to
from mcpd.service import installed
from mcpd.service.manager import Manager, ManagerError
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_NO_DAEMON, EXIT_USAGE, McpdError


def install_service(arguments: Arguments) -> int:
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
    try:
        manager.restart()
        if not (connection := launch.await_service(Connection.existing)):
            raise ManagerError("its daemon does not listen")
    except ManagerError as error:
        raise McpdError(
            f"the service did not start: {error}\nsee: {manager.logs}", "daemon_exited"
        ) from None
    connection.close()


def uninstall_service(arguments: Arguments) -> int:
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


def uninstall(arguments: Arguments) -> int:
    """Every step looks at what is there, so the command can be run again after an interruption.

    The hosts' files come first, and nothing that a host still needs is deleted.
    """
    own, service, purges = OwnFiles(), installed.manager(), arguments.has("--purge")
    records = rewrites.records(own.state)
    steps = [f"restore {_host_file(record)}" for record in records]
    if service.is_installed():
        steps.append(f"remove the service {service.file}")
    if paths.lock_is_held(paths.DAEMON_LOCK):
        steps.append("stop the daemon and its servers")
    if purges:
        steps += [f"delete {path}" for path in own.listing()]
    if steps:
        output.note("\n  ".join(["This will:", *steps]))
        _confirm(arguments.has("--yes"))
    try:
        undo_rewrites(records)
        unfinished = rewrites.unfinished(own.state)
        if service.is_installed():
            service.remove()
        shut_down()
        # A host that is not restored still needs its servers, with their logins and their data.
        undeleted = _purge(own) if purges and not unfinished else []
    except KeyboardInterrupt:
        output.note("Interrupted. Nothing that a host needs is lost; run the command again.")
        raise
    left = [*map(_host_file, unfinished), *map(str, undeleted)]
    if left:
        output.complain("\n  ".join(["these are left; mend the cause, and run it again:", *left]))
    else:
        _say_what_stays(own, steps, purges)
    if purges and unfinished:
        output.note("Nothing was purged, since a host still needs its servers.")
    if arguments.has("--json"):
        output.line(jsontext.dumps({"steps": steps, "left": left}))
    return EXIT_USAGE if left else 0


def _host_file(record: Path) -> str:
    with suppress(McpdError):
        return str(rewrites.file_of(record))
    return f"the file that {record} is about"


def _confirm(is_agreed: bool) -> None:
    if is_agreed:
        return
    if not os.isatty(0):
        raise McpdError("nothing was changed; without a terminal, add --yes to go on")
    output.write("Go on? [y/N] ", output.STDERR)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise McpdError("nothing was changed")


def _purge(own: OwnFiles) -> list[Path]:
    """Returns what could not be deleted."""
    left: list[Path] = []
    for path in own.listing():
        # The next run can find what is left only through this file, which comes last.
        if path not in own.folder_memory or not (left or rewrites.records(own.state)):
            try:
                delete(path)
            except OSError as error:
                output.complain(f"cannot delete {error.filename or path}: {error.strerror}")
                left.append(path)
    own.delete_empty_folders()
    return left


def _say_what_stays(own: OwnFiles, steps: list[str], purges: bool) -> None:
    for source in sources.present():
        names = ", ".join(entry.name for entry in source.entries() if connected_to(entry.value))
        if names:
            output.note(f"{source.document.path} still runs mcpd for {names}; edit it by hand.")
    if not purges and own.listing():
        output.note("Saved servers, keys, logins and logs stay; --purge deletes them.")
    if purges and own.backups.exists():
        output.note(f"The backups in {own.backups} stay, and may hold keys. Delete them yourself.")
    if purges and any(own.config.rglob("*.toml")):
        output.note(f"The files that you wrote stay in {own.config}")
    if purges and own.strangers():
        lines = ["These stay, since mcpd did not write them:", *map(str, own.strangers())]
        output.note("\n  ".join(lines))
    if steps:
        output.note("Done. Restart the hosts that are open, or they will start mcpd again.")
    else:
        output.note("There is nothing to take back.")
    output.note("To remove the program, uninstall the package mcp-sessiond as you installed it.")


COMMANDS = {
    "service install": Command(
        install_service,
        "",
        "run the daemon now and at every login",
        "mcpd service install",
        (Option("--no-enable", "only write the service's file"), TIMEOUT),
        "A systemd user service, or a launchd agent on macOS, with this mcpd and this shell's\n"
        "PATH, proxy and certificate variables. It takes over from a daemon that runs,\n"
        "unsaved servers included.",
    ),
    "service uninstall": Command(
        uninstall_service,
        "",
        "stop the service and remove it",
        "mcpd service uninstall",
        (TIMEOUT,),
    ),
    "uninstall": Command(
        uninstall,
        "",
        "give the hosts their own commands back, remove the service and stop the daemon",
        "mcpd uninstall --purge",
        (
            Option("--purge", "also delete what mcpd wrote: saved servers, keys, logins and logs"),
            Option("-y, --yes", "go on without asking"),
            JSON,
            TIMEOUT,
        ),
        "It lists its steps first, and asks. It never deletes config.toml, a file that you wrote,\n"
        "or a backup that an undo still needs. Exit 2 if something is left; run it again then.",
    ),
}
