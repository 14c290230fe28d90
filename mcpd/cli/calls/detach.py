"""`call --detach`, which hands a call to the daemon as a job."""

from mcpd.cli import output
from mcpd.cli.calls import requests, values
from mcpd.cli.options import Arguments
from mcpd.client.connection import Connection, caller
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError


def detach(arguments: Arguments, given: values.Given, answers: list[str]) -> int:
    for flag in ("--save", "--structured"):
        if arguments.has(flag):
            raise McpdError(f"--detach prints only a job's id; give {flag} to `mcpd job wait`")
    name, tool = arguments.words[:2]
    connection = Connection.open()
    check = not arguments.has("--no-check")
    params = requests.call_params(connection, name, tool, given, check=check)
    job = connection.ask(
        "jobs/start",
        name=name,
        **caller(),
        tool=tool,
        arguments=str(params["arguments"]),
        task="task" in params,
        answers=answers,
        verbose=arguments.has("--verbose"),
    )
    output.line(jsontext.dumps(job) if arguments.has("--json") else job["id"])
    return 0
