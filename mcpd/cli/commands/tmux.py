"""tmux's own words, so that `tmux() { mcpd "$@"; }` ports a script."""

from mcpd.cli import TIMEOUT, Arguments, Command, Option, commands_with, output
from mcpd.cli.servers import definitions
from mcpd.cli.servers.reports import all_servers, server_state
from mcpd.client.connection import Connection
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_ERROR, McpdError

_KEYS = dict.fromkeys(("c-m", "c-j", "^m", "enter", "kpenter"), "\n") | {"space": " ", "tab": "\t"}
_CLEARING_KEYS = ("c-u", "c-c")
_DEFAULT_WAIT = 30.0

_TARGET = Option("-t NAME", "the server")


def _target(arguments: Arguments) -> str:
    """tmux's `=NAME` and `NAME:0.0` mean the same here."""
    if not (target := arguments.get("-t")):
        raise McpdError("the server is missing: name it with -t NAME")
    return target.removeprefix("=").partition(":")[0]


def new_session(arguments: Arguments) -> None:
    if not (name := arguments.get("-s")):
        raise McpdError("the name is missing: give it with -s NAME")
    words = arguments.words
    command = ["/bin/sh", "-c", words[0]] if len(words) == 1 else words
    params = definitions.definition(name, command, arguments.all("-e"), arguments.get("-c"))
    from mcpd.cli.servers.start_wait import watching

    connection = Connection.open()
    with watching([name]):
        connection.ask("servers/new", **params, tmux=True)


def send_keys(arguments: Arguments) -> None:
    name = _target(arguments)
    text = ""
    clear = False  # Whether to discard what earlier commands have typed and not sent.
    for word in arguments.words:
        if arguments.has("-l"):
            text += word
        elif word.lower() in _CLEARING_KEYS:
            text = text[: text.rfind("\n") + 1]
            clear = clear or not text
        elif word.lower() in _KEYS:
            text += _KEYS[word.lower()]
        elif not (len(word) == 3 and word.startswith("C-")):  # Other control keys type nothing.
            text += word
    Connection.open().ask("panes/type", name=name, text=text, clear=clear)


def capture_pane(arguments: Arguments) -> None:
    name, wait = _target(arguments), arguments.duration("--timeout")
    wait = _DEFAULT_WAIT if wait is None else wait
    start = arguments.get("-S") or "-"
    if not (start == "-" or (start.isascii() and start.removeprefix("-").isdecimal())):
        raise McpdError(f"-S takes a line number or -, not '{start}'")
    pane = jsontext.members(
        Connection.open().ask_text("panes/read", {"name": name, "timeout": wait})
    )
    # All that was received counts as the visible pane, so no negative start cuts any of it off.
    first = 0 if start.startswith("-") else int(start)
    for message in jsontext.elements(pane["messages"])[first:]:
        output.line(message)
    if pane["settled"] != "true":
        raise McpdError(f"some replies had not come after {wait:g}s", "timeout")


def has_session(arguments: Arguments) -> int:
    name, connection = _target(arguments), Connection.existing()
    if connection and server_state(connection, name):
        return 0
    output.complain(f"can't find session: {name}")
    return EXIT_ERROR


def list_sessions(arguments: Arguments) -> None:
    for server in all_servers():
        form = arguments.get("-F") or f"#S: {server['state']}"
        output.line(form.replace("#{session_name}", server["name"]).replace("#S", server["name"]))


def attach_session(arguments: Arguments) -> int | None:
    attached = Arguments()
    attached.words = [_target(arguments)]
    return commands_with("attach")["attach"].run(attached)


def kill_session(arguments: Arguments) -> int:
    from mcpd.cli.servers.bulk_control import in_turn

    return in_turn(Connection.existing(), "servers/kill", [_target(arguments)])


def kill_server(arguments: Arguments) -> None:
    if connection := Connection.existing():
        connection.ask("panes/kill")


COMMANDS = {
    "new-session": Command(
        new_session,
        "COMMAND...",
        "tmux: run a shell command as a server",
        "mcpd new-session -d -s time 'mcp-server-time'",
        (
            Option("-d", "accepted: a server is always detached"),
            Option("-s NAME", "the server's name"),
            Option("-c DIR", "run in DIR"),
            Option("-e K=V", "set a variable; repeats"),
            Option("-x WIDTH", "accepted: lines never wrap"),
            Option("-y HEIGHT", "accepted: nothing scrolls away"),
            TIMEOUT,
        ),
        options_first=True,
    ),
    "send-keys": Command(
        send_keys,
        "[TEXT...]",
        "tmux: type to a server; C-m or Enter sends the line",
        """mcpd send-keys -t time '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' C-m""",
        (_TARGET, Option("-l", "take every word as text, not as the name of a key"), TIMEOUT),
        options_first=True,
    ),
    "capture-pane": Command(
        capture_pane,
        "",
        "tmux: wait for the replies to what was typed, and print them",
        "mcpd capture-pane -t time -p",
        (
            _TARGET,
            Option("-p", "accepted: it always prints"),
            Option("-J", "accepted: lines never wrap"),
            Option("-S N", "start at message N, from 0; a negative N or - means all"),
            Option("--timeout T", "wait at most T, 30s by default, then print and exit 124"),
        ),
    ),
    "has-session": Command(
        has_session,
        "",
        "tmux: exit 0 if the daemon has that server, else 1",
        "mcpd has-session -t time",
        (_TARGET, TIMEOUT),
    ),
    "kill-session": Command(
        kill_session,
        "",
        "tmux: as kill",
        "mcpd kill-session -t time",
        (_TARGET, TIMEOUT),
    ),
    "list-sessions": Command(
        list_sessions,
        "",
        "tmux: list the servers, one a line",
        "mcpd list-sessions",
        (Option("-F FORMAT", "the line, in which #S or #{session_name} is the name"), TIMEOUT),
    ),
    "attach-session": Command(
        attach_session, "", "tmux: as attach", "mcpd attach-session -t time", (_TARGET,)
    ),
    "kill-server": Command(
        kill_server,
        "",
        "tmux: end the servers that new-session made, and no others",
        "mcpd kill-server",
        (TIMEOUT,),
    ),
}
