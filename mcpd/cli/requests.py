"""What `call` and its kin share: arguments in, one request, and its result out.

A plain `call` loads this module, which therefore holds only the case in which the next message is
the reply and the reply is text. All else is imported when it happens.
"""

import os

from mcpd import paths
from mcpd.cli import Arguments, Option, output
from mcpd.client.connection import Connection
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# Larger arguments are built here, so that they do not hold up the daemon or travel twice.
MAX_BUILT_BY_DAEMON = 64 << 10

# Each argument's key, form and value, as `mcpd.schemas.arguments` describes them.
Given = list[tuple[str, str, str]]

CAPABILITIES: dict[str, object] = {"elicitation": {}}

ARGS = Option("--args JSON", "the whole arguments object; @FILE reads a file, and - stdin")
ANSWER = Option("--answer JSON", "accept a question with this content; repeat it for the next")
SAVE = Option("--save DIR", "write images, audio and embedded resources to files in DIR")
WHOLE = Option("--json", "print the whole result on one line")
RAW = Option("--raw", "add no newline to the output, and drop no BOM from key@FILE")
STRUCTURED = Option("--structured", "print the result's structuredContent")
VERBOSE = Option("-v, --verbose", "show the server's log messages on stderr")
NO_CHECK = Option("--no-check", "send keys that the schema does not list, without a word")
MAX_OUTPUT = Option("--max-output SIZE", "print that much, like 6KB, and save the whole to a file")
OUTPUT_OPTIONS = (WHOLE, STRUCTURED, RAW, SAVE, MAX_OUTPUT, ANSWER, VERBOSE)


# Arguments in


def with_tool_apart(words: list[str]) -> list[str]:
    """A first word like `SERVER__TOOL` is a tool of `@all`, unless a server has that name."""
    name = words[0]
    names_tool_next = len(words) > 1 and not {"=", "@"}.intersection(words[1])
    if "__" not in name or name.startswith("@") or names_tool_next:
        return words
    from mcpd.cli.servers.reports import server_state

    with Connection.open() as connection:
        return words if server_state(connection, name) else ["@all", *words]


def gather(
    words: "Sequence[str]", whole: str | None, binaries: "Sequence[str]" = (), *, raw: bool = False
) -> Given:
    """`whole` is the value of `--args`, and `binaries` are those of `--base64`."""
    given: Given = []
    if whole is not None:
        given.append(("", "object", _json_object(whole, "--args")))
    for word in words:
        key, separator, rest = _split(word)
        if separator == "=":
            given.append((key, "text", rest))
        elif separator == ":=":
            given.append((key, "json", json_value(rest, key)))
        else:
            from mcpd import inputs

            given.append((key, "string", inputs.read_argument(rest, key, raw=raw)))
    for word in binaries:
        from mcpd import inputs

        key, _, source = word.partition("=")
        if not key or not source:
            raise McpdError(f"--base64 takes KEY=FILE, not '{word[:80]}'")
        given.append((key, "string", inputs.read_base64(source)))
    return given


def _split(word: str) -> tuple[str, str, str]:
    """At the first separator, so that `to=a@b.org` is text."""
    try:
        word.encode()
    except UnicodeEncodeError:
        raise McpdError("an argument is not valid UTF-8") from None
    found = [
        (word.find(separator), separator) for separator in (":=", "=", "@") if separator in word
    ]
    if not found or min(found)[0] == 0 or word.startswith('{"'):
        hint = "; a whole object goes in --args" if word.startswith(("{", "@")) else ""
        raise McpdError(
            f"'{word[:80]}' is no argument: write key=text, key:=JSON or key@FILE{hint}"
        )
    return word.partition(min(found)[1])


def json_value(text: str, what: str) -> str:
    """Takes JSON or `@FILE`, and returns JSON on one line. It travels as a string, not bare."""
    if text.startswith("@"):
        from mcpd import inputs

        what = f"{what} ({text})"
        text = inputs.read_json(text[1:], what)
    elif not text.isascii():
        from mcpd.wire.text import without_bom

        text = without_bom(text)
    try:
        jsontext.check(text)
    except jsontext.BadJson as bad:
        raise McpdError(f"{what} is not valid JSON: {bad} at {bad.place(text)}") from None
    return str(jsontext.one_line(text))


def _json_object(text: str, what: str) -> str:
    value = json_value("@-" if text == "-" else text, what)
    if not value.startswith("{"):
        raise McpdError(f"{what} must be a JSON object")
    return value


def answers_from(arguments: Arguments) -> list[str]:
    return [_json_object(text, "--answer") for text in arguments.all("--answer")]


# One request


