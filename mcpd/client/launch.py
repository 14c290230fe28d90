"""Starts the daemon on demand. Any number of callers may race: its lock picks one.

A running `mcpd serve` of 0.2.0 imports this module late, perhaps after an upgrade in place. So the
module keeps its path and `launch(connect)`.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from mcpd import paths
from mcpd.service import installed
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

T = TypeVar("T")

_LAUNCH_TIMEOUT = 30.0
_RESPAWN_DELAY = 1.0  # The lock's holder may be on its way out.
_SERVICE_DELAY = 10.0  # launchd answers before the daemon listens.


def launch(connect: Callable[[], T | None]) -> T:
    if installed.start_if_installed() and (connection := await_service(connect)):
        return connection
    deadline = time.monotonic() + _LAUNCH_TIMEOUT
    while time.monotonic() < deadline:
        _spawn()
        if connection := _poll(connect, _RESPAWN_DELAY):
            return connection
    message = f"a daemon holds the lock in {paths.run_folder()}, but does not open its socket"
    raise McpdError(f"{message}; try again, or end the process `mcpd daemon run`", "daemon_exited")


def await_service(connect: Callable[[], T | None]) -> T | None:
    """None if the daemon that a service manager has started does not come to listen."""
    return _poll(connect, _SERVICE_DELAY)


def _poll(connect: Callable[[], T | None], seconds: float) -> T | None:
    deadline = time.monotonic() + seconds
    while not (connection := connect()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return connection


def _spawn() -> None:
    """Returns when the new daemon listens, or has found that another one holds the lock."""
    # The daemon is no part of the server or the service that happened to start it.
    foreign = (paths.MARKER_VARIABLE, *paths.SERVICE_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if name not in foreign}
    # This daemon stands in for the service's, so it should not depend on cron's PATH, for example.
    environment |= installed.variables()
    if home := paths.custom_home():
        environment["MCPD_HOME"] = home
    # The process starts in the folder that holds this package, so that `-m` finds no other one.
    starter = subprocess.run(
        [sys.executable, "-m", "mcpd", "daemon", "run", "--detach"],
        cwd=os.path.dirname(os.path.dirname(os.path.abspath(paths.__file__))),
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        check=False,
    )
    last_line = starter.stdout.decode("utf-8", "replace").strip().rpartition("\n")[2]
    if last_line.startswith("{"):
        raise McpdError(*(jsontext.loads(last_line)[key] for key in ("message", "reason")))
    if last_line.startswith("mcpd:") or starter.returncode:
        raise McpdError(
            f"the daemon did not start: {last_line.removeprefix('mcpd: ')}", "daemon_exited"
        )
