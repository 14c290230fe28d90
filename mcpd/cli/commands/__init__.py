"""The commands. Each module has a table `COMMANDS`, and is loaded only when one of those runs."""

from mcpd.cli.options import Command

MODULES = {
    "manage": (
        *("new", "add", "set", "rm", "start", "stop", "restart", "kill"),
        *("reload", "socket", "wait"),
    ),
    "trust": ("trust",),
    "status": ("ls", "status"),
    "call": ("call",),
    "job": ("job",),
    "send": ("send",),
    "browse": ("info", "tools", "resources", "prompts", "read", "prompt"),
    "find": ("find",),
    "checks": ("check", "diff", "doctor"),
    "connect": ("connect",),
    "serve": ("serve",),
    "login": ("login", "logout"),
    "history": ("capture", "logs"),
    "live": ("top", "watch", "attach"),
    "replay": ("replay", "mock"),
    "host_import": ("import",),
    "install": ("service", "uninstall"),
    "completion": ("completion",),
    "daemon": ("daemon",),
    "tmux": (
        *("new-session", "send-keys", "capture-pane", "has-session"),
        *("kill-session", "list-sessions", "attach-session", "kill-server"),
    ),
}


def _load(module: str) -> dict[str, Command]:
    commands: dict[str, Command] = __import__(
        f"mcpd.cli.commands.{module}", fromlist=["COMMANDS"]
    ).COMMANDS
    return commands


def commands_with(word: str) -> dict[str, Command]:
    """The table of the module whose commands include that first word; empty if there is none."""
    return next((_load(module) for module, names in MODULES.items() if word in names), {})


def named_by(words: list[str]) -> tuple[str, Command | None]:
    """The command that the first one or two words name, with its whole name."""
    first = words[0] if words else ""
    commands = commands_with(first)
    name = first if first in commands else " ".join(words[:2])
    return name, commands.get(name)


def all_commands() -> dict[str, Command]:
    """By their whole names, such as `daemon run`."""
    return {name: command for module in MODULES for name, command in _load(module).items()}
