"""The rules of the Python API, with no I/O, so that `Client` and `AsyncClient` have the same ones.

An errand is a generator. It yields what has to be done at a server, is resumed with the `Reply`
that came of it, and returns the method's value or raises its `McpdError`.
"""

import json
from _json import encode_basestring_ascii, make_encoder
from collections.abc import Callable, Generator, Mapping
from math import inf
from typing import Any, NamedTuple, TypeVar

from mcpd.client.connection import session_label
from mcpd.client.conversation import Message
from mcpd.client.requester import result_of
from mcpd.core.task_follower import Follower, Reply, Request, needs_modern_task
from mcpd.wire import jsontext
from mcpd.wire.errors import METHOD_NOT_FOUND, McpdError, from_reply
from mcpd.wire.jsontext import Verbatim
from mcpd.wire.pager import Pages

T = TypeVar("T")
Object = dict[str, Any]
OnMissed = Callable[[int, int], None]

# This is the encoder that `json.dumps(allow_nan=False)` would make anew for each call. A mapping
# that holds itself ends in a RecursionError, like one that is too deep.
_encode = make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", False, False, False
)
_REFUSED = f"MCP error {METHOD_NOT_FOUND}:"


class Follow(NamedTuple):
    """Take the follower's steps, from that reply to the last."""

    follower: Follower
    first: Reply
    # A modern task needs a second process if the client's own is in the legacy era. That takes a
    # connection of its own, so that the client's other calls stay where they are.
    needs_any_process: bool = False


# A method and its params. Unlike with a `Request`, those may be JSON text already.
Asked = tuple[str, object]
Errand = Generator[Asked | Follow, Reply, T]


def label(session: str | None) -> str | None:
    if session == "":
        raise McpdError("a session needs a label, and this one is empty")
    return session or session_label()


def time_limit(own: float | None, default: float | None) -> float | None:
    """The seconds that a method may take. Zero and infinity stand for no limit."""
    seconds = default if own is None else own
    return None if seconds in (0, inf) else seconds


def own_error(error: OSError | jsontext.BadJson) -> McpdError:
    if isinstance(error, TimeoutError):
        return McpdError("timed out", "timeout")
    if isinstance(error, jsontext.BadJson):
        return McpdError(f"cannot read the reply: {error}", "server_error")
    return McpdError(f"cannot reach the daemon: {error}", "daemon_exited")


def tools() -> Errand[list[Object]]:
    pages = Pages("tools/list")
    while pages.params is not None:
        pages.add_text(result_of((yield "tools/list", pages.text_params())))
    return [jsontext.loads(tool) for tool in pages.text_items()]


def call(tool: str, arguments: Mapping[str, Any] | None) -> Errand[Object]:
    name = encode_basestring_ascii(str(tool))
    params = Verbatim(f'{{"name":{name},"arguments":{_object_json(arguments or {})}}}')
    reply = yield "tools/call", params
    if not reply.ok or _REFUSED in reply.body:
        reply = yield from _as_task(tool, Request("tools/call", jsontext.members(params)), reply)
    result = jsontext.loads(result_of(reply))
    if not isinstance(result, dict):
        raise McpdError(f"the result of {tool} is no object", "server_error")
    if result.get("isError") is True:
        raise McpdError(_text_of(result) or f"{tool} failed, and gave no reason", "tool_error")
    return result


def _as_task(tool: str, request: Request, reply: Reply) -> Errand[Reply]:
    """Takes a call that has failed, and makes it again if its tool runs only as a task."""
    if _is_refusal(reply) and (yield from _requires_task(tool)):
        request.params["task"] = {}
        reply = yield request
    if "task" in request.params or needs_modern_task(reply):
        reply = yield Follow(Follower(request), reply)
        if needs_modern_task(reply):
            reply = yield Follow(Follower(request), reply, needs_any_process=True)
    return reply


def _object_json(value: Mapping[str, Any]) -> str:
    try:
        return "".join(_encode(dict(value), 0))
    except (TypeError, ValueError, RecursionError) as error:
        raise McpdError(f"the message is no JSON object: {error}") from None


def _is_refusal(reply: Reply) -> bool:
    """Whether a legacy server may have refused a call, before it ran, for not being a task.

    The specification says METHOD_NOT_FOUND. The TypeScript SDK words that as a tool's error.
    """
    if not reply.ok:
        return jsontext.member(reply.body, "code") == str(METHOD_NOT_FOUND)
    return _REFUSED in reply.body and jsontext.member(reply.body, "isError") == "true"


def _requires_task(name: str) -> Errand[bool]:
    try:
        listed = yield from tools()
    except McpdError:
        return False  # The call's own error says more than that of the list.
    execution = next((tool.get("execution") for tool in listed if tool.get("name") == name), None)
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def _text_of(result: Object) -> str:
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    return "\n".join(str(b["text"]) for b in blocks if isinstance(b, dict) and "text" in b)


# What `send` and `capture` take and give


def checked_message(message: Mapping[str, Any] | str) -> Message:
    text = message if isinstance(message, str) else _object_json(message)
    try:
        jsontext.check(text)
        fields = jsontext.members(jsontext.one_line(text))
    except ValueError as error:
        raise McpdError(f"the message is no JSON object: {error}") from None
    if not fields.get("method", "").startswith('"'):
        raise McpdError("a message needs a method, as a string")
    if not jsontext.is_id(fields.get("id", "0")):
        raise McpdError("an id is a string or a number")
    if fields.get("params", "{")[0] not in "{n":
        raise McpdError("params must be an object")
    return Message(fields)


def whole_reply(answer: Message) -> Object:
    """The server's own error is a reply like any other, and one of mcpd's is raised."""
    reply = {key: jsontext.loads(value) for key, value in answer.fields.items()}
    if "error" in reply and (error := from_reply(reply["error"])).reason != "server_error":
        raise error
    return reply


def capture_entry(line: bytes, on_missed: OnMissed | None) -> Object | None:
    """Reads a line of the answer to `capture/read`. None is the end, and {} a line to skip."""
    match jsontext.loads(line.decode()):
        case {"method": "capture/entry", "params": entry}:
            return dict(entry)
        case {"method": "capture/missed", "params": missed} if on_missed:
            on_missed(missed["first"], missed["last"])
        case {"error": error}:
            raise McpdError(error["message"], error["data"]["reason"])
        case {"result": _}:
            return None
    return {}
