"""`info`, `tools`, `resources`, `prompts`, `read` and `prompt`.

Agents run `tools` often, so what only the other commands need is imported when they run.
"""

import os

from mcpd.cli import JSON, SESSION, TIMEOUT, Arguments, Command, Option, lists, output, requests
from mcpd.cli.requests import ANSWER, ARGS, MAX_OUTPUT, SAVE, VERBOSE, WHOLE, objects_in
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection, caller
from mcpd.schemas.signature import parameters
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError, suggest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# One long signature must not push every description of a long list to the right. So the signatures'
# column may take this many characters in all, or this many in each row.
COLUMN_AREA, COLUMN_WIDTH = 1000, 48

_ARRAY = Option("--json", "print one JSON array")
_RAW = Option("--raw", "add no newline")


def info(arguments: Arguments) -> None:
    from mcpd.cli.ui import descriptions

    name, connection = arguments.words[0], Connection.open()
    if name.startswith("@"):
        text = jsontext.dumps(_group_info(requests.attach(connection, name)))
    else:
        text = connection.ask_text("servers/info", {"name": name, **caller()})
    output.line(text if arguments.has("--json") else descriptions.server(jsontext.loads(text)))


def _group_info(connection: Connection) -> "dict[str, Any]":
    """A group has no process of its own, so this is what it tells a host."""
    result = lists.handshake(connection)
    return {
        **result["serverInfo"],
        "protocol": result["protocolVersion"],
        "capabilities": result["capabilities"],
        "instructions": result.get("instructions"),
    }


def _show_list(arguments: Arguments, method: str, columns: dict[str, str]) -> None:
    """`columns` has the member that stands under each header."""
    items = lists.fetch(arguments.words[0], method)
    if arguments.has("--json"):
        output.line(jsontext.dumps(items))
        return
    rows: list[list[object]] = [
        [*map(item.get, columns.values()), lists.summary(item)]
        for item in map(jsontext.loads, items)
    ]
    tables.print_table([*columns, "DESCRIPTION"], rows)


