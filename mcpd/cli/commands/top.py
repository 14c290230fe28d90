"""`top`."""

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

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command
from mcpd.cli.servers.reports import all_servers, how_to_begin, memory_of, state_of
from mcpd.cli.ui import tables
from mcpd.wire.errors import McpdError

_STDIN = 0
_INTERVAL = 1.0
_FIRST_TO_GO = ("RESTARTS", "CALLS", "IN FLIGHT", "P50", "CLIENTS", "CPU", "MEMORY", "P99")


def _figures(server: dict[str, Any]) -> dict[str, object]:
    return {
        "NAME": server["name"],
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
    for header in _FIRST_TO_GO:
        if sum(sizes.values()) + 2 * (len(sizes) - 1) > width:
            del sizes[header]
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
    table = tables.rich_table(*_table(shown, width), wraps="NAME", figures_from=2)
    hidden = len(servers) - len(shown)
    return [Text(title, "bold"), table, Text(f"and {hidden} less busy" if hidden else "", "dim")]


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """The descriptors from which keys come at once, unechoed."""
    if not os.isatty(_STDIN):
        yield []
        return
    before = termios.tcgetattr(_STDIN)
    try:
        tty.setcbreak(_STDIN, termios.TCSANOW)
        yield [_STDIN]
    finally:
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)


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
                keys = os.read(_STDIN, 1024)
                if not keys or set(keys) & set(b"qQ\x04"):
                    return


COMMANDS = {
    "top": Command(
        top,
        "",
        "watch every server's calls, latency, CPU and memory",
        "mcpd top",
        (TIMEOUT,),
        "q or Ctrl-C leaves. Without a terminal it prints the table once.",
    )
}
