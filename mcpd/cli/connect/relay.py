"""The loop of `connect`: passes lines between a host and the daemon, and outlives the daemon.

mcpd may be upgraded while this runs. So all of mcpd that it can ever need is imported by the time
that it starts, and `mcpd.launch` starts a daemon through a new process.
"""

import os
import select

from mcpd.cli import output
from mcpd.cli.connect.joiner import Joiner
from mcpd.cli.output import STDIN
from mcpd.client.connection import TICK, Connection
from mcpd.client.dialing import DaemonFrozen
from mcpd.client.reconnect import SessionTracker, connection_lost, daemon_has_crashed, holds_request
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer
from mcpd.wire.recovery import refuse_oversize_request

_READ_SIZE = 1 << 16
_HANDSHAKE_TIMEOUT = 1.0
_MAX_LINE = 64 << 20  # Below it the daemon judges, since a reload can raise max_request.


def _first_input() -> bytes:
    """A host writes its handshake at once. Whoever keeps silent gets a process without it."""
    if os.isatty(STDIN) or not select.select([STDIN], [], [], _HANDSHAKE_TIMEOUT)[0]:
        return b""
    return os.read(STDIN, _READ_SIZE)


class Relay:
    def __init__(self, joiner: Joiner) -> None:
        self._joiner = joiner
        self._host_pid = os.getppid()
        self._tracker = SessionTracker()
        self._framer = Framer(0)
        self._unsent = bytearray()
        self._connection: Connection | None = None
        self._input_has_ended = False
        self._may_be_starting = False
        self._daemon_is_frozen = False
        first = _first_input() if joiner.has_command else b""
        self._adopt(joiner.join(first.partition(b"\n")[0]))
        if first:
            self._from_host(first)

    def run(self) -> None:
        """Returns when the host has gone, or has ended its input and got every reply."""
        # The pipes alone do not tell: another process may keep a dead host's open.
        while os.getppid() == self._host_pid:
            if self._input_has_ended and not (self._tracker.is_waiting or self._unsent):
                return
            connection = self._connection
            readable, writable = self._wait()
            if connection and connection.socket.fileno() in readable:
                self._from_daemon(connection)
            if STDIN in readable:
                self._from_host(os.read(STDIN, _READ_SIZE))
            if self._connection and self._unsent:
                self._to_daemon(self._connection)
            if not (readable or writable):
                output.check_reader()
                self._on_silence()

    def _wait(self) -> tuple[list[int], list[int]]:
        """The descriptors that can be read and written. There are none after a silent tick."""
        sockets = [self._connection.socket.fileno()] if self._connection else []
        if self._connection and self._connection.has_unread:
            return sockets, []
        if self._unsent:
            # The host waits until the daemon has taken what came before.
            return select.select(sockets, sockets, [], TICK)[:2]
        inputs = [] if self._input_has_ended else [STDIN]
        return select.select(sockets + inputs, [], [], TICK)[0], []

    def _on_silence(self) -> None:
        if not self._connection:
            self._reconnect(start_daemon=False, asked=False)
        elif self._tracker.is_waiting and not self._daemon_is_frozen:
            if self._may_be_starting:
                self._may_be_starting = self._joiner.show_slow_start()
            try:
                self._connection.note_silence()
            except DaemonFrozen as error:
                if self._input_has_ended:
                    output.write_bytes(self._tracker.fail_all(error.reason, str(error)))
                    raise
                # The daemon may be resumed, and a host would give up on a server that exits.
                self._daemon_is_frozen = True
                output.complain(str(error))

    def _from_host(self, chunk: bytes) -> None:
        lines = self._framer.feed(chunk) if chunk else self._framer.finish()
        self._may_be_starting = True  # A request wakes a sleeping server.
        error = None
        if not self._connection and any(map(holds_request, lines)):
            error = self._reconnect(start_daemon=True, asked=True)
        for line in lines:
            if isinstance(line, bytes):
                self._tracker.from_host(line)
                if self._connection:
                    self._unsent += line + b"\n"
            else:
                name, limit = self._joiner.name, self._joiner.server["max_request"]
                output.write_bytes(refuse_oversize_request(line, "max_request", limit, name))
        if error:
            reason = "daemon_exited" if error.reason == "daemon_exited" else "server_unavailable"
            output.write_bytes(self._tracker.fail_all(reason, str(error)))
        if not chunk:
            self._input_has_ended, self._daemon_is_frozen = True, False
            self._pass_on_end_of_input()

    def _to_daemon(self, connection: Connection) -> None:
        try:
            del self._unsent[: connection.socket.send(self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self._unsent.clear()  # The read that follows finds the end, after the last replies.
        self._pass_on_end_of_input()

    def _pass_on_end_of_input(self) -> None:
        """The daemon then knows that no question to this host can be answered any more."""
        if self._connection and self._input_has_ended and not self._unsent:
            self._connection.end_input()

    def _from_daemon(self, connection: Connection) -> None:
        try:
            lines = connection.read_available()
        except BlockingIOError:
            return
        except McpdError:
            self._on_daemon_lost(connection)
            return
        self._daemon_is_frozen = False
        for line in lines:
            self._tracker.from_daemon(line)
        if lines:
            output.write_bytes(b"\n".join([*lines, b""]))

    def _on_daemon_lost(self, connection: Connection) -> None:
        connection.close()
        self._connection = None
        self._unsent.clear()
        lost = connection_lost()
        output.write_bytes(self._tracker.fail_all(lost.reason, str(lost)))
        if not self._input_has_ended:
            self._reconnect(start_daemon=daemon_has_crashed(), asked=False)

    def _reconnect(self, *, start_daemon: bool, asked: bool) -> McpdError | None:
        session = self._tracker.session()
        try:
            connection = self._joiner.rejoin(session, start_daemon=start_daemon, asked=asked)
        except McpdError as error:
            return error
        if connection:
            self._adopt(connection)
        return None

    def _adopt(self, connection: Connection) -> None:
        connection.socket.setblocking(False)
        self._connection = connection
        self._daemon_is_frozen = False
        self._framer.limit = max(self._joiner.server["max_request"], _MAX_LINE)
