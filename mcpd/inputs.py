"""Reads the files that a user names on the command line, up to one stated size."""

import os

from mcpd.wire import text
from mcpd.wire.errors import McpdError

MAX_FILE_SIZE = 256 << 20

_READ_SIZE = 1 << 20

_has_read_stdin = False


def name_of(source: str) -> str:
    """What a message calls that source."""
    return "stdin" if source == "-" else source


def read_bytes(source: str) -> bytes:
    """A whole file, or stdin for `-`. Every failure is an McpdError that names the source."""
    global _has_read_stdin
    is_stdin = source == "-"
    if is_stdin and _has_read_stdin:
        raise McpdError("only one argument can come from stdin")
    _has_read_stdin |= is_stdin
    try:
        with open(
            0 if is_stdin else os.path.expanduser(source), "rb", 0, closefd=not is_stdin
        ) as file:
            # A regular file is refused unread. A pipe or a device shows its size only as it comes.
            check_size(source, os.fstat(file.fileno()).st_size)
            chunks, size = [], 0
            while chunk := os.read(file.fileno(), _READ_SIZE):
                size += len(chunk)
                check_size(source, size)
                chunks.append(chunk)
            return b"".join(chunks)
    except OSError as error:
        raise McpdError(f"{name_of(source)}: {error.strerror}") from None


def read_text(source: str) -> str:
    return text.decode(read_bytes(source), name_of(source))


def read_argument(source: str, key: str, *, raw: bool) -> str:
    """The value of `key@FILE`. With `raw` it keeps a BOM, and must be UTF-8."""
    if not source:
        raise McpdError(f"{key}@ names no file")
    data = read_bytes(source)
    try:
        return data.decode() if raw else text.decode(data, name_of(source))
    except UnicodeDecodeError as error:
        fault = f"{source}: byte {error.start + 1} is not valid UTF-8"
    except McpdError as error:
        fault = str(error)
    raise McpdError(f"{fault}; --base64 {key}={source} sends any bytes")


def read_base64(source: str) -> str:
    from binascii import b2a_base64

    return b2a_base64(read_bytes(source), newline=False).decode()


def read_json(source: str, what: str) -> str:
    """The text without its comments, and not yet checked.

    No line of JSON begins with `#` or `//`. Emptying one keeps the numbers of the others.
    """
    if not source:
        raise McpdError(f"{what} names no file")
    lines = read_text(source).split("\n")
    return "\n".join("" if line.lstrip().startswith(("#", "//")) else line for line in lines)


def check_size(source: str, size: int) -> None:
    if size > MAX_FILE_SIZE:
        limit = f"{MAX_FILE_SIZE >> 20} MiB"
        raise McpdError(f"{name_of(source)} is too large: mcpd reads at most {limit}", "too_large")
