"""`call`."""

from mcpd.cli.calls import requests, values
from mcpd.cli.options import SESSION, TIMEOUT, Arguments, Command, Option
from mcpd.client.connection import Connection


def call(arguments: Arguments) -> int:
    name, tool, *words = arguments.words
    if arguments.wants_help:
        from mcpd.cli.calls.lists import show_tool

        return show_tool(name, tool, as_json=arguments.has("--json"))
    files = values.Files(raw=arguments.has("--raw"))
    given = values.gather(words, arguments.get("--args"), files, arguments.all("--base64"))
    answers = requests.answers_from(arguments, files)
    if arguments.has("--detach"):
        from mcpd.cli.calls.detach import detach

        return detach(arguments, given, answers)
    requests.prepare_output(arguments)
    connection = Connection.open()
    check, verbose = not arguments.has("--no-check"), arguments.has("--verbose")
    params = requests.call_params(connection, name, tool, given, check=check)
    params["_meta"] = {"progressToken": 1}
    result = requests.call_tool(connection, name, params, answers, verbose=verbose)
    return requests.print_result(arguments, tool, result)


COMMANDS = {
    "call": Command(
        call,
        "NAME TOOL [ARG...]",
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
        "arguments:\n"
        "  key=text    gets the type that the tool's schema names; repeat it for an array\n"
        "  key:=JSON   is sent exactly; key:=@FILE reads the JSON from a file\n"
        "  key@FILE    is the file's text; key@- reads stdin\n"
        "  a.b=text    builds an object, as a[b]=text does; a[]=text adds to an array\n\n"
        "`mcpd call NAME TOOL --help` shows that tool's arguments and an example.",
        has_own_help=True,
    )
}
