"""Starts, watches, answers and cancels jobs."""

import time
from typing import Any

from msgspec import Struct, structs

from mcpd.core.task_follower import Request
from mcpd.daemon.clients.attachment import new_client
from mcpd.daemon.clients.base import AttachAnywhere
from mcpd.daemon.clients.group import GroupClient
from mcpd.daemon.clients.job import JobRecord
from mcpd.daemon.control.connection import Control, Named, Nothing, method
from mcpd.schemas import arguments
from mcpd.wire import jsonrpc, jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim, encode

_CAPABILITIES = b'{"elicitation":{"form":{},"url":{}}}'

# An object, or its JSON as a string, in which long numbers keep their digits.
Object = dict[str, Any] | str


def _json_of(value: Object) -> Verbatim:
    text = value if isinstance(value, str) else jsontext.dumps(value)
    return Verbatim(arguments.checked_json("", "object", text))


def _summary(job: JobRecord) -> dict[str, object]:
    return {
        "id": job.id,
        "server": job.server,
        "tool": job.tool,
        "state": job.state,
        **job.progress,
        "seconds": round((job.ended or time.time()) - job.started, 3),
    }


def _detail(job: JobRecord) -> dict[str, object]:
    detail = _summary(job)
    if job.outcome:
        ok, body = job.outcome
        detail["result" if ok else "error"] = Verbatim(body.decode())
    elif job.questions:
        number, question = next(iter(job.questions.items()))
        detail |= {"question": Verbatim(question.params), "number": number}
    return detail


class Start(Named, kw_only=True):
    tool: str
    arguments: Object = {}
    task: bool = False
    answers: list[Object] = []
    verbose: bool = False


async def _attacher(control: Control, params: Start) -> AttachAnywhere:
    """The function that will make the job a client of its server or group."""
    caller = structs.replace(params.caller(), any_process=True, is_job=True)
    client = new_client(_CAPABILITIES)
    if params.name.startswith("@"):
        group = await control.registry.group(params.name, params.cwd)
        return lambda sink: GroupClient(group, sink, caller, client)
    server = await control.server(params)
    if server.refusal_reason:
        raise McpdError(server.refusal_reason, "server_unavailable")
    return lambda sink: server.attach(sink, caller, client, control.leases.instance(server, caller))


@method("jobs/start", Start)
async def start(control: Control, params: Start) -> object:
    request = Request("tools/call", {"name": params.tool, "arguments": _json_of(params.arguments)})
    request.params["_meta"] = {"progressToken": 1}
    if params.task:
        request.params["task"] = {}
    answers = [str(_json_of(answer)) for answer in params.answers]
    attach = await _attacher(control, params)
    job = control.registry.jobs.start(params.name, attach, request, answers, params.verbose)
    return _summary(job.record)


@method("jobs/list", Nothing)
async def list_jobs(control: Control, params: Nothing) -> object:
    return {"jobs": [_summary(job.record) for job in control.registry.jobs.by_id.values()]}


class Identified(Struct):
    id: str


@method("jobs/get", Identified)
async def get(control: Control, params: Identified) -> object:
    return _detail(control.registry.jobs.get(params.id).record)


class Wait(Identified):
    logs_seen: int = 0


@method("jobs/wait", Wait)
async def wait(control: Control, params: Wait) -> object:
    """A slow reader gets only the latest progress, and the log messages that are still kept."""
    running = control.registry.jobs.get(params.id)
    job, logs_seen, progress_seen = running.record, params.logs_seen, None
    running.waiters.add(control.woken)
    try:
        while not control.peer.is_closed:
            lines = [jsonrpc.notification("jobs/log", log) for log in job.logs_after(logs_seen)]
            if job.progress != progress_seen and job.state == "working":
                lines.append(jsonrpc.notification("jobs/progress", encode(job.progress)))
            logs_seen, progress_seen = job.logs_heard, dict(job.progress)
            control.repeat_after_upgrade("jobs/wait", Wait(params.id, logs_seen))
            if lines:
                await control.notify(lines)
            elif job.state == "working":
                control.woken.clear()
                await control.woken.wait()
            else:
                break
    finally:
        running.waiters.discard(control.woken)
    return _detail(job) | {"logs_seen": logs_seen}


class Answer(Identified):
    content: Object = {}
    decline: bool = False
    number: int | None = None


@method("jobs/answer", Answer)
async def answer(control: Control, params: Answer) -> object:
    job = control.registry.jobs.get(params.id)
    record = job.record
    if not record.questions:
        raise McpdError(f"job {record.id} has no open question; its state is {record.state}")
    number = next(iter(record.questions)) if params.number is None else params.number
    job.answer(number, None if params.decline else _json_of(params.content))
    return _summary(record)


@method("jobs/cancel", Identified)
async def cancel(control: Control, params: Identified) -> object:
    job = control.registry.jobs.get(params.id)
    await job.cancel()
    return _summary(job.record)
