"""`--help`, from the commands' tables, and the pages that `mcpd help TOPIC` prints."""

from collections.abc import Iterable

from mcpd.cli import MODULES, Command, all_commands, commands_with, named_by, output
from mcpd.version import VERSION
from mcpd.wire.errors import EXIT_USAGE, McpdError, suggest

TOPICS = {
    "agents": "the page for a coding agent, as an Agent Skill",
    "config": "every key of the config",
}

# The overview must fit into 40 lines, so only the everyday commands get a line each.
EXPLAINED = {
    "Every day": ("import", "new", "add", "ls", "tools", "call", "connect"),
    "Looking after servers": (
        *("status", "logs", "set", "restart", "start", "stop", "kill", "rm", "doctor"),
    ),
}
GROUPS = {
    "explore": ("find", "info", "resources", "read", "prompts", "prompt", "attach"),
    "script": ("send", "wait", "socket", "job"),
    "observe": ("top", "watch", "capture", "check", "diff", "replay", "mock"),
    "access": ("trust", "login", "logout", "serve"),
    "set up": ("reload", "completion", "service", "uninstall"),
    "daemon": ("daemon",),
    "as tmux": MODULES["commands.tmux"][:4],
    "": MODULES["commands.tmux"][4:],
}


def answer(words: list[str]) -> int:
    """Answers a command line that runs no command, and returns the exit status."""
    if words[:1] in (["--version"], ["-V"]):
        return _show(f"mcpd {VERSION}", asked=True)
    if words[:1] == ["help"]:
        if words[1:] and words[1] in TOPICS:
            return _show(_page(words[1]), asked=True)
        words = [*words[1:], "--help"]
    if not words or words[0] in ("--help", "-h"):
        return _overview(asked=bool(words))
    name, command = named_by(words)
    if command:
        return _describe(name, command)
    if commands := commands_with(words[0]):
        return _family(words, commands)
    if words[0].startswith("-"):
        raise McpdError(f"{words[0]} is no command, and options come after the command")
    known = [word for first_words in MODULES.values() for word in first_words]
    raise McpdError(f"no command is named '{words[0]}'{suggest(words[0], known)}")


def _page(topic: str) -> str:
    if topic == "config":
        from mcpd.cli.help.config_keys import listing

        return listing()
    from importlib.resources import files

    return files(__name__).joinpath(f"{topic}.md").read_text("utf-8")


def _columns(rows: list[tuple[str, str]]) -> str:
    width = max(len(left) for left, _ in rows)
    return "\n".join(f"  {left:{width}}  {right}" for left, right in rows)


def _show(text: str, asked: bool) -> int:
    output.line(text, output.STDOUT if asked else output.STDERR)
    return 0 if asked else EXIT_USAGE


def _overview(asked: bool) -> int:
    commands = all_commands()
    parts = ["mcpd: tmux for MCP servers\nusage: mcpd COMMAND [ARG...]"]
    for title, names in EXPLAINED.items():
        rows = "\n".join(f"  {name:8} {commands[name].summary}" for name in names)
        parts.append(f"{title}:\n{rows}")
    listed = [(title, _listing(names, commands)) for title, names in GROUPS.items()]
    parts.append(f"Further commands:\n{_columns(listed)}")
    parts.append(
        "`mcpd COMMAND --help` has a command's options and an example.\n"
        "`mcpd help config` lists every setting, and `mcpd help agents` is for agents.\n"
        "`mcpd --version` prints the version."
    )
    return _show("\n\n".join(parts), asked)


def _listing(words: Iterable[str], commands: dict[str, Command]) -> str:
    """A family is shown as `service install|uninstall`."""
    shown = []
    for word in words:
        members = [name.split()[1] for name in commands if name.startswith(f"{word} ")]
        shown.append(f"{word} {'|'.join(members)}".strip())
    return ", ".join(shown)


def _family(words: list[str], commands: dict[str, Command]) -> int:
    """For a word such as `daemon` that lacks its second one."""
    members = {
        name: command for name, command in commands.items() if name.startswith(f"{words[0]} ")
    }
    if words[1:] and words[1] not in ("--help", "-h"):
        known = [name.split()[1] for name in members]
        raise McpdError(f"{words[0]} has no command '{words[1]}'{suggest(words[1], known)}")
    rows = _columns([(name, command.summary) for name, command in members.items()])
    examples = "\n".join(f"  {command.example}" for command in members.values())
    return _show(
        f"usage: mcpd {words[0]} COMMAND\n\n{rows}\n\nexample:\n{examples}", asked=bool(words[1:])
    )


def _describe(name: str, command: Command) -> int:
    usage = f"usage: mcpd {name}"
    if command.options:
        usage += " [OPTION...]"
    parts = [
        f"{usage} {command.usage}".rstrip(),
        f"{command.summary[0].upper()}{command.summary[1:]}.",
    ]
    if command.details:
        parts.append(command.details)
    if command.options:
        rows = [(option.form, option.help) for option in command.options]
        parts.append(f"options:\n{_columns(rows)}")
    parts.append(f"example:\n  {command.example}")
    return _show("\n\n".join(parts), asked=True)
