"""`diff`, which compares a server's tools with the accepted ones or with a file."""

from mcpd import inputs
from mcpd.cli import output
from mcpd.cli.calls import lists, values
from mcpd.cli.options import JSON, SESSION, TIMEOUT, Arguments, Command, Option
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection, caller
from mcpd.schemas import changes
from mcpd.schemas.changes import Change
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_ERROR, McpdError


def diff(arguments: Arguments) -> int:
    name, *file = arguments.words
    accept = arguments.has("--accept")
    if accept and (file or arguments.has("--breaking")):
        raise McpdError("--accept takes all the present tools, so it takes no FILE or --breaking")
    if file:
        found = {name: changes.of_tools(_read_tools(file[0]), _present_tools(name))}
    else:
        found = {server: _since_accepted(server, accept) for server in lists.servers_of(name)}
    entries = [(server, change) for server in found for change in found[server]]
    if arguments.has("--json"):
        output.line_if_read(jsontext.dumps([_as_json(*entry) for entry in entries]))
    else:
        for server, change in entries:
            mark = "BREAKING" if change.is_breaking else "changed "
            tables.print_escaped(
                f"{mark}  {change}" if server == name else f"{mark}  {server}: {change}"
            )
    breaking = sum(change.is_breaking for _, change in entries)
    summary = f"{len(entries) or 'no'} change{'s' * (len(entries) != 1)}"
    if entries:
        summary += " accepted" if accept else f", {breaking or 'none'} breaking"
    if entries and not accept and not file:
        summary += f"; to accept them: mcpd diff {name} --accept"
    output.note(summary)
    is_fault = breaking if arguments.has("--breaking") else entries
    return EXIT_ERROR if is_fault and not accept else 0


def _as_json(server: str, change: Change) -> dict[str, object]:
    tool, what, is_breaking = change
    return {"server": server, "tool": tool, "what": what, "breaking": is_breaking}


def _since_accepted(name: str, accept: bool) -> list[Change]:
    with Connection.open() as connection:
        result = connection.ask("tools/diff", name=name, accept=accept, **caller())
    if result["first"] and not accept:
        output.complain(f"this is the first list of {name}, and it is now the accepted one")
    return [Change(each["tool"], each["what"], each["breaking"]) for each in result["changes"]]


def _present_tools(name: str) -> dict[str, changes.Tool]:
    return changes.by_name(map(jsontext.loads, lists.fetch(name, "tools/list", is_live=True)))


def _read_tools(source: str) -> dict[str, changes.Tool]:
    tools = jsontext.loads(values.Files().json(f"@{source}", "FILE"))
    if not isinstance(tools, list) or len(changes.by_name(tools)) != len(tools):
        raise McpdError(f"{inputs.name_of(source)} is not what `mcpd tools NAME --json` prints")
    return changes.by_name(tools)


COMMANDS = {
    "diff": Command(
        diff,
        "NAME [FILE]",
        "show what has changed in a server's tools",
        "mcpd diff time --accept",
        (
            Option("--breaking", "exit 1 only for a change that can break a caller"),
            Option("--accept", "accept the present tools and instructions"),
            JSON,
            SESSION,
            TIMEOUT,
        ),
        "It compares the tools and the instructions with those that were last accepted, or the\n"
        "tools with FILE, the output of `mcpd tools NAME --json`. Exit 1 if anything has changed.",
    ),
}