def tools(arguments: Arguments) -> None:
    name, *tool = requests.with_tool_apart(arguments.words or ["@all"])
    if tool:
        lists.show_tool(name, tool[0], as_json=arguments.has("--json"))
        return
    items = lists.fetch(name, "tools/list")
    if arguments.has("--json"):
        output.line(jsontext.dumps(items))
        return
    rows = [
        [tables.cell(text) for text in (tool.get("name"), parameters(tool), lists.summary(tool))]
        for tool in map(jsontext.loads, items)
    ]
    if rows and os.isatty(output.STDOUT):
        _print_tools_for_people(rows)
        return
    rows.insert(0, ["NAME", "ARGUMENTS", "DESCRIPTION"])
    name_width = max(len(row[0]) for row in rows)
    width = min(max(len(row[1]) for row in rows), max(COLUMN_AREA // len(rows), COLUMN_WIDTH))
    lines = [f"{row[0]:{name_width}}  {row[1]:{width}}  {row[2]}".rstrip() for row in rows]
    output.line("\n".join(lines))


def _print_tools_for_people(rows: list[list[str]]) -> None:
    """Three columns do not fit a window, so each description stands under its signature."""
    from rich.padding import Padding
    from rich.text import Text

    console = tables.console()
    for name, signature, summary in rows:
        console.print(Text.assemble((name, "bold"), signature))
        if summary:
            console.print(Padding(Text(summary, "dim"), (0, 0, 0, 4), expand=False))


def resources(arguments: Arguments) -> None:
    if arguments.has("--templates"):
        columns = {"TEMPLATE": "uriTemplate", "NAME": "name"}
        _show_list(arguments, "resources/templates/list", columns)
    else:
        _show_list(arguments, "resources/list", {"URI": "uri", "NAME": "name"})


def prompts(arguments: Arguments) -> None:
    if len(arguments.words) == 1:
        _show_list(arguments, "prompts/list", {"NAME": "name"})
    else:
        _show_prompt(arguments)


def _show_prompt(arguments: Arguments) -> None:
    from mcpd.cli.ui import descriptions

    name, wanted = arguments.words[:2]
    text = lists.find(name, "prompt", wanted)
    if arguments.has("--json"):
        output.line(jsontext.dumps([text]))
    else:
        definition = jsontext.loads(text)
        output.line(descriptions.prompt(name, definition, objects_in(definition, "arguments")))


def _request(arguments: Arguments, method: str, params: dict[str, object]) -> str:
    answers, verbose = requests.answers_from(arguments), arguments.has("--verbose")
    requests.prepare_output(arguments)
    connection = requests.attach(Connection.open(), arguments.words[0], verbose=verbose)
    return requests.request(connection, method, params, answers, verbose=verbose)


def read(arguments: Arguments) -> None:
    from mcpd.cli.ui.content import Printer

    uri = arguments.words[1]
    text = _request(arguments, "resources/read", {"uri": uri})
    parts = objects_in(jsontext.loads(text), "contents")
    blocks = [{"type": "resource", "resource": part} for part in parts]
    with Printer(arguments, uri.rpartition("/")[2]) as printer:
        if arguments.has("--json"):
            printer.json(text, blocks)
        else:
            printer.resource(blocks)


def _flat(given: requests.Given) -> dict[str, str]:
    """The arguments of a prompt, which are not nested and have no types."""
    arguments: dict[str, str] = {}
    for key, form, value in given:
        if form == "object":
            arguments.update(jsontext.members(value))
        else:
            arguments[key] = jsontext.Verbatim(value) if form == "json" else value
    return arguments


def prompt(arguments: Arguments) -> None:
    from mcpd.cli.ui.content import Printer

    if arguments.wants_help:
        _show_prompt(arguments)
        return
    server, name, *words = arguments.words
    given = _flat(requests.gather(words, arguments.get("--args")))
    try:
        text = _request(arguments, "prompts/get", {"name": name, "arguments": given})
    except McpdError as error:
        if error.reason == "server_error":
            from mcpd.cli import candidates

            known = list(candidates.prompts(server))
            if known and name not in known:
                hint = f"{server} lists no prompt '{name}'{suggest(name, known)}"
                raise McpdError(f"{error}\n{hint}", error.reason) from None
        raise
    messages = objects_in(jsontext.loads(text), "messages")
    blocks = []
    for message in messages:
        block = message["content"] if isinstance(message.get("content"), dict) else {}
        if block.get("type") == "text" and len(messages) > 1:
            block = block | {"text": f"{message.get('role')}: {block.get('text')}"}
        blocks.append(block)
    with Printer(arguments, name) as printer:
        if arguments.has("--json"):
            printer.json(text, blocks)
        else:
            printer.blocks(blocks)


COMMANDS = {
    "info": Command(
        info,
        "NAME",
        "show a server's version, protocol, capabilities and instructions",
        "mcpd info time",
        (JSON, SESSION, TIMEOUT),
    ),
    "tools": Command(
        tools,
        "[NAME] [TOOL]",
        "list tools with their signatures, or show one tool in full",
        "mcpd tools time get_current_time",
        (_ARRAY, SESSION, TIMEOUT),
        "With no NAME, it lists the tools of all servers, as `mcpd tools @all` does.\n"
        "A name from that list, SERVER__TOOL, may stand for NAME TOOL.",
    ),
    "resources": Command(
        resources,
        "NAME",
        "list a server's resources",
        "mcpd resources demo",
        (Option("--templates", "list its resource templates"), _ARRAY, SESSION, TIMEOUT),
    ),
    "prompts": Command(
        prompts,
        "NAME [PROMPT]",
        "list a server's prompts, or show one prompt's arguments",
        "mcpd prompts demo greet",
        (_ARRAY, SESSION, TIMEOUT),
    ),
    "read": Command(
        read,
        "NAME URI",
        "print a resource",
        "mcpd read demo demo://about",
        (WHOLE, _RAW, SAVE, MAX_OUTPUT, ANSWER, VERBOSE, SESSION, TIMEOUT),
    ),
    "prompt": Command(
        prompt,
        "NAME PROMPT [ARG...]",
        "print a prompt",
        "mcpd prompt demo greet name=world",
        (ARGS, WHOLE, SAVE, MAX_OUTPUT, ANSWER, VERBOSE, SESSION, TIMEOUT),
        "`mcpd prompt NAME PROMPT --help` shows that prompt's arguments and an example.",
        has_own_help=True,
    ),
}
