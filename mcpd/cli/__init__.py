"""The command line's frame: a command's table, the one parser that reads it, and `main`.

Every shell call pays for each module that it loads, and for each entry of its command's table. So
the frame is one module, and an entry works nothing out until it is asked.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from mcpd.cli import output
from mcpd.wire.errors import EXIT_ERROR, EXIT_INTERRUPTED, EXIT_USAGE, McpdError, suggest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# Each of these modules has a table `COMMANDS`, whose commands begin with these words.
MODULES = {
    "call": ("call",),
    "send": ("send",),
    "connect": ("connect",),
    "commands.status": ("ls", "status"),
    "commands.browse": ("info", "tools", "resources", "prompts", "read", "prompt"),
    "commands.find": ("find",),
    "commands.manage": (
        *("new", "add", "set", "rm", "start", "stop", "restart", "kill"),
        *("reload", "socket", "wait"),
    ),
    "commands.trust": ("trust",),
    "commands.job": ("job",),
    "commands.checks": ("check", "diff", "doctor"),
    "commands.serve": ("serve",),
    "commands.login": ("login", "logout"),
    "commands.history": ("capture", "logs"),
    "commands.live": ("top", "watch", "attach"),
    "commands.replay": ("replay", "mock"),
    "commands.host_import": ("import",),
    "commands.install": ("service", "uninstall"),
    "commands.completion": ("completion",),
    "commands.daemon": ("daemon",),
    "commands.tmux": (
        *("new-session", "send-keys", "capture-pane", "has-session"),
        *("kill-session", "list-sessions", "attach-session", "kill-server"),
    ),
}


# The tables


class Option:
    def __init__(self, form: str, help: str) -> None:
        """`form` is as `--help` shows it, like `-n, --lines N`. Its last flag names the option."""
        self.form = form
        self.help = help

    @property
    def flags(self) -> list[str]:
        return [word.rstrip(",") for word in self.form.split() if word.startswith("-")]

    @property
    def value(self) -> str | None:
        """The placeholder of its value, if it takes one."""
        last = self.form.split()[-1]
        return None if last.startswith("-") else last


TIMEOUT = Option("--timeout T", "give up after T, like 30s, with exit 124")
SESSION = Option("--session LABEL", "use the process that belongs to LABEL, as MCPD_SESSION does")
JSON = Option("--json", "print JSON")


class Command:
    def __init__(
        self,
        run: "Callable[[Arguments], int | None]",
        usage: str,
        summary: str,
        example: str,
        options: tuple[Option, ...] = (),
        details: str = "",
        options_first: bool = False,
        has_own_help: bool = False,
    ) -> None:
        """In `usage`, `[X]` is optional, `X...` repeats, and `-- CMD` takes the rest as it is.

        With `has_own_help`, `run` answers a `--help` that follows the required words.
        """
        self.run = run
        self.usage = usage
        self.summary = summary
        self.example = example
        self.options = options
        self.details = details
        self.options_first = options_first
        self.has_own_help = has_own_help
        self.takes_command = "-- " in usage
        self.positionals = usage.partition("-- ")[0].removesuffix("[").split()

    @property
    def required(self) -> list[str]:
        return [word for word in self.positionals if not word.startswith("[")]

    def option(self, flag: str) -> Option | None:
        for option in self.options:
            if flag in option.form and flag in option.flags:  # The first test is the cheap one.
                return option
        return None


class Arguments:
    def __init__(self) -> None:
        self.words: list[str] = []
        self.command: list[str] = []
        self.values: dict[str, list[str]] = {}
        self.wants_help = False
        self.takes_options = True  # until `--`, or the start of a command
        self.awaited: Option | None = None  # the line ends where this option's value is due

    def has(self, flag: str) -> bool:
        return flag in self.values

    def all(self, flag: str) -> list[str]:
        return self.values.get(flag, [])

    def get(self, flag: str) -> str | None:
        return self.values[flag][-1] if flag in self.values else None

    def number(self, flag: str, least: int = 0) -> int | None:
        text = self.get(flag)
        if text is not None and not (
            text.isascii() and text.isdecimal() and least <= int(text) < 1 << 63
        ):
            raise McpdError(f"{flag} takes a whole number from {least} up, not '{text}'")
        return None if text is None else int(text)

    def duration(self, flag: str) -> float | None:
        if (text := self.get(flag)) is None:
            return None
        from mcpd.wire.units import parse_duration

        return parse_duration(text)


def _load(module: str) -> "Any":
    """`importlib` would be one more import. With a `fromlist`, the result is the module itself."""
    return __import__(f"mcpd.cli.{module}", fromlist=["__name__"])


def commands_with(word: str) -> dict[str, Command]:
    """The table of the module whose commands include that first word; empty if there is none."""
    return next((_load(module).COMMANDS for module, names in MODULES.items() if word in names), {})


def all_commands() -> dict[str, Command]:
    """By their whole names, such as `daemon run`."""
    return {name: command for module in MODULES for name, command in _load(module).COMMANDS.items()}


def named_by(words: list[str]) -> tuple[str, Command | None]:
    """The command that the first one or two words name, with its whole name."""
    first = words[0] if words else ""
    commands = commands_with(first)
    name = first if first in commands else " ".join(words[:2])
    return name, commands.get(name)


# Reading a command line


def parse(name: str, command: Command, words: list[str]) -> Arguments | None:
    """None if the command's general help was asked for."""
    arguments = read_line(name, command, words)
    if arguments.wants_help:
        is_specific = command.has_own_help and len(arguments.words) >= len(command.required)
        return arguments if is_specific else None
    if option := arguments.awaited:
        raise McpdError(f"{words[-1]} needs a value: {option.form}")
    _check_count(name, command, arguments)
    return arguments


