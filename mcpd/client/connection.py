"""A blocking connection to the control socket, which `attach` turns into a plain-MCP one.

A call or a start may take any time, so silence alone proves nothing. After `SILENCE_TIMEOUT` the
connection asks the daemon, on a second connection, whether it is there. Only a daemon that does not
answer that within `ANSWER_TIMEOUT` counts as frozen.
"""

import _socket
import os
import sys

from mcpd import paths
from mcpd.wire import jsontext
from mcpd.wire.errors import METHOD_NOT_FOUND, McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SESSION_VARIABLE = "MCPD_SESSION"

TICK = 1  # A wait is interrupted after each whole second, to look around.
SILENCE_TIMEOUT = 5

_READ_SIZE = 1 << 16


def current_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def session_label() -> str | None:
    return os.environ.get(SESSION_VARIABLE) or None


def caller() -> "dict[str, Any]":
    """The params by which the daemon chooses the process that serves this caller."""
    return {"cwd": current_directory(), "session": session_label(), "environment": dict(os.environ)}


def update_command(api: int) -> str:
    """What brings a daemon with that control API to this version. The first two cannot upgrade."""
    return "mcpd daemon upgrade" if api >= 3 else "mcpd daemon restart"


def too_old(feature: str) -> McpdError:
    advice = f"the running daemon is too old for {feature}; run: mcpd daemon restart"
    return McpdError(advice, "daemon_exited")


def _connect(address: str) -> _socket.socket:
    """Its blocking calls raise BlockingIOError after a tick, unless `settimeout` takes over."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    word_size = 8 if sys.maxsize > 1 << 32 else 4
    timeval = TICK.to_bytes(word_size, sys.byteorder) + bytes(word_size)
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVTIMEO, timeval)
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, timeval)
    try:
        socket.connect(address)
    except OSError:
        socket.close()
        raise
    return socket


def _dial(address: str) -> _socket.socket | None:
    try:
        return _connect(address)
    except OSError as error:
        from mcpd.client.dialing import dial_again

        return dial_again(lambda: _connect(address), error)


def _means_closed(error: OSError) -> bool:
    """Where Linux says that the other end has closed, macOS may say "not connected"."""
    import errno

    return isinstance(error, ConnectionError) or error.errno == errno.ENOTCONN


def ask_if_running(timeout: float, method: str, /, **params: object) -> "Any":
    """A control method's result, or None if no daemon runs. Raises TimeoutError if it is slow."""
    if not (connection := Connection.existing()):
        return None
    with connection:
        connection.socket.settimeout(timeout)
        return jsontext.loads(connection.ask_text(method, params))


def check_that_daemon_answers() -> None:
    """A daemon that is gone or going is not frozen: its connections end by themselves."""
    from mcpd.client.dialing import ANSWER_TIMEOUT, DaemonFrozen

    try:
        ask_if_running(ANSWER_TIMEOUT, "daemon/info")
    except (TimeoutError, DaemonFrozen):
        raise DaemonFrozen from None
    except McpdError as error:
        if error.reason == "timeout":  # The command's own --timeout has passed.
            raise


