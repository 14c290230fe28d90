"""Explains a call that has failed only because the process's handshake was not its caller's own.

That happens where the user has named one server for everybody, and to a shell that speaks to a
host's process.
"""

from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.state import Call, Policy
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, MISSING_CAPABILITY
from mcpd.wire.jsonrpc import Json, build, members, string
from mcpd.wire.jsontext import encode

# The Python SDK says this when a tool returns `input_required` in a legacy session.
_INVALID_RESULT = "Handler returned an invalid result"


def cure(policy: Policy) -> str:
    """What to add to the error, where the share mode is its cause."""
    if not policy.is_for_everybody:
        return ""
    return f"; to give each client its own handshake, run: mcpd set {policy.name} share=auto"


def may_go_modern(table: CallTable, call: Call) -> bool:
    """Whether this call could be sent again to another process, in the modern era."""
    policy = table.policy
    has_choice = policy.protocol == "auto" and not policy.wants_modern
    return has_choice and call.modern and call.client.any_process


def on_legacy_error(table: CallTable, call: Call, error: Json) -> Json | None:
    """The error to give for a modern call, or None if the call is held to be sent again."""
    fields, client, policy = members(error), call.client, table.policy
    code, message = jsonrpc.decode(fields.get("code")), string(fields.get("message"))
    was_refused = code == MISSING_CAPABILITY
    if policy.wants_modern or not (
        was_refused or (code, message) == (INTERNAL_ERROR, _INVALID_RESULT)
    ):
        return error
    if was_refused and may_go_modern(table, call):
        table.recall(call)
        call.upstream_id = b""
        client.hold_for_modern_era()
        table.hold(call)
        table.notify(events.ModernEraNeeded(client))
        return None
    advice = cure(policy) or "; --session LABEL gives a shell a process of its own"
    if policy.protocol != "auto":
        advice = f"; to let mcpd choose the era, run: mcpd set {policy.name} protocol=auto"
    text = f"{message} (this process runs in the legacy era{advice})"
    return build(fields | {"message": encode(text)})
