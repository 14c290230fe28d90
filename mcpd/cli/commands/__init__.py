"""The commands. Each module has a table `COMMANDS`, and is loaded only when one of those runs."""

from mcpd.cli.options import Command

MODULES = {
    "manage": ("new", "add", "set", "rm", "start", "stop", "restart", "kill", "reload", "socket"),
    "wait": ("wait",),
    "trust": ("trust",),
    "status": ("ls", "status"),
    "call": ("call",),
    "job": ("job",),
    "send": ("send",),
    "browse": ("info", "tools", "resources", "prompts", "read", "prompt"),
    "find": ("find",),
    "check": ("check",),
    "diff": ("diff",),
    "connect": ("connect",),
    "serve": ("serve",),
    "login": ("login", "logout"),
    "history": ("capture", "logs"),
    "attach": ("attach",),
    "top": ("top",),
    "watch": ("watch",),
    "replay": ("replay",),
    "mock": ("mock",),
    "host_import": ("import",),
    "service": ("service",),
    "doctor": ("doctor",),
    "uninstall": ("uninstall",),
    "completion": ("completion",),
    "daemon": ("daemon",),
    "tmux": (
        *("new-session", "send-keys", "capture-pane", "has-session"),
        *("kill-session", "list-sessions", "attach-session", "kill-server"),
    ),
}


def load(module: str) -> dict[str, Command]:
    commands: dict[str, Command] = __import__(
        f"mcpd.cli.commands.{module}", fromlist=["COMMANDS"]
    ).COMMANDS
    return commands


def commands_with(word: str) -> dict[str, Command]:
    """The table of the module whose commands include that first word; empty if there is none."""
    return next((load(module) for module, names in MODULES.items() if word in names), {})


def all_commands() -> dict[str, Command]:
    """By their whole names, such as `daemon run`."""
    return {name: command for module in MODULES for name, command in load(module).items()}
