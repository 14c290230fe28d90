"""What it means when a socket to the daemon fails. A call that goes well does not load this.

A running `mcpd serve` of 0.2.0 imports this module late, perhaps after an upgrade in place. So the
module keeps its path and its public names.
"""

import _socket
import sys
import time

from mcpd import paths
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

ANSWER_TIMEOUT = 10

_RETRY_DELAY = 0.05


class DaemonFrozen(McpdError):
    def __init__(self) -> None:
        super().__init__(
            f"the daemon has not answered for {ANSWER_TIMEOUT} s: it is frozen or suspended; "
            "resume or kill the process `mcpd daemon run`",
            "daemon_exited",
        )


def dial_again(connect: "Callable[[], _socket.socket]", error: OSError) -> _socket.socket | None:
    """After `connect` has failed, waits for room in a full backlog. None if no daemon runs."""
    deadline = time.monotonic() + ANSWER_TIMEOUT
    while _backlog_is_full(error):
        if time.monotonic() >= deadline:
            raise DaemonFrozen
        time.sleep(_RETRY_DELAY)
        try:
            return connect()
        except OSError as next_error:
            error = next_error
    if isinstance(error, ConnectionRefusedError | FileNotFoundError):
        return None
    raise error


def _backlog_is_full(error: OSError) -> bool:
    """Linux lets the caller wait for a tick. macOS refuses it, as it does when nobody listens."""
    if isinstance(error, ConnectionRefusedError):
        return sys.platform != "linux" and paths.lock_is_held(paths.DAEMON_LOCK)
    return isinstance(error, BlockingIOError)
