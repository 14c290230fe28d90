"""`top`, `watch` and `attach`, which show what servers do while they do it."""

import os
import select
import signal
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

from mcpd import paths
from mcpd.cli import SESSION, TIMEOUT, Arguments, Command, Option, output, set_alarm
from mcpd.cli.output import STDIN
from mcpd.cli.servers.reports import all_servers, how_to_begin, memory_of, server_state, state_of
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection
from mcpd.client.conversation import Message
from mcpd.client.requester import Requester, result_of
from mcpd.version import VERSION
from mcpd.wire import jsontext, protocol
from mcpd.wire.errors import McpdError

_INTERVAL = 1.0
_FIRST_TO_GO = (
    "RESTARTS",
    "CALLS",
    "IN FLIGHT",
    "P50",
    "CLIENTS",
    "CPU",
    "MEMORY",
    "P99",
    "PROJECT",
)
_CHANGES = (protocol.RESOURCE_UPDATED, *protocol.LIST_CHANGES)


def _figures(server: dict[str, Any]) -> dict[str, object]:
    return {
        "NAME": server["name"],
        # All are of one project here, so its folder's name is enough.
        "PROJECT": os.path.basename(server.get("project") or "") or None,
        "STATE": state_of(server),
        "CLIENTS": server["clients"],
        "IN FLIGHT": server["in_flight"],
        "CALLS": server["calls"],
        "CALLS/S": f"{server['calls_per_second']:.1f}",
        "ERRORS": server["errors"],
        "P50": tables.latency(server["latency_p50_ms"]),
        "P99": tables.latency(server["latency_p99_ms"]),
        "CPU": f"{server['cpu_percent']:.0f}%" if server["instances"] else None,
        "MEMORY": tables.size(memory_of(server)),
        "RESTARTS": server["restarts"],
    }


def _table(
    servers: list[dict[str, Any]], width: float = inf
) -> tuple[list[str], list[list[object]]]:
    """A narrow window loses whole columns."""
    rows = list(map(_figures, servers))
    sizes = {key: max(len(key), *(len(tables.cell(row[key])) for row in rows)) for key in rows[0]}
    if not any(row["PROJECT"] for row in rows):
        del sizes["PROJECT"]
    for header in _FIRST_TO_GO:
        if sum(sizes.values()) + 2 * (len(sizes) - 1) > width:
            sizes.pop(header, None)
    return list(sizes), [[row[header] for header in sizes] for row in rows]


def _print_once() -> None:
    if servers := all_servers():
        tables.print_table(*_table(servers))
    else:
        output.note(f"no servers yet; {how_to_begin()}")


def _screen(width: int, height: int) -> list[Any]:
    from rich.text import Text

    try:
        servers = all_servers()
    except McpdError as error:  # as while the daemon restarts
        if error.reason == "timeout":
            raise
        return [Text(tables.cell(error), "red")]
    ready = sum(server["state"] == "ready" for server in servers)
    title = f"mcpd  {time.strftime('%H:%M:%S')}  {ready} of {len(servers)} ready  (q leaves)\n"
    if not servers:
        return [Text(title, "bold"), Text(f"no servers yet; {how_to_begin()}")]
    room = max(1, height - 4)  # the title takes two lines, the headers and the footer one each
    busiest = sorted(servers, key=lambda server: -server["calls_per_second"])[:room]
    shown = [server for server in servers if server in busiest]
    headers, rows = _table(shown, width)
    table = tables.rich_table(headers, rows, wraps="NAME", figures_from=headers.index("STATE") + 1)
    hidden = len(servers) - len(shown)
    return [Text(title, "bold"), table, Text(f"and {hidden} less busy" if hidden else "", "dim")]


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """The descriptors from which keys come at once, unechoed."""
    if not os.isatty(STDIN):
        yield []
        return
    before = termios.tcgetattr(STDIN)
    try:
        tty.setcbreak(STDIN, termios.TCSANOW)
        yield [STDIN]
    finally:
        with suppress(termios.error):
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, before)


