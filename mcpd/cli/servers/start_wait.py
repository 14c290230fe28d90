"""Waits for servers that are starting, and shows what they say meanwhile.

A server may print a sign-in address on stderr and wait for the user, so its last line is shown
beside a spinner, and is part of the error when the wait times out.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcpd.cli import output
from mcpd.cli.servers.reports import server_state
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection
from mcpd.wire.errors import McpdError

_SETTLED = ("ready", "failed", "stopped")
_POLL = 0.05
_SPINNER_DELAY = 0.3  # Most starts are over by then, and show none.
_SPINNER_INTERVAL = 0.1
_GLANCE_TIMEOUT = 1.0


def outcomes(connection: Connection, names: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each server's state, as soon as it is ready, has failed or is stopped."""
    pending = list(dict.fromkeys(names))
    while pending:
        for name in list(pending):
            report = server_state(connection, name) or {"state": "gone"}
            if report["state"] in (*_SETTLED, "gone"):
                pending.remove(name)
                yield name, report
        if pending:
            time.sleep(_POLL)


def why_not_ready(name: str, report: dict[str, Any]) -> str:
    if report["state"] == "gone":
        return f"{name} was removed, or did not start; see: mcpd logs {name}"
    if report["state"] == "stopped" and report.get("stopped_by_hand") is False:
        return f"{name} is idle, and starts on its first use; to start it now: mcpd start {name}"
    if report["state"] == "stopped":
        return f"{name} is stopped; run: mcpd start {name}"
    stderr = [f"  {line}" for line in report["last_stderr"]]
    return "\n".join([f"{name} {report['reason'] or 'has failed'}", *stderr])


@contextmanager
def watching(names: list[str]) -> Iterator[None]:
    """Goes around a wait for these servers. Nothing else may print meanwhile."""
    is_over = threading.Event()
    spinner = threading.Thread(target=_spin, args=(names, is_over), daemon=True)
    if os.isatty(output.STDERR):
        spinner.start()
    try:
        yield
    except McpdError as error:
        if error.reason != "timeout":
            raise
        raise McpdError("\n".join([str(error), *_progress(names)]), "timeout") from None
    finally:
        is_over.set()
        if spinner.is_alive():
            spinner.join()


def _progress(names: list[str]) -> list[str]:
    """A line for each server that is not ready yet. The command's own connection is busy."""
    lines = []
    with suppress(McpdError, OSError):
        if connection := Connection.existing():
            with connection:
                connection.socket.settimeout(_GLANCE_TIMEOUT)
                for name in names:
                    report = server_state(connection, name)
                    if report and report["state"] not in _SETTLED:
                        lines.append(_describe(name, report))
    return lines


def _describe(name: str, report: dict[str, Any]) -> str:
    state = "waiting to start again" if report["state"] == "backoff" else report["state"]
    if report["last_stderr"]:
        return f"{name} is {state}: {report['last_stderr'][-1].strip()}"
    return f"{name} is {state}"


def _spin(names: list[str], is_over: threading.Event) -> None:
    if is_over.wait(_SPINNER_DELAY):
        return
    from rich.console import Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console = tables.console(stderr=True)
    spinner = Spinner("dots" if console.encoding == "utf-8" else "line")
    # The terminal may have been closed.
    with suppress(OSError), Live(console=console, auto_refresh=False, transient=True) as live:
        while not is_over.is_set():
            frame = spinner.render(time.monotonic())
            lines = [Text(f"{frame} {tables.cell(line)}") for line in _progress(names)]
            live.update(Group(*lines), refresh=True)
            is_over.wait(_SPINNER_INTERVAL)
