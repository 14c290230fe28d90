"""systemd's readiness and watchdog protocol."""

import os
import socket
from contextlib import suppress

from mcpd import paths


class Notifier:
    def __init__(self) -> None:
        """Takes the variables out of the environment, so that no child can speak for the daemon."""
        names = os.environ.keys() & paths.SERVICE_VARIABLES
        self.variables = {name: os.environ[name] for name in names}  # An upgrade passes them on.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid()))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_interval = 0.0
        if address and microseconds.isdecimal() and watched == str(os.getpid()):
            self.watchdog_interval = int(microseconds) / 1e6 / 2  # systemd advises half its limit.
        # Opened now: the watchdog must be fed even when descriptors have run out.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None

    def send(self, state: str) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.sendto(
                    state.encode("utf-8", "replace"), socket.MSG_DONTWAIT, self._address
                )
