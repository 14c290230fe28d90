"""The other clients' traffic and the server's log, thinned to what a person can follow."""

import threading
import time
from collections import deque
from typing import NoReturn

from mcpd.cli.console import lines
from mcpd.cli.console.lines import Line
from mcpd.cli.servers.offline import state_folder_of
from mcpd.cli.servers.tail import Tail
from mcpd.client.connection import Connection
from mcpd.client.conversation import Message
from mcpd.config import folders
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

_BURST, _LINES_A_SECOND = 200, 20
_EARLIER_MESSAGES, _EARLIER_LOG_LINES = 20, 10
_POLL = 0.05


class Feed:
    """Lines on their way from a reader's thread to the screen."""

    def __init__(self, what: str, remedy: str) -> None:
        self._what = what
        self._remedy = remedy
        self._lock = threading.Lock()
        self._lines: list[Line] = []
        self._allowance = float(_BURST)
        self._refilled = self._confessed = time.monotonic()
        self._skipped = 0

    def admits(self) -> bool:
        """Whether there is room for one more line. If not, it counts as skipped."""
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._refilled) * _LINES_A_SECOND)
        self._refilled = now
        if self._allowance < 1 or len(self._lines) >= _BURST:
            self.skip(1)
            return False
        self._allowance -= 1
        return True

    def skip(self, count: int) -> None:
        with self._lock:
            self._skipped += count

    def add(self, *new: Line) -> None:
        with self._lock:
            self._lines += new

    def take(self) -> list[Line]:
        with self._lock:
            taken, self._lines = self._lines, []
            if self._skipped and time.monotonic() - self._confessed >= 1:
                text = f"… {self._skipped:,} {self._what} not shown; {self._remedy}"
                taken.append(lines.remark(time.time(), text, lines.DIM))
                self._skipped, self._confessed = 0, time.monotonic()
        return taken


class TrafficFeed(Feed):
    def __init__(self, name: str, own_client: str | None) -> None:
        super().__init__("messages", f"see: mcpd capture {name}")
        self._name = name
        self._own_client = own_client
        self._pairing = lines.Pairing()
        self._connection = Connection.open()
        self._seq = self._read(last=_EARLIER_MESSAGES)

    def follow(self) -> NoReturn:
        self._read(since=self._seq, follow=True)
        raise McpdError(f"{self._name} is gone", "server_unavailable")

    def _read(self, **params: object) -> int:
        result = self._connection.ask_text(
            "capture/read", {"name": self._name, **params}, self._on_notification
        )
        return int(jsontext.loads(result)["seq"])

    def _on_notification(self, method: str, params: str) -> None:
        try:
            self._take_in(method, jsontext.members(params))
        except (ValueError, RecursionError):  # nested too deeply to read
            self.skip(1)

    def _take_in(self, method: str, entry: dict[str, jsontext.Verbatim]) -> None:
        if method == "capture/missed":
            self.skip(int(entry["last"]) - int(entry["first"]) + 1)
        elif method == "capture/entry" and (client := entry["client"][1:-1]) != self._own_client:
            message = Message(jsontext.members(entry["message"]), entry["direction"][1:-1])
            event = self._pairing.event(lines.seconds_of(entry["time"][1:-1]), client, message)
            if self.admits():
                self.add(lines.from_event(event))


class LogFeed(Feed):
    def __init__(self, name: str) -> None:
        super().__init__("log lines", f"see: mcpd logs {name}")
        self._tail = Tail(folders.log_file(state_folder_of(name), name))
        self.add(*filter(None, map(lines.from_log, deque(self._tail.read(), _EARLIER_LOG_LINES))))

    def follow(self) -> NoReturn:
        while True:
            for text in self._tail.read():
                if self.admits() and (line := lines.from_log(text)):
                    self.add(line)
            time.sleep(_POLL)