def call_params(
    connection: Connection,
    name: str,
    tool: str,
    given: Given,
    *,
    check: bool = True,
    warn: "Callable[[str], None]" = output.complain,
) -> dict[str, object]:
    """The params of `tools/call`, with the arguments built and typed as the tool's schema says."""
    params = {"name": name, **connection.caller(), "tool": tool, "check": check}
    is_small = sum(len(key) + len(value) for key, _, value in given) <= MAX_BUILT_BY_DAEMON
    if is_small:
        params["given"] = given
    built = jsontext.members(connection.ask_text("tools/arguments", params))
    if is_small and "warnings" in built:
        arguments, warnings = built["arguments"], jsontext.loads(built["warnings"])
    else:
        # A daemon of the last release ignores `given`, and so this serves it too.
        from mcpd.schemas.arguments import build

        tools = connection.ask("tools/cached", name=name, **connection.caller())["tools"]
        schema = next((each.get("inputSchema") for each in tools if each["name"] == tool), None)
        arguments, warnings = build(given, schema, check=check)
    for warning in warnings:
        warn(warning)
    if built.get("task") == "true":
        return {"name": tool, "arguments": arguments, "task": {}}
    return {"name": tool, "arguments": arguments}


def attach(
    connection: Connection, name: str, first: object = None, *, verbose: bool = False
) -> Connection:
    capabilities = CAPABILITIES
    if output.can_ask():  # Only a person can open an address.
        capabilities = {"elicitation": {"form": {}, "url": {}}}
    output.tell_notices(connection.attach(name, first, capabilities=capabilities, any_process=True))
    if verbose:
        request(connection, "logging/setLevel", {"level": "debug"}, verbose=True)
    return connection


def request(
    connection: Connection,
    method: str,
    params: dict[str, object],
    answers: "Sequence[str]" = (),
    *,
    verbose: bool = False,
) -> str:
    """The result as JSON text. `answers` accept the server's questions, in turn."""
    connection.send(_message(method, params))
    return _result(connection, method, params, answers, verbose)


def call_tool(
    connection: Connection,
    name: str,
    params: dict[str, object],
    answers: "Sequence[str]",
    *,
    verbose: bool,
) -> str:
    """Attaches to the server, and makes that one call."""
    if verbose:
        attach(connection, name, verbose=True)
        return request(connection, "tools/call", params, answers, verbose=True)
    attach(connection, name, _message("tools/call", params))
    return _result(connection, "tools/call", params, answers, verbose)


def _message(method: str, params: dict[str, object]) -> dict[str, object]:
    message: dict[str, object] = {"jsonrpc": "2.0", "id": 1, "method": method}
    if params:
        message["params"] = params
    return message


def _result(
    connection: Connection,
    method: str,
    params: dict[str, object],
    answers: "Sequence[str]",
    verbose: bool,
) -> str:
    first = connection.receive()
    if "result" in first and "task" not in params:
        return first["result"]
    from mcpd.cli.ui.reply_follower import ReplyFollower

    return ReplyFollower(connection, answers, verbose).finish(method, params, first)


# The result out


def prepare_output(arguments: Arguments) -> None:
    """Runs before the call, whose result would be lost if this failed afterwards."""
    if arguments.has("--json") and arguments.has("--structured"):
        raise McpdError("--json and --structured print different things; give one of them")
    output.size_limit(arguments.get("--max-output"))
    folder = arguments.get("--save")
    if not folder:
        return
    if os.path.isfile(folder):
        raise McpdError(f"--save takes a folder, and {folder} is a file")
    paths.make_folder(os.path.abspath(folder))
    if not os.access(folder, os.W_OK | os.X_OK):
        raise McpdError(f"--save cannot write in {folder}")


def objects_in(result: "Any", key: str) -> "list[dict[str, Any]]":
    items = result.get(key) if isinstance(result, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def print_result(arguments: Arguments, tool: str, text: str) -> int:
    """Prints a tool's result as the output options say, and returns the exit status."""
    result = jsontext.loads(text)
    blocks = objects_in(result, "content")
    is_text = bool(blocks) and all(_says_something(block) for block in blocks)
    has_option = arguments.has("--raw") or arguments.has("--structured")
    limit = output.size_limit(arguments.get("--max-output"))
    fits = not limit or len(text.encode("utf-8", "backslashreplace")) < limit
    if is_text and fits and not has_option and result.get("isError") is not True:
        for line in [text] if arguments.has("--json") else [b.get("text", "") for b in blocks]:
            output.line_if_read(str(line))
        return 0
    from mcpd.cli.ui.content import Printer

    with Printer(arguments, tool) as printer:
        return printer.tool_result(text, result, blocks)


def _says_something(block: "dict[str, Any]") -> bool:
    text = block.get("text")
    return (
        block.get("type") == "text" and isinstance(text, str) and text != "" and not text.isspace()
    )
