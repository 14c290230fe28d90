"""How `connect` defines and joins its server: at its start, and again on each new daemon."""

import os
import sys

from mcpd.cli import output
from mcpd.cli.servers.definitions import require_support, tell
from mcpd.client.connection import TICK, Connection, ask_if_running, caller, current_directory
from mcpd.client.reconnect import reach, resumption
from mcpd.launch import launch
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OLD_DAEMON = (
    "the running daemon is of an earlier release, and does not check whether this host may share "
    "the server; run: mcpd daemon restart"
)
# What the daemon itself needs in order to run, even if an entry has set it.
_DAEMON_VARIABLES = ("HOME", "PATH", "LANG", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS")
_DAEMON_PREFIXES = ("MCPD_", "XDG_", "LC_", "PYTHON", "LD_", "DYLD_")


def entry_variables() -> list[str] | None:
    """The names that the host has set for this entry: what its own environment has not."""
    own, parents = _environment_of(os.getpid()), _environment_of(os.getppid())
    if own is None or not parents:
        return None
    return sorted(name for name, value in own.items() if parents.get(name) != value)


def _environment_of(pid: int) -> dict[str, str] | None:
    """As that process was started. `os.environ` also has what Python adds, such as LC_CTYPE."""
    if sys.platform == "linux":
        try:
            with open(f"/proc/{pid}/environ", "rb") as file:
                entries = os.fsdecode(file.read()).split("\0")
        except OSError:
            return None
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    else:
        import psutil

        try:
            return psutil.Process(pid).environ()
        except (psutil.Error, OSError, SystemError):
            return None


class Joiner:
    def __init__(
        self, name: str, definition: "dict[str, Any] | None", options: dict[str, object]
    ) -> None:
        """`definition` goes to `servers/new`, and `options` to `servers/connect`."""
        self.server: dict[str, Any] = {}  # the last result of `servers/connect`
        self.name = name
        self._definition = definition
        self._options = options
        self._entry: dict[str, list[str]] = {}
        if (names := entry_variables()) is not None:
            self._entry["entry_variables"] = names
        self._daemon: dict[str, Any] = {}  # the last result of `daemon/info`
        self._daemon_pid = 0  # of the daemon on which the server was last reached
        self._notices: set[str] = set()
        self._shown_stderr: list[str] = []

    @property
    def has_command(self) -> bool:
        return self._definition is not None

    def join(self, first_message: bytes) -> Connection:
        """The daemon greets a new process as the host's `first_message` does."""
        if self._definition:
            self._definition["directory"] = current_directory()
            self._definition["first_message"] = first_message.decode("utf-8", "replace") or None
        try:
            connection = self._open(None, start_daemon=True, create=True)
        except McpdError as error:
            if error.reason == "timeout":
                self.show_slow_start()
            raise
        assert connection
        return connection

    def rejoin(self, session: list[str], *, start_daemon: bool, asked: bool) -> Connection | None:
        """Unless the host has `asked`, a server that was killed by hand is not brought back."""
        return self._open(session, start_daemon=start_daemon, create=asked)

    def _open(
        self, session: list[str] | None, *, start_daemon: bool, create: bool
    ) -> Connection | None:
        return reach(
            lambda connection: self._prepare(connection, session, create),
            self._start_daemon if start_daemon else None,
        )

    def _start_daemon(self) -> Connection:
        return launch(Connection.existing, self._daemon_environment())

    def _daemon_environment(self) -> dict[str, str]:
        """One entry's key must not become every other server's, through a daemon that it starts."""
        environment = dict(os.environ)
        for name in self._entry.get("entry_variables", []):
            if name not in _DAEMON_VARIABLES and not name.startswith(_DAEMON_PREFIXES):
                environment.pop(name, None)
        return environment

    def _prepare(self, connection: Connection, session: list[str] | None, create: bool) -> None:
        self._daemon = connection.ask("daemon/info")
        is_first = session is None
        connection.while_waiting = self.show_slow_start
        if self._definition:
            # A new daemon has never heard of the server, so nobody can have killed it there.
            create = create or self._daemon["pid"] != self._daemon_pid
            params = self._definition | ({} if is_first else {"wait": False, "replace": False})
            if self._daemon["api"] >= 2:
                params |= {"connect": True, "create": create, **self._entry}
                outcome = connection.ask("servers/new", **params)
            else:
                outcome = self._define_on_old_daemon(connection, params, is_first, create)
            if is_first and outcome:
                tell(outcome)
        options = self._entry | self._options | resumption(self.server, session)
        self.server = connection.attach(self.name, None, host=True, **options)
        self._daemon_pid = self._daemon["pid"]
        connection.while_waiting = None
        for notice in self.server.get("notices", []):
            self._say_once(notice)

    def _define_on_old_daemon(
        self, connection: Connection, params: "dict[str, Any]", is_first: bool, create: bool
    ) -> "Any":
        """Such a daemon would reopen a stopped server, and has no idle time of its own."""
        require_support(connection, params)
        self._say_once(_OLD_DAEMON)
        try:
            status = connection.ask("servers/status", name=self.name)
            is_due = is_first and not status["stopped_by_hand"]
        except McpdError as error:
            if error.reason != "unknown_server":
                raise
            is_due = create
        if not is_due:
            return None
        return connection.ask("servers/new", **params | {"settings": {"idle_timeout": "10m"}})

    def _say_once(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.add(notice)
            output.complain(notice)

    def show_slow_start(self) -> bool:
        """Passes on what a starting server writes to stderr, which may be where to sign in.

        Returns whether the server is still starting.
        """
        state = self._state()
        if state.get("state") != "starting":
            return False
        lines = state["last_stderr"]
        for line in _after_overlap(self._shown_stderr, lines):
            output.note(f"{self.name}: {line}")
        self._shown_stderr = lines
        return True

    def _state(self) -> "dict[str, Any]":
        """Empty if the daemon cannot say it at once."""
        try:
            return ask_if_running(TICK, "servers/state", name=self.name, **caller()) or {}
        except TimeoutError:
            pass
        except McpdError as error:
            if error.reason == "timeout":  # The command's own --timeout has run out.
                raise
        return {}


def _after_overlap(earlier: list[str], later: list[str]) -> list[str]:
    """What is new in `later`, where both are the last lines of one growing text."""
    for size in range(min(len(earlier), len(later)), 0, -1):
        if earlier[-size:] == later[:size]:
            return later[size:]
    return later
