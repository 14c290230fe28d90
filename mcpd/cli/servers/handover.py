"""Ends the daemon, and carries its unsaved servers to the next one.

The definitions hold their callers' variables, so they travel in memory and never through a file.
The handover lock is held from the old daemon's stop until the new one has them all. It keeps two
handovers apart, and makes the new daemon wait for a name that it does not know yet.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from mcpd import paths
from mcpd.cli import conclude, output
from mcpd.cli.servers.start_wait import outcomes, why_not_ready
from mcpd.client.connection import Connection
from mcpd.client.dialing import DaemonFrozen
from mcpd.daemon import lock
from mcpd.wire.errors import EXIT_UNAVAILABLE, McpdError
from mcpd.wire.text import printable

_EXIT_TIMEOUT = 0.5
_LOCK_TIMEOUT = 5.0
_KEEP_TIMEOUT = 600.0
_POLL = 0.01
_RETRY_DELAY = 0.2
_MAX_TRIES = 10
_RUNNING = ("starting", "ready", "backoff")


class Carried(NamedTuple):
    """What the next daemon cannot read from the config files."""

    unsaved: list[dict[str, Any]]  # The params of `servers/new`.
    stopped: list[str]  # The servers that were stopped by hand.
    stopped_in_projects: list[dict[str, str]]  # The params of `servers/stop`.


def shut_down(*, handover: bool = False) -> Carried:
    """Returns when the daemon has exited, also one that somebody else has told to stop."""
    while not (connection := Connection.existing()):
        if not paths.lock_is_held(paths.DAEMON_LOCK):
            return Carried([], [], [])
        time.sleep(_POLL)
    with connection:
        info = connection.ask("daemon/info")
        # A daemon of the first API does not say which of its definitions were running.
        idle = _idle_servers(connection) if handover and info["api"] < 2 else []
        ended = _sessions_and_jobs(connection) if handover and info["api"] == 2 else {}
        result = ended | connection.ask("daemon/stop", handover=handover)
        try:
            connection.wait_for_close()
        except DaemonFrozen:
            if not result["unsaved"]:  # Otherwise this is the only copy, and must be returned.
                raise
    # A process closes its sockets just before it is gone.
    deadline = time.monotonic() + _EXIT_TIMEOUT
    while _is_alive(info["pid"]) and time.monotonic() < deadline:
        time.sleep(_POLL)
    _name_ended(result.get("sessions", []), result.get("jobs", []))
    for definition in result["unsaved"]:
        if "carried" not in definition:
            was_running = definition["name"] not in [*idle, *result["stopped"]]
            definition.update(carried=True, start=was_running)
    return Carried(result["unsaved"], result["stopped"], result.get("stopped_in_projects", []))


def _sessions_and_jobs(connection: Connection) -> dict[str, Any]:
    """What a later daemon's `daemon/stop` says by itself."""
    with suppress(McpdError):  # The daemon may be stopping already.
        sessions = [
            {"server": server["name"], "session": process["session"]}
            for server in connection.ask("servers/list")["servers"]
            if server["state"] in _RUNNING
            for process in connection.ask("servers/status", name=server["name"])["processes"]
            if process["session"] and process["state"] in _RUNNING
        ]
        jobs = connection.ask("jobs/list")["jobs"]
        running = [job for job in jobs if job["state"] in ("working", "input_required")]
        return {"sessions": sessions, "jobs": running}
    return {}


def _name_ended(sessions: list[dict[str, str]], jobs: list[dict[str, str]]) -> None:
    ended = [f"the session {each['session']} of {each['server']}" for each in sessions]
    ended += [f"job {each['id']} ({each['server']} {each['tool']})" for each in jobs]
    for what in ended:
        output.note(f"ended {printable(what)}")


def _idle_servers(connection: Connection) -> list[str]:
    try:
        servers = connection.ask("servers/list")["servers"]
    except McpdError as error:
        if error.reason != "daemon_exited":
            raise
        return []  # The daemon is stopping already.
    return [server["name"] for server in servers if server["state"] not in _RUNNING]


def _is_alive(pid: int) -> bool:
    import psutil  # psutil is slow to load, and needless while no daemon runs.

    with suppress(psutil.Error, SystemError):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def check_successor() -> None:
    """A bad config or a broken installation must not cost the daemon that runs."""
    try:
        from mcpd.config import folders, loader
        from mcpd.daemon import main

        main.load()
    except ImportError as error:
        raise McpdError(f"this mcpd cannot run a daemon: {error}; install it again") from None
    loader.load(folders.config_folder())


