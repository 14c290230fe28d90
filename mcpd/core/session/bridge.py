"""Rewrites of single messages between the legacy and the modern era."""

import re
from collections.abc import Iterable

from mcpd.core.state import Call, Policy
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, INVALID_PARAMS, MISSING_CAPABILITY, UNSUPPORTED_VERSION
from mcpd.wire.jsonrpc import Json, Members, build, member, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LISTS,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    MODERN_REVISION,
    RESUMABLE,
    TASKS_EXTENSION,
    VERSION_KEY,
)

# This `requestState` marks a call that has ended at the server, and is simply to be sent again.
URL_REQUIRED_STATE = "mcpd-url-required"

# A modern server must not send these two codes.
RESOURCE_NOT_FOUND = -32002
_URL_ELICITATION_REQUIRED = -32042
_CACHEABLE = frozenset({*LISTS, "resources/read"})
_LOCAL_REFERENCE = re.compile(rb'("\$ref"\s*:\s*"#)(?=[/"])')


def fault_in_modern_request(call: Call) -> bytes | None:
    """The error that a modern server would give for this request's `_meta`."""
    version = string(call.meta[VERSION_KEY])
    if version is None:
        return jsonrpc.error(INVALID_PARAMS, f"{VERSION_KEY} must be a string")
    if version != MODERN_REVISION:
        data = {"supported": [MODERN_REVISION], "requested": version}
        return jsonrpc.error(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    if not jsonrpc.is_object(call.capabilities):
        return jsonrpc.error(INVALID_PARAMS, f"_meta lacks the object {CAPABILITIES_KEY}")
    return None


def modern_meta(call: Call, policy: Policy) -> Members:
    """What a legacy or bare client would have put into `_meta`."""
    client = call.client
    capabilities = client.capabilities
    if call.is_about_task:
        extensions = members(member(capabilities, "extensions")) | {TASKS_EXTENSION: b"{}"}
        capabilities = build(members(capabilities) | {"extensions": build(extensions)})
    if policy.roots:
        capabilities = build(members(capabilities) | {"roots": b"{}"})
    meta: Members = {
        VERSION_KEY: encode(MODERN_REVISION),
        CLIENT_INFO_KEY: client.info or policy.client_info,
        CAPABILITIES_KEY: capabilities,
    }
    if client.log_level is not None:
        meta[LOG_LEVEL_KEY] = encode(LOG_LEVELS[client.log_level])
    return meta


def modern_result(method: str, result: Json) -> bytes:
    fields = members(result)
    fields.setdefault("resultType", b'"complete"')
    if method in _CACHEABLE:
        fields.setdefault("ttlMs", b"0")
        fields.setdefault("cacheScope", b'"private"')
    return build(fields)


def modern_outcome(call: Call, ok: bool, body: Json) -> tuple[bool, Json]:
    """A legacy server's result or error, as a modern server would have given it."""
    if ok:
        return True, modern_result(call.method, body)
    error, code = members(body), jsonrpc.error_code(body)
    if code == RESOURCE_NOT_FOUND:
        return False, build(error | {"code": encode(INVALID_PARAMS)})
    if code != _URL_ELICITATION_REQUIRED:
        return False, body
    elicitations = required_elicitations(body)
    if not elicitations or call.method not in RESUMABLE:
        return False, build(error | {"code": encode(INTERNAL_ERROR)})
    if not can_answer(call.capabilities, "elicitation", b'{"mode":"url"}'):
        # The data keeps the URLs, since a user can still open them by hand.
        data = members(error.get("data")) | {"requiredCapabilities": b'{"elicitation":{"url":{}}}'}
        return False, build(error | {"code": encode(MISSING_CAPABILITY), "data": build(data)})
    questions = [input_request("elicitation/create", params) for params in elicitations]
    return True, input_required(questions, URL_REQUIRED_STATE)


def required_elicitations(error: Json) -> list[Json]:
    """The params of the URL elicitations that a legacy server's error asks for."""
    if jsonrpc.error_code(error) != _URL_ELICITATION_REQUIRED:
        return []
    return jsonrpc.elements(member(error, "data", "elicitations"))


def input_request(method: str, params: Json) -> bytes:
    """A legacy server's question, as one of the `inputRequests`."""
    fields = members(params)
    fields.pop("elicitationId", None)
    return build({"method": encode(method), "params": build(fields)})


def question_key(index: int) -> str:
    return f"q{index + 1}"


def input_required(questions: Iterable[bytes], state: str) -> bytes:
    requests = {question_key(index): question for index, question in enumerate(questions)}
    return build(
        {
            "resultType": b'"input_required"',
            "inputRequests": build(requests),
            "requestState": encode(state),
        }
    )


def legacy_tool_list(result: Json, wrapped: set[str]) -> bytes:
    """Legacy output schemas describe objects. `wrapped` learns which ones had to be made so."""
    fields = members(result)
    tools = jsonrpc.elements(fields.get("tools"))
    for index, text in enumerate(tools):
        tool = members(text)
        name, schema = string(tool.get("name")) or "", tool.get("outputSchema", b"")
        if jsonrpc.is_null(schema) or string(member(schema, "type")) == "object":
            wrapped.discard(name)
            continue
        wrapped.add(name)
        moved = _LOCAL_REFERENCE.sub(rb"\1/properties/result", bytes(schema))
        form = b'{"type":"object","properties":{"result":%b},"required":["result"]}'
        tools[index] = build(tool | {"outputSchema": form % moved})
    return build(fields | {"tools": jsonrpc.build_array(tools)})


def legacy_tool_result(result: Json, fields: Members, schema_is_wrapped: bool) -> Json:
    content = fields.get("structuredContent")
    if content is None or (jsonrpc.is_object(content) and not schema_is_wrapped):
        return result
    return build(fields | {"structuredContent": b'{"result":%b}' % content})


def visible_tools(result: Json, policy: Policy) -> bytes:
    fields = members(result)
    tools = jsonrpc.elements(fields.get("tools"))
    shown = [tool for tool in tools if policy.shows(string(member(tool, "name")) or "")]
    return build(fields | {"tools": jsonrpc.build_array(shown)})


def lacking_capability(capabilities: Json, needed: str, params: Json) -> str | None:
    """What a client would have to declare to be asked a question, if it has not done so."""
    declared = member(capabilities, needed)
    if not jsonrpc.is_object(declared):
        return needed
    features, question = members(declared), members(params)
    if needed == "elicitation":
        mode = string(question.get("mode")) or "form"
        # An empty elicitation capability dates from when forms were the only mode.
        modes = features.keys() & {"form", "url"} or {"form"}
        if mode not in modes:
            return f"elicitation.{mode}"
    uses_tools = any(not jsonrpc.is_null(question.get(key)) for key in ("tools", "toolChoice"))
    if needed == "sampling" and uses_tools and "tools" not in features:
        return "sampling.tools"
    return None


def can_answer(capabilities: Json, needed: str, params: Json) -> bool:
    return lacking_capability(capabilities, needed, params) is None
