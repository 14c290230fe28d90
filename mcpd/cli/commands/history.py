"""`capture` and `logs`."""

import heapq
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat, takewhile
from pathlib import Path

from mcpd import paths
from mcpd.cli import TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.offline import project_here, state_folder_of
from mcpd.cli.servers.reports import all_servers, one_server
from mcpd.cli.servers.tail import Tail
from mcpd.client.connection import Connection
from mcpd.config import folders
from mcpd.projects.project import Project
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

_POLL = 0.1


def _recorded(path: Path, since: int) -> Iterator[tuple[int, str]]:
    """A line that a crash cut short is left out."""
    for line in Tail(path).read():
        seq = line[len('{"seq":') : 40].partition(",")[0]
        if seq.isdecimal() and int(seq) > since:
            with suppress(ValueError):
                jsontext.members(line)
                yield int(seq), line


def _say_missing(first: int, last: int) -> None:
    if first <= last:
        count = last - first + 1
        output.complain(
            f"missed {count:,} message{'s' * (count > 1)}, seq {first} to {last}: no longer kept"
        )


def _print_entries(entries: Iterable[tuple[int, str]], expected: int) -> int:
    """Names each gap, and returns the seq that is due next."""
    for seq, line in entries:
        _say_missing(expected, seq - 1)
        output.write(line)
        expected = seq + 1
    return expected


def _print_recorded(path: Path, first: int, last: int) -> None:
    """What memory has lost may still be on disk."""
    entries = takewhile(lambda entry: entry[0] <= last, _recorded(path, first - 1))
    _say_missing(_print_entries(entries, first), last)


def capture(arguments: Arguments) -> None:
    name = paths.check_name(arguments.words[0])
    last, since = arguments.number("--lines"), arguments.number("--since")
    recording = folders.recording_file(state_folder_of(name), name)

    def on_notification(method: str, params: str) -> None:
        if method == "capture/entry":
            output.line(params)
        elif method == "capture/missed":
            missed = jsontext.loads(params)
            if missed.get("recorded"):
                _print_recorded(recording, missed["first"], missed["last"])
            else:
                _say_missing(missed["first"], missed["last"])

    if connection := Connection.existing():
        connection.while_waiting = output.check_reader
        try:
            params = {
                "name": name,
                "last": last,
                "since": since or 0,
                "follow": arguments.has("--follow"),
            }
            connection.ask_text("capture/read", params, on_notification)
            return
        except McpdError as error:
            if error.reason != "unknown_server" or not recording.exists():
                raise
    if not recording.exists():
        one_server(name)
        raise McpdError(
            f"no daemon runs, and {name} has no recording; "
            f"to keep one from now on, run: mcpd set {name} record=true",
            "daemon_exited",
        )
    entries = _recorded(recording, since or 0)
    if last is None:
        _print_entries(entries, (since or 0) + 1)
    elif newest := deque(entries, last):
        _print_entries(newest, newest[0][0])
    if arguments.has("--follow"):
        output.complain(f"{name} is not running, so its recording ends here")


def _lines_of_all(tails: dict[str, Tail]) -> Iterator[str]:
    """What is new in each server's log, in the order of the times with which the lines begin."""
    streams = [zip(tail.read(), repeat(name)) for name, tail in sorted(tails.items())]
    for line, name in heapq.merge(*streams, key=lambda pair: pair[0].partition(" ")[0]):
        yield f"{name} {line}"


def _logs_here(project: Project | None) -> Iterator[Path]:
    """The log of each server that has its name here, or has had it."""
    state = folders.state_folder()
    for path in folders.log_file(state, "any").parent.glob("*.log"):
        if not project or not project.keeps(path.stem):
            yield path
    if project:
        yield from (folders.log_file(project.state_of(n, state), n) for n in project.servers)


def _all_logs(count: int | None, follows: bool) -> None:
    project = project_here({})
    names = {server["name"] for server in all_servers()}
    tails = {path.stem: Tail(path) for path in _logs_here(project)}
    current = {name: tail for name, tail in tails.items() if name in names}
    output.write("".join(deque(_lines_of_all(current), maxlen=count)))
    if not follows:
        return
    # The log of a server that is gone is passed over, but that server may come back.
    for name in tails.keys() - names:
        for _ in tails[name].read():
            pass
    while True:
        _pause()
        for path in _logs_here(project):
            tails.setdefault(path.stem, Tail(path))
        output.write("".join(_lines_of_all(tails)))


def _pause() -> None:
    time.sleep(_POLL)
    output.check_reader()


def logs(arguments: Arguments) -> None:
    count, follows = arguments.number("--lines"), arguments.has("--follow")
    if arguments.has("--all") == bool(arguments.words):
        raise McpdError("logs takes either a NAME or --all; usage: mcpd logs NAME")
    if arguments.has("--all"):
        _all_logs(count, follows)
        return
    name = paths.check_name(arguments.words[0])
    path = folders.log_file(state_folder_of(name), name)
    if not folders.with_rotated(path):
        one_server(name)
    tail = Tail(path)
    output.write("".join(deque(tail.read(), count)))
    while follows:
        _pause()
        output.write("".join(tail.read()))


_LAST = Option("-n, --lines N", "only the last N")
_FOLLOW = Option("-f, --follow", "go on printing what comes")

COMMANDS = {
    "capture": Command(
        capture,
        "NAME",
        "print a server's traffic as JSON Lines",
        "mcpd capture time -n 10",
        (_LAST, _FOLLOW, Option("--since SEQ", "only what came after SEQ"), TIMEOUT),
    ),
    "logs": Command(
        logs,
        "[NAME]",
        "print a server's stderr, stray stdout, starts and exits",
        "mcpd logs time -n 20",
        (_LAST, _FOLLOW, Option("--all", "of every server, each line led by its name"), TIMEOUT),
    ),
}