def hand_over(meanwhile: Callable[[], None] = lambda: None) -> int:
    """Replaces the daemon. `meanwhile` runs while there is none, and may start the next one."""
    check_successor()
    # The only copy of the servers is in a child, which Ctrl-C and `--timeout` do not reach. Those
    # wait during the fork, since Python drops an exception that is raised in a hook of `fork`.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGALRM))
    child = os.fork()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.setsid()
    conclude(lambda: _carry(meanwhile))


def take_over(daemon_lock: lock.Lock) -> None:
    """Runs a daemon in this process, in place of the one that holds the lock."""
    check_successor()
    from mcpd.daemon import main

    handover = ExitStack()
    # The holder may be a `daemon restart` that waits for this very process, so the wait is short.
    handover.enter_context(lock.holding(lock.HANDOVER, _LOCK_TIMEOUT))
    carried = Carried([], [], [])
    while not daemon_lock.acquire():
        more = shut_down(handover=True)
        carried.unsaved.extend(more.unsaved)
        carried.stopped.extend(more.stopped)
        carried.stopped_in_projects.extend(more.stopped_in_projects)
        time.sleep(_POLL)
    output.note("took over from the daemon that was running")

    def restore() -> None:
        with handover, suppress(McpdError):  # This daemon may be told to stop at once.
            if connection := Connection.existing():
                with connection:
                    for fault in _restore(connection, carried).values():
                        output.complain(fault)

    main.run(daemon_lock, threading.Thread(target=restore, daemon=True).start)


def _carry(meanwhile: Callable[[], None]) -> int:
    failure = None
    with lock.holding(lock.HANDOVER):
        carried = shut_down(handover=True)
        try:
            meanwhile()
        except Exception as error:  # The error is raised once the servers are back.
            failure = error
        try:
            connection, faults = _deliver(carried)
        except McpdError as error:
            raise _keep(carried, error) from None
    started = [each["name"] for each in carried.unsaved if each["start"]]
    # The connection stays open meanwhile, since a process of `share = "none"` ends with it.
    with connection:
        faults |= _await_starts([name for name in started if name not in faults])
    for fault in faults.values():
        output.complain(fault)
    if failure:
        raise failure
    return EXIT_UNAVAILABLE if faults else 0


def _deliver(carried: Carried) -> tuple[Connection, dict[str, str]]:
    """Starts the next daemon. The service may replace that one before it has all the servers."""
    for _ in range(_MAX_TRIES):
        connection = Connection.open()
        with suppress(McpdError):
            return connection, _restore(connection, carried)
        connection.close()
        time.sleep(_RETRY_DELAY)
    raise _daemon_lost()


def _restore(connection: Connection, carried: Carried) -> dict[str, str]:
    """Returns what the daemon has refused, by name. Doing it twice does no harm."""
    faults = {}
    for definition in carried.unsaved:
        try:
            connection.ask_text("servers/new", definition | {"replace": False, "wait": False})
        except McpdError as error:
            if error.reason == "daemon_exited":
                raise
            faults[definition["name"]] = str(error)
    users: list[dict[str, Any]] = [{"name": name, "cwd": None} for name in carried.stopped]
    for params in (*users, *carried.stopped_in_projects):
        try:
            connection.ask_text("servers/stop", params)
        except McpdError as error:
            if error.reason != "unknown_server":  # The server may have left the config.
                raise
    return faults


def _await_starts(names: list[str]) -> dict[str, str]:
    """Says why servers have failed, by name. It follows them through further handovers."""
    for _ in range(_MAX_TRIES):
        with lock.holding(lock.HANDOVER):
            connection = Connection.existing()
        if not connection:
            break
        with connection, suppress(McpdError):
            return {
                name: why_not_ready(name, report)
                for name, report in outcomes(connection, names)
                if report["state"] == "failed"
            }
        time.sleep(_RETRY_DELAY)
    raise _daemon_lost()


def _daemon_lost() -> McpdError:
    return McpdError("the new daemon stopped before its servers were back", "daemon_exited")


def _keep(carried: Carried, cause: McpdError) -> McpdError:
    """Leaves a process that gives the servers to the next daemon. Returns the error to report."""
    if not carried.unsaved:
        return cause
    if keeper := os.fork():
        promise = (
            f"process {keeper} keeps the unsaved servers for {_KEEP_TIMEOUT / 60:g} minutes; "
            "mend the cause, then run: mcpd daemon start"
        )
        return McpdError(f"{cause}\n{promise}", cause.reason)
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))  # Whoever reads this command must not wait for it.
    deadline = time.monotonic() + _KEEP_TIMEOUT
    while time.monotonic() < deadline:
        time.sleep(_RETRY_DELAY)
        with suppress(McpdError, OSError):
            if connection := Connection.existing():
                with connection, lock.holding(lock.HANDOVER):
                    _restore(connection, carried)
                break
    os._exit(0)
