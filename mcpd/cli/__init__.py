"""Private. The command line. Every shell call pays for these imports, so they are few."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Command, parse
from mcpd.core.errors import EXIT_ERROR, EXIT_INTERRUPTED, EXIT_USAGE, McpdError, suggest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

# Each module has a table `COMMANDS`, and is loaded only for those. The order is that of `--help`.
MODULES = {
    "manage": ("new", "add", "rm", "start", "stop", "restart", "kill", "reload", "socket"),
    "status": ("ls", "status"),
    "call": ("call",),
    "send": ("send",),
    "browse": ("tools", "resources", "prompts", "read", "prompt"),
    "connect": ("connect",),
    "history": ("capture", "logs"),
    "attach": ("attach",),
    "top": ("top",),
    "replay": ("replay",),
    "importing": ("import",),
    "service": ("service",),
    "doctor": ("doctor",),
    "completion": ("completion",),
    "daemon": ("daemon",),
    "tmux": (
        *("new-session", "send-keys", "capture-pane", "has-session"),
        *("kill-session", "list-sessions", "attach-session", "kill-server"),
    ),
}


def load(module: str) -> dict[str, Command]:
    commands: dict[str, Command] = __import__(f"mcpd.cli.{module}", fromlist=["COMMANDS"]).COMMANDS
    return commands


def commands_with(word: str) -> dict[str, Command]:
    """The table of the module whose commands include that first word; empty if there is none."""
    return next((load(module) for module, names in MODULES.items() if word in names), {})


def all_commands() -> dict[str, Command]:
    """By their whole names, such as `daemon run`."""
    return {name: command for module in MODULES for name, command in load(module).items()}


def set_alarm(seconds: float) -> None:
    """Ends the command with exit 124 after `seconds`, wherever it waits. 0 takes that back."""

    def on_alarm(number: int, frame: object) -> None:
        raise McpdError(f"timed out after {seconds:g}s", "timeout")

    _signal.signal(_signal.SIGALRM, on_alarm)
    _signal.setitimer(_signal.ITIMER_REAL, seconds)


def _run(words: list[str]) -> int:
    if words[:1] in (["--version"], ["-V"]):
        from mcpd import __version__

        output.line(f"mcpd {__version__}")
        return 0
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("--help", "-h"):
        from mcpd.cli.help import overview

        return overview(asked=bool(words))
    if not (commands := commands_with(words[0])):
        known = [name for names in MODULES.values() for name in names]
        raise McpdError(f"no command is named '{words[0]}'{suggest(words[0], known)}")
    name = words[0] if words[0] in commands else " ".join(words[:2])
    if name not in commands:
        from mcpd.cli.help import family

        return family(words, commands)
    arguments = parse(name, commands[name], words[name.count(" ") + 1 :])
    if arguments is None:
        from mcpd.cli.help import describe

        return describe(name, commands[name])
    if TIMEOUT in commands[name].options and (seconds := arguments.duration("--timeout")):
        set_alarm(seconds)
    return commands[name].run(arguments) or 0


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    if isinstance(error, BrokenPipeError):
        return 0
    if isinstance(error, McpdError):
        output.complain(str(error))
        return error.exit_code
    if isinstance(error, OSError):
        output.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return EXIT_USAGE
    if os.environ.get("MCPD_DEBUG"):
        raise error
    output.complain(f"internal error: {error!r}; MCPD_DEBUG=1 shows where")
    return EXIT_ERROR


def main() -> "NoReturn":
    sys.set_int_max_str_digits(0)
    words = [os.fsencode(word).decode("utf-8", "surrogateescape") for word in sys.argv[1:]]
    conclude(lambda: _run(words))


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
    os._exit(status)  # tearing the interpreter down would take longer than the call did