def read_line(name: str, command: Command, words: list[str]) -> Arguments:
    """Reads a command line that may be unfinished, as it is when Tab is pressed."""
    arguments, unread = Arguments(), words[::-1]
    while unread and arguments.takes_options:
        word = unread.pop()
        if word in ("--help", "-h") and not command.option(word):
            arguments.wants_help = True
            return arguments
        has_all_words = command.takes_command and len(arguments.words) == len(command.positionals)
        if word == "--":
            arguments.takes_options = False
        elif word.startswith("-") and word != "-":
            _take_option(name, command, word, unread, arguments)
        elif has_all_words or command.options_first:
            arguments.takes_options = False
            unread.append(word)
        else:
            arguments.words.append(word)
    if command.takes_command:
        arguments.command = unread[::-1]
    else:
        arguments.words += unread[::-1]
    return arguments


def _take_option(
    name: str, command: Command, word: str, unread: list[str], arguments: Arguments
) -> None:
    is_long = word.startswith("--")
    flag, attached, value = word.partition("=") if is_long else (word[:2], word[2:], word[2:])
    if not (option := command.option(flag)):
        raise McpdError(f"{name} has no option {flag}{_advice(command, flag)}")
    if option.value and not attached:
        if not unread:
            arguments.awaited = option
            return
        value = unread.pop()
    elif attached and not option.value:
        if is_long:
            raise McpdError(f"{flag} takes no value")
        unread.append(f"-{value}")  # the rest of `-pJ`
    arguments.values.setdefault(option.flags[-1], []).append(value)


def _advice(command: Command, flag: str) -> str:
    """The end of the message about an unknown option, which may have been meant as an argument."""
    from difflib import get_close_matches

    known = [*(each for option in command.options for each in option.flags), "--help"]
    takes_keys = command.positionals[-1:] == ["[ARG...]"] and flag.startswith("--")
    if takes_keys and not get_close_matches(flag, known, cutoff=0.8):
        return f"; an argument is written {flag[2:]}=VALUE"
    # All options begin alike, so one must be closer than other names to be the one meant.
    if get_close_matches(flag, known, cutoff=0.7):
        return suggest(flag, known)
    return f"; it has {', '.join(each for each in known if each.startswith('--'))}"


def _check_count(name: str, command: Command, arguments: Arguments) -> None:
    positionals, required, given = command.positionals, command.required, len(arguments.words)
    if given < len(required):
        fault = f"{required[given].removesuffix('...')} is missing"
    elif given > len(positionals) and not (positionals and "..." in positionals[-1]):
        fault = f"'{arguments.words[len(positionals)]}' is one argument too many"
    elif " -- " in command.usage and not (arguments.command or arguments.has("--url")):
        fault = "the command is missing"
    else:
        return
    raise McpdError(f"{fault}; usage: mcpd {name} {command.usage}".rstrip())


# Running a command


def set_alarm(seconds: float) -> None:
    """Ends the command with exit 124 after `seconds`, wherever it waits. 0 takes that back."""

    def on_alarm(number: int, frame: object) -> None:
        raise McpdError(f"timed out after {seconds:g}s", "timeout")

    _signal.signal(_signal.SIGALRM, on_alarm)
    # The alarm rings again, in case the first error is caught by code that expects another.
    _signal.setitimer(_signal.ITIMER_REAL, seconds, 2)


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
        return int(_load("help").answer(words))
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
