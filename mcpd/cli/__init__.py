"""The command line. Every shell call pays for these imports, so they are few."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from mcpd.cli import output
from mcpd.cli.options import SESSION, TIMEOUT, named_by, parse, set_alarm
from mcpd.wire.errors import EXIT_ERROR, EXIT_INTERRUPTED, EXIT_USAGE, McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def _enter_session(label: str | None) -> None:
    """Puts the label where `caller` finds it, and refuses a daemon that would ignore it."""
    from mcpd.client.connection import SESSION_VARIABLE, Connection, session_label

    if label == "":
        raise McpdError("--session needs a label, and this one is empty")
    if label:
        os.environ[SESSION_VARIABLE] = label
    if session_label() and (connection := Connection.existing()):
        with connection:
            connection.require_api(2, "sessions")


def _run(words: list[str]) -> int:
    name, command = named_by(words)
    arguments = command and parse(name, command, words[name.count(" ") + 1 :])
    if not command or not arguments:
        from mcpd.cli.help import answer

        return answer(words)
    if TIMEOUT in command.options and (seconds := arguments.duration("--timeout")):
        set_alarm(seconds)
    if SESSION in command.options:
        _enter_session(arguments.get("--session"))
    return command.run(arguments) or 0


def main() -> "NoReturn":
    sys.set_int_max_str_digits(0)
    words = [os.fsencode(word).decode("utf-8", "surrogateescape") for word in sys.argv[1:]]
    conclude(lambda: _run(words))


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    if isinstance(error, BrokenPipeError):
        return 0
    if isinstance(error, McpdError):
        output.complain(str(error))
        if error.reason == "internal":
            # A daemon loads some code on use, which fails once an upgrade has replaced its files.
            output.complain(
                "if mcpd was upgraded while the daemon ran, run: mcpd daemon upgrade; "
                "for a daemon of 0.2.0 or earlier, run: mcpd daemon restart"
            )
        return error.exit_code
    if isinstance(error, OSError):
        output.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return EXIT_USAGE
    if isinstance(error, MemoryError):
        output.complain("out of memory: the input or the reply is too large for this process")
        return EXIT_USAGE
    if os.environ.get("MCPD_DEBUG"):
        raise error
    output.complain(f"internal error: {error!r}; MCPD_DEBUG=1 shows where")
    return EXIT_ERROR


def conclude(work: "Callable[[], int]") -> "NoReturn":
    """Does the last work of this process, and exits with its status or its error's."""
    try:
        status = work()
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        if sys.stdout:
            sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        status = _report(error)
    os._exit(status)  # Tearing the interpreter down would take longer than the call did.
