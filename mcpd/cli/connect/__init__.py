"""`connect`: stands in for a server on stdin and stdout, and outlives the daemon."""

from mcpd.cli import SESSION, TIMEOUT, Arguments, Command, Option, set_alarm
from mcpd.cli.connect.joiner import Joiner
from mcpd.cli.connect.relay import Relay
from mcpd.cli.servers.definitions import DEFINING, definition_from
from mcpd.wire.errors import McpdError

_SEARCH = Option("--search", "with a @GROUP as NAME: offer only find_tools and call_tool")


def connect(arguments: Arguments) -> None:
    definition = None
    if arguments.command or arguments.has("--url"):
        definition = definition_from(arguments)
    elif unused := [option.flags[-1] for option in DEFINING if arguments.has(option.flags[-1])]:
        raise McpdError(f"{unused[0]} needs a command: mcpd connect NAME {unused[0]} ... -- CMD")
    name = arguments.words[0]
    options: dict[str, object] = {}
    if arguments.has("--search"):
        if not name.startswith("@"):
            raise McpdError("--search is for a group: mcpd connect @all --search")
        options["search"] = True
    relay = Relay(Joiner(name, definition, options))
    set_alarm(0)
    relay.run()


COMMANDS = {
    "connect": Command(
        connect,
        "NAME [-- CMD [ARG...]]",
        "be a shared server on stdin and stdout, for an MCP host",
        "mcpd connect time -- mcp-server-time",
        (*DEFINING, _SEARCH, SESSION, TIMEOUT),
        "With CMD it first does `mcpd new`, with share=auto: hosts share a process if each\n"
        "would have started the same one. "
        "--timeout bounds the start only.",
    )
}
