"""Starts the daemon for `mcpd connect`, in a process of its own.

That process usually becomes the daemon, so that a host need not wait for another Python. Where
it does not, `mcpd daemon start` follows, which knows about services, races and what to report.

A `connect` lives as long as its host, and mcpd may be upgraded in place under it. A module that it
imported after that would come from the new release, into a process full of the old one's. A new
process has no such mixture.

The `connect` of 0.1.0 does import this very module late, and calls `launch(connect)`. So the module
keeps its path and that signature, and takes nothing from mcpd but a public name.
"""

import os
import sys

from mcpd import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import NoReturn, TypeVar

    T = TypeVar("T")

_EXIT_BAD_INPUT = 2
_EXIT_NOT_RUN = 127


def launch(
    connect: "Callable[[], T | None]", environment: "Mapping[str, str] | None" = None
) -> "T":
    """Returns what `connect` gives once the daemon listens."""
    environment = dict(environment or os.environ)
    _run_daemon_command(["run", "--on-demand"], environment)
    if connection := connect():
        return connection
    status, complaint = _run_daemon_command(["start"], environment)
    if connection := connect():
        return connection
    reason = "bad_input" if status == _EXIT_BAD_INPUT else "daemon_exited"
    raise McpdError(complaint.removeprefix("mcpd: ") or "the daemon did not start", reason)


def _run_daemon_command(words: list[str], environment: dict[str, str]) -> tuple[int | None, str]:
    """The exit status and the output. `subprocess` is too slow an import for `connect`."""
    if home := environment.get("MCPD_HOME"):
        environment["MCPD_HOME"] = os.path.abspath(os.path.expanduser(home))
    reading_end, writing_end = os.pipe()
    child = os.fork()
    if child == 0:
        _become_daemon_command(words, environment, writing_end)
    os.close(writing_end)
    with open(reading_end, "rb") as pipe:
        output = pipe.read().decode("utf-8", "replace").strip()
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), output
    except ChildProcessError:  # A host that ignores SIGCHLD has passed that on.
        return None, output


def _become_daemon_command(
    words: list[str], environment: dict[str, str], output: int
) -> "NoReturn":
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        # The daemon must keep none of the host's descriptors open.
        for name in os.listdir("/dev/fd"):
            os.closerange(max(3, int(name)), int(name) + 1)
        # The daemon runs in the folder that holds this package, so that `-m` finds no other one.
        os.chdir(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        os.execve(sys.executable, [sys.executable, "-m", "mcpd", "daemon", *words], environment)
    except OSError as error:
        os.write(2, f"cannot run {sys.executable} to start the daemon: {error}".encode())
    finally:
        os._exit(_EXIT_NOT_RUN)