def top(arguments: Arguments) -> None:
    if not os.isatty(output.STDOUT) or os.environ.get("TERM") in ("dumb", "unknown"):
        _print_once()
        return
    from rich.console import Group
    from rich.live import Live

    console = tables.console()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the screen must be given back
    with (
        suppress(KeyboardInterrupt),
        _single_keys() as keyboard,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.update(Group(*_screen(*console.size)), refresh=True)
            if select.select(keyboard, [], [], _INTERVAL)[0]:
                keys = os.read(STDIN, 1024)
                if not keys or set(keys) & set(b"qQ\x04"):
                    return


class _Watcher(Requester):
    """A legacy client: the daemon tells such a one of changes, whatever the server's era."""

    def __init__(self, name: str, count: int | None) -> None:
        super().__init__(Connection.open())
        self._name = name
        self._left = count  # None for no end
        # Some servers log each subscription, and `-n 1` must not end on that.
        self._shown: tuple[str, ...] = _CHANGES
        self.connection.attach(name)
        self.connection.while_waiting = output.check_reader

    def subscribe(self, uris: list[str]) -> None:
        hello: dict[str, object] = {
            "protocolVersion": protocol.LEGACY_REVISIONS[-1],
            "capabilities": {},
            "clientInfo": {"name": "mcpd watch", "version": VERSION},
        }
        capabilities = jsontext.member(result_of(self.ask("initialize", hello)), "capabilities")
        self.send(Message.build(method="notifications/initialized"))
        if uris and jsontext.member(capabilities, "resources", "subscribe") != "true":
            raise McpdError(f"{self._name} offers no subscriptions to resources", "server_error")
        if jsontext.member(capabilities, "logging"):
            result_of(self.ask("logging/setLevel", {"level": "debug"}))
        for uri in uris:
            result_of(self.ask("resources/subscribe", {"uri": uri}))

    def print_until_done(self) -> None:
        self._shown = (*_CHANGES, "notifications/message")
        self.connection.while_waiting = self._look_around
        while self._left != 0:
            self.on_notification(self.receive())

    def _look_around(self) -> None:
        """A server that has failed for good tells its clients nothing until they call it."""
        output.check_reader()
        if control := Connection.existing():
            with control:
                report = server_state(control, self._name)
            if report and report["state"] == "failed":
                raise McpdError(f"{self._name} {report['reason']}", "server_unavailable")

    def on_notification(self, notification: Message) -> None:
        if notification.method in self._shown and self._left != 0:
            output.line(jsontext.dumps(notification.fields))
            if self._left:
                self._left -= 1

    def receive(self) -> Message:
        try:
            return super().receive()
        except McpdError as error:
            # Removing the server and stopping the daemon both just close the connection.
            if type(error) is McpdError and error.reason == "daemon_exited" and _daemon_serves():
                raise McpdError(
                    f"{self._name} was removed or replaced", "server_unavailable"
                ) from None
            raise


def _daemon_serves() -> bool:
    """A daemon that stops removes its socket first."""
    return Connection.existing() is not None


def watch(arguments: Arguments) -> None:
    name, *uris = arguments.words
    watcher = _Watcher(name, arguments.number("--lines"))
    watcher.subscribe(uris)
    if os.isatty(output.STDERR):
        output.note(f"watching {name}; Ctrl-C ends it")
    watcher.print_until_done()


def attach(arguments: Arguments) -> None:
    name = paths.check_name(arguments.words[0])
    if not (os.isatty(0) and os.isatty(output.STDOUT)):
        raise McpdError(
            f"attach needs a terminal; in a script, use `mcpd capture {name} -f` and `mcpd send`"
        )
    from mcpd.cli.console.app import Console

    set_alarm(arguments.duration("--timeout") or 0)
    console = Console(name)
    set_alarm(0)
    console.run()


COMMANDS = {
    "top": Command(
        top,
        "",
        "watch every server's calls, latency, CPU and memory",
        "mcpd top",
        (TIMEOUT,),
        "q or Ctrl-C leaves. Without a terminal it prints the table once.",
    ),
    "watch": Command(
        watch,
        "NAME [URI...]",
        "print a server's resource updates, list changes and log messages as JSON Lines",
        "mcpd watch files file:///tmp/report.txt -n 1",
        (Option("-n, --lines N", "exit after N of them"), SESSION, TIMEOUT),
        "It subscribes to each URI. List changes and log messages come without one.",
    ),
    "attach": Command(
        attach,
        "NAME",
        "watch a server's traffic and stderr live, and type requests",
        "mcpd attach time",
        (
            SESSION,
            Option("--timeout T", "give up attaching after T, like 30s, with exit 124"),
        ),
        "Type TOOL key=value as for `mcpd call`, raw JSON-RPC, or help. Tab completes.\n"
        "Ctrl-C cancels your calls. Ctrl-D detaches, and leaves the server running.",
    ),
}