class Connection:
    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket
        self.while_waiting: Callable[[], object] | None = None  # is called after each silent tick
        self._unfinished: list[bytes] = []  # The daemon has already limited a line's size.
        self._unread: list[bytes] = []  # last line first
        self._silence = 0
        self._caller: dict[str, Any] = {}

    @classmethod
    def existing(cls) -> "Connection | None":
        """None if no daemon runs."""
        address = paths.control_socket()
        try:
            paths.check_private(os.path.dirname(address))
            socket = _dial(address)
        except OSError as error:
            raise McpdError(
                f"cannot reach the daemon at {address}: {error.strerror}", "daemon_exited"
            ) from None
        return cls(socket) if socket else None

    @classmethod
    def open(cls) -> "Connection":
        """Starts the daemon if there is none."""
        if connection := cls.existing():
            return connection
        from mcpd.client.launch import launch

        return launch(cls.existing)

    def caller(self) -> "dict[str, Any]":
        """As `caller`, read once: a shell's variables take longer to read than a call to send."""
        self._caller = self._caller or caller()
        return self._caller

    def close(self) -> None:
        self.socket.close()

    def detach(self) -> tuple[int, bytes]:
        """Gives up the descriptor, and what has been read from it but not received."""
        unread = b"\n".join([*reversed(self._unread), b"".join(self._unfinished)])
        return self.socket.detach(), unread

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def note_silence(self) -> None:
        """Counts a silent tick, and may raise DaemonFrozen. Whoever waits in `select` calls it."""
        if self.while_waiting:
            self.while_waiting()
        self._silence += TICK
        if self._silence >= SILENCE_TIMEOUT:
            self._silence = 0
            check_that_daemon_answers()

    def send(self, message: object) -> None:
        unsent = memoryview(jsontext.encode(message) + b"\n")
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent) :]
            except BlockingIOError:
                self.note_silence()
            except OSError as error:
                if _means_closed(error):
                    return  # The next read reports it, after any reason that the daemon gave.
                raise

    def _read(self) -> bytes:
        """Empty once the daemon has closed the connection."""
        while True:
            try:
                chunk = self.socket.recv(_READ_SIZE)
            except BlockingIOError:
                if not self.socket.getblocking():
                    raise
                self.note_silence()
            except OSError as error:
                if _means_closed(error):
                    return b""
                raise
            else:
                self._silence = 0
                return chunk

    def read_available(self) -> list[bytes]:
        """The lines that are buffered or, if there are none, those that one read completes."""
        if self._unread:
            lines, self._unread = self._unread[::-1], []
            return lines
        chunk = self._read()
        if not chunk:
            raise McpdError("the daemon closed the connection", "daemon_exited")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        self._unfinished.append(rest)
        return lines

    def wait_for_close(self) -> None:
        while self._read():
            pass

    def end_input(self) -> None:
        """Closes the writing half. The daemon closes the rest after its last reply."""
        try:
            self.socket.shutdown(_socket.SHUT_WR)
        except OSError as error:
            if not _means_closed(error):
                raise

    def finish(self) -> None:
        """Waits until the daemon has taken in all that was sent."""
        self.end_input()
        self.wait_for_close()

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    def receive(self) -> dict[str, jsontext.Verbatim]:
        """The next message, by member."""
        while not self._unread:
            self._unread = self.read_available()[::-1]
        return jsontext.members(self._unread.pop().decode())

    def ask_text(
        self,
        method: str,
        params: "dict[str, Any]",
        on_notification: "Callable[[str, str], None] | None" = None,
    ) -> str:
        """Calls a control method, and returns its result as JSON text.

        Names are those of this directory's project, unless the params have `cwd=None`.
        """
        params = {"cwd": current_directory(), **params}
        self.send({"jsonrpc": "2.0", "id": 0, "method": method, "params": params})
        return self._result_of(method, params, on_notification)

    def _result_of(
        self,
        method: str,
        params: "dict[str, Any]",
        on_notification: "Callable[[str, str], None] | None" = None,
    ) -> str:
        while "method" in (message := self.receive()):
            if on_notification:
                on_notification(jsontext.loads(message["method"]), message["params"])
        if "result" in message:
            return message["result"]
        error = jsontext.loads(message["error"])
        if error["code"] == METHOD_NOT_FOUND:
            raise too_old(method)
        reason = error.get("data", {}).get("reason", "bad_input")
        if reason == "unknown_server" and str(params.get("name")).startswith("@"):
            self.require_api(2, "groups")
        raise McpdError(error["message"], reason)

    def ask(self, method: str, **params: object) -> "Any":
        return jsontext.loads(self.ask_text(method, params))

    def require_api(self, version: int, feature: str) -> None:
        """For a feature whose params an older daemon would ignore."""
        if self.ask("daemon/info")["api"] < version:
            raise too_old(feature)

    def attach(self, name: str, first: object = None, **options: object) -> "Any":
        """From here on the connection speaks plain MCP with that server.

        The message `first` goes along at once, which saves a round trip. If there is no such
        server the control socket gets it, so it must not be a control method.
        """
        params = {"name": name, **self.caller(), **options}
        self.send({"jsonrpc": "2.0", "id": 0, "method": "servers/connect", "params": params})
        if first:
            self.send(first)
        server = jsontext.loads(self._result_of("servers/connect", params))
        # An old daemon ignores the label, and would silently offer the shared process.
        if params["session"] and "session" not in server:
            raise too_old("sessions")
        if options.get("tagged") and not server.get("tagged"):
            raise too_old("this `mcpd serve`")
        return server
