"""`call`."""

import os

from mcpd import paths
from mcpd.cli import output, values
from mcpd.cli.options import TIMEOUT, Arguments, Command, Option
from mcpd.cli.requests import CAPABILITIES, request
from mcpd.connection import Connection, current_directory
from mcpd.core import jsontext
from mcpd.core.errors import EXIT_ERROR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ARGS = Option("--args JSON", "the whole arguments object; - reads it from stdin")
ANSWER = Option("--answer JSON", "accept an elicitation with this content")
SAVE = Option("--save DIR", "write image, audio and blob blocks to files in DIR")
WHOLE = Option("--json", "print the whole result on one line")


def answer_from(arguments: Arguments) -> str | None:
    answer = arguments.get("--answer")
    return None if answer is None else values.exact_object(answer, "--answer")


def save_folder(arguments: Arguments) -> str | None:
    """Made before the call, whose result would be lost if that failed."""
    if folder := arguments.get("--save"):
        paths.make_folder(os.path.abspath(folder))
    return folder


def objects_in(result: "Any", key: str) -> "list[dict[str, Any]]":
    items = result.get(key) if isinstance(result, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def typed_arguments(
    connection: Connection, name: str, tool: str, given: dict[str, str]
) -> dict[str, str]:
    texts = {key: value for key, value in given.items() if isinstance(value, values.Text)}
    params = {"name": name, "cwd": current_directory(), "tool": tool, "texts": texts}
    typed = jsontext.members(connection.ask_text("tools/arguments", params))["arguments"]
    return {**given, **jsontext.members(typed)}


def call(arguments: Arguments) -> int:
    name, tool, *words = arguments.words
    given = values.gather(words, arguments.get("--args"))
    answer, folder = answer_from(arguments), save_folder(arguments)
    connection = Connection.open()
    params = {
        "name": tool,
        "arguments": typed_arguments(connection, name, tool, given),
        "_meta": {"progressToken": 1},
    }
    connection.attach(name, capabilities=CAPABILITIES)
    text = request(connection, "tools/call", {**params}, answer)
    result = jsontext.loads(text)
    failed = isinstance(result, dict) and result.get("isError") is True
    blocks = objects_in(result, "content")
    target = output.STDERR if failed else output.STDOUT
    texts = [str(block.get("text", "")) for block in blocks if block.get("type") == "text"]
    if arguments.has("--json"):
        output.line_if_read(text)
    elif not texts and isinstance(result, dict) and "structuredContent" in result:
        output.line_if_read(jsontext.members(text)["structuredContent"], target)
    else:
        for part in texts or ([f"{tool} failed, and gave no reason"] if failed else []):
            output.line_if_read(part, target)
    if others := [block for block in blocks if block.get("type") != "text"]:
        from mcpd.cli.content import handle_other

        handle_other(others, folder, tool, quiet=arguments.has("--json"))
    return EXIT_ERROR if failed else 0


COMMANDS = {
    "call": Command(
        call,
        "NAME TOOL [ARG...]",
        "call a tool and print its answer",
        "mcpd call time get_current_time timezone=Asia/Tokyo",
        (ARGS, WHOLE, SAVE, ANSWER, TIMEOUT),
        "arguments:\n"
        "  key=text   gets the type that the tool's schema names\n"
        "  key:=JSON  is sent exactly\n"
        "  key@FILE   is the file's text; key@- reads stdin",
    )
}
