"""Data to stdout, all else to stderr, always as UTF-8. No text can drive a terminal."""

import os

from mcpd.wire.errors import McpdError

STDIN, STDOUT, STDERR = 0, 1, 2

_told: set[str] = set()


def can_ask() -> bool:
    """Whether a person reads stderr, and can type an answer."""
    return os.isatty(STDIN) and os.isatty(STDERR)


def size_limit(size: str | None) -> int:
    """How many bytes of a result are printed, given the value of `--max-output`. 0 is no limit."""
    source = "--max-output"
    if size is None:
        source, size = "MCPD_MAX_OUTPUT", os.environ.get("MCPD_MAX_OUTPUT") or None
    if size is None:
        return 0
    from mcpd.wire.units import parse_size

    try:
        return parse_size(size)
    except McpdError as error:
        raise McpdError(f"{source}: {error}") from None


def visible(text: str) -> str:
    """Control characters as JSON escapes, so that JSON stays JSON."""
    if text.isprintable():
        return text
    controls = {
        code: f"\\u{code:04x}" for code in (*range(32), *range(127, 160)) if code not in (9, 10)
    }
    return text.replace("\r\n", "\n").translate(controls)


def write_bytes(data: bytes, fd: int = STDOUT) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # whoever shares this pipe has made it non-blocking
            import select

            select.select([], [fd], [])


def write(text: str, fd: int = STDOUT) -> None:
    if fd == STDERR or os.isatty(fd):
        text = visible(text)
    write_bytes(text.encode("utf-8", "backslashreplace"), fd)


def line(text: str, fd: int = STDOUT) -> None:
    write(text if text.endswith("\n") else f"{text}\n", fd)


def line_if_read(text: str, fd: int = STDOUT) -> None:
    """For a command that has an exit status to give, even if its reader has left."""
    try:
        line(text, fd)
    except BrokenPipeError:
        return


def check_reader() -> None:
    """Raises what the next write would, if nobody reads stdout any more. For quiet times."""
    import select

    poller = select.poll()
    poller.register(STDOUT, select.POLLOUT)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
        raise BrokenPipeError


def note(text: str) -> None:
    try:
        line(text, STDERR)
    except OSError:
        return


def complain(text: str) -> None:
    note(f"mcpd: {text}")


def tell_notices(connected: "dict[str, list[str]]") -> None:
    """Takes the result of `servers/connect`, which says if the server is not quite the caller's."""
    for notice in connected.get("notices", ()):
        if notice not in _told:  # A command may connect several times.
            _told.add(notice)
            complain(notice)
