"""`job ls`, `job wait`, `job answer` and `job cancel`. `call --detach` starts a job."""

from typing import Any

from mcpd.cli import JSON, TIMEOUT, Arguments, Command, Option, output, requests
from mcpd.cli.ui import tables
from mcpd.cli.ui.interaction import Interaction
from mcpd.client.connection import Connection
from mcpd.schemas.answers import check_answer, take_next
from mcpd.schemas.arguments import build
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_QUESTION, McpdError, from_reply


def _connect(id: str) -> Connection:
    """A new daemon would have no jobs, so none is started."""
    if connection := Connection.existing():
        return connection
    raise McpdError(f"there is no job '{id}': no daemon runs, and a job ends with its daemon")


def ls(arguments: Arguments) -> None:
    connection = Connection.existing()
    jobs = connection.ask("jobs/list")["jobs"] if connection else []
    if arguments.has("--json"):
        output.line(jsontext.dumps(jobs))
        return
    rows = [
        [*(job[key] for key in ("id", "server", "tool", "state")), *_figures(job)] for job in jobs
    ]
    tables.print_table(["ID", "SERVER", "TOOL", "STATE", "TIME", "PROGRESS"], rows)


def _figures(job: dict[str, Any]) -> list[str | None]:
    words = []
    if job["progress"] is not None:
        total = f"/{job['total']:.10g}" if job["total"] else ""
        words.append(f"{job['progress']:.10g}{total}")
    if job["message"]:
        words.append(job["message"])
    return [tables.duration(job["seconds"]), " ".join(words) or None]


def wait(arguments: Arguments) -> int:
    id = arguments.words[0]
    answers = requests.answers_from(arguments)
    requests.prepare_output(arguments)
    interaction = Interaction([], arguments.has("--verbose"))
    connection = _connect(id)
    job = _await_end_or_question(connection, id, interaction, 0)
    while "question" in job and answers:
        content = take_next(answers, job["question"])
        connection.ask("jobs/answer", id=id, number=job["number"], content=content)
        job = _await_end_or_question(connection, id, interaction, int(job["logs_seen"]))
    if "question" in job:
        output.line_if_read(job["question"])
        output.complain(f"job {id} has a question; run: mcpd job answer {id} KEY=VALUE...")
        return EXIT_QUESTION
    if jsontext.loads(job["state"]) == "cancelled":
        raise McpdError(f"job {id} was cancelled", "cancelled")
    if "error" in job:
        raise from_reply(jsontext.loads(job["error"]))
    return requests.print_result(arguments, jsontext.loads(job["tool"]), job["result"])


def _await_end_or_question(
    connection: Connection, id: str, interaction: Interaction, logs_seen: int
) -> dict[str, jsontext.Verbatim]:
    def show(method: str, params: str) -> None:
        is_log = method == "jobs/log"
        interaction.show("notifications/message" if is_log else "notifications/progress", params)

    try:
        params = {"id": id, "logs_seen": logs_seen}
        return jsontext.members(connection.ask_text("jobs/wait", params, show))
    except McpdError as error:
        if error.reason == "timeout":
            raise McpdError(f"{error}; job {id} goes on", "timeout") from None
        raise
    finally:
        interaction.close()


def answer(arguments: Arguments) -> None:
    id, *words = arguments.words
    given = requests.gather(words, arguments.get("--args"))
    if given and arguments.has("--decline"):
        raise McpdError("--decline gives no answer, so it takes no arguments")
    connection = _connect(id)
    job = connection.ask("jobs/get", id=id)
    if "question" not in job:
        raise McpdError(f"job {id} has no open question; its state is {job['state']}")
    if arguments.has("--decline"):
        connection.ask("jobs/answer", id=id, number=job["number"], decline=True)
        return
    question = job["question"] if isinstance(job["question"], dict) else {}
    schema = question.get("requestedSchema", {})
    content, warnings = build(given, schema, check=not arguments.has("--no-check"))
    if not arguments.has("--no-check"):
        check_answer(jsontext.loads(content), schema)
    for warning in warnings:
        output.complain(warning)
    connection.ask("jobs/answer", id=id, number=job["number"], content=str(content))


def cancel(arguments: Arguments) -> None:
    id = arguments.words[0]
    state = _connect(id).ask("jobs/cancel", id=id)["state"]
    if state != "cancelled":
        output.complain(f"job {id} had already {state}; `mcpd job wait {id}` has its result")


COMMANDS = {
    "job ls": Command(
        ls, "", "list the jobs that `call --detach` has started", "mcpd job ls", (JSON, TIMEOUT)
    ),
    "job wait": Command(
        wait,
        "ID",
        "wait for a job, and print its answer",
        "mcpd job wait j3fa9c1",
        (*requests.OUTPUT_OPTIONS, TIMEOUT),
        "It prints and exits as `call` would have. If the server has asked something, it prints\n"
        "the question as JSON and exits 5. --timeout and Ctrl-C leave the job running.",
    ),
    "job answer": Command(
        answer,
        "ID [ARG...]",
        "answer a job's question",
        "mcpd job answer j3fa9c1 name=Ada",
        (Option("--decline", "decline the question"), requests.ARGS, requests.NO_CHECK, TIMEOUT),
        "The arguments are as for `call`. The question's defaults fill in what they leave out.",
    ),
    "job cancel": Command(cancel, "ID", "cancel a job", "mcpd job cancel j3fa9c1", (TIMEOUT,)),
}
