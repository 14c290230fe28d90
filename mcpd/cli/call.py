"""`call`, which waits for a tool's result or hands the call to the daemon as a job."""

from mcpd.cli import SESSION, TIMEOUT, Arguments, Command, Option, output, requests
from mcpd.client.connection import Connection
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError


def call(arguments: Arguments) -> int:
    name, *words = requests.with_tool_apart(arguments.words)
    if arguments.wants_help:
        return _help(name, words, as_json=arguments.has("--json"))
    if not words:
        raise McpdError("TOOL is missing; usage: mcpd call NAME TOOL [ARG...]")
    tool = words.pop(0)
    whole, binaries = arguments.get("--args"), arguments.all("--base64")
    given = requests.gather(words, whole, binaries, raw=arguments.has("--raw"))
    answers = requests.answers_from(arguments)
    if arguments.has("--detach"):
        _refuse_output_options(arguments)
    else:
        requests.prepare_output(arguments)
    connection = Connection.open()
    check, verbose = not arguments.has("--no-check"), arguments.has("--verbose")
    params = requests.call_params(connection, name, tool, given, check=check)
    if arguments.has("--detach"):
        job = connection.ask(
            "jobs/start",
            name=name,
            **connection.caller(),
            tool=tool,
            arguments=str(params["arguments"]),
            task="task" in params,
            answers=answers,
            verbose=verbose,
        )
        output.line(jsontext.dumps(job) if arguments.has("--json") else job["id"])
        return 0
    params["_meta"] = {"progressToken": 1}
    result = requests.call_tool(connection, name, params, answers, verbose=verbose)
    return requests.print_result(arguments, tool, result)


def _help(name: str, words: list[str], *, as_json: bool) -> int:
    from mcpd.cli.help import answer
    from mcpd.cli.lists import show_tool

    if words:
        return show_tool(name, words[0], as_json=as_json)
    return answer(["call"])


def _refuse_output_options(arguments: Arguments) -> None:
    for flag in ("--save", "--structured", "--max-output"):
        if arguments.has(flag):
            raise McpdError(f"--detach prints only a job's id; give {flag} to `mcpd job wait`")


COMMANDS = {
    "call": Command(
        call,
        "NAME [TOOL] [ARG...]",
        "call a tool and print its answer",
        "mcpd call time get_current_time timezone=Asia/Tokyo",
        (
            requests.ARGS,
            Option("--base64 KEY=FILE", "send the file's bytes, in base64, as that argument"),
            requests.NO_CHECK,
            *requests.OUTPUT_OPTIONS,
            Option("--detach", "print a job's id and return; see `mcpd job`"),
            SESSION,
            TIMEOUT,
        ),
        "NAME TOOL may also be one word, SERVER__TOOL, as `mcpd tools` prints it.\n\n"
        "arguments:\n"
        "  key=text    gets the type that the tool's schema names; repeat it for an array\n"
        "  key:=JSON   is sent exactly; key:=@FILE reads the JSON from a file\n"
        "  key@FILE    is the file's text; key@- reads stdin\n"
        "  a.b=text    builds an object, as a[b]=text does; a[]=text adds to an array\n\n"
        "`mcpd call NAME TOOL --help` shows that tool's arguments and an example.",
        has_own_help=True,
    )
}
