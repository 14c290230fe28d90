"""A command's table, and the one parser that reads it. `--help` and completion read it too."""

import _signal  # type: ignore[import-not-found]

from mcpd.wire.errors import McpdError, suggest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Option:
    def __init__(self, form: str, help: str) -> None:
        """`form` is as `--help` shows it, like `-n, --lines N`. Its last flag names the option."""
        words = form.replace(",", "").split()
        self.form = form
        self.help = help
        self.flags = [word for word in words if word.startswith("-")]
        self.value = None if words[-1] in self.flags else words[-1]


TIMEOUT = Option("--timeout T", "give up after T, like 30s, with exit 124")
SESSION = Option("--session LABEL", "use the process that belongs to LABEL, as MCPD_SESSION does")
JSON = Option("--json", "print JSON")


def set_alarm(seconds: float) -> None:
    """Ends the command with exit 124 after `seconds`, wherever it waits. 0 takes that back."""

    def on_alarm(number: int, frame: object) -> None:
        raise McpdError(f"timed out after {seconds:g}s", "timeout")

    _signal.signal(_signal.SIGALRM, on_alarm)
    # The alarm rings again, in case the first error is caught by code that expects another.
    _signal.setitimer(_signal.ITIMER_REAL, seconds, 2)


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
        self.by_flag = {flag: option for option in options for flag in option.flags}
        self.details = details
        self.options_first = options_first
        self.has_own_help = has_own_help
        self.takes_command = "-- " in usage
        self.positionals = usage.partition("-- ")[0].removesuffix("[").split()
        self.required = [word for word in self.positionals if not word.startswith("[")]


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


def parse(name: str, command: Command, words: list[str]) -> Arguments | None:
    """None if the command's general help was asked for."""
    arguments = read(name, command, words)
    if arguments.wants_help:
        is_specific = command.has_own_help and len(arguments.words) >= len(command.required)
        return arguments if is_specific else None
    if option := arguments.awaited:
        raise McpdError(f"{words[-1]} needs a value: {option.form}")
    _check_count(name, command, arguments)
    return arguments


def read(name: str, command: Command, words: list[str]) -> Arguments:
    """Reads a command line that may be unfinished, as it is when Tab is pressed."""
    arguments, unread = Arguments(), words[::-1]
    while unread and arguments.takes_options:
        word = unread.pop()
        if word in ("--help", "-h") and word not in command.by_flag:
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
    if flag not in command.by_flag:
        raise McpdError(f"{name} has no option {flag}{_advice(command, flag)}")
    option = command.by_flag[flag]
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

    known = [*command.by_flag, "--help"]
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
