"""The parts of URL elicitation that only the legacy era has: an id for each elicitation, a
notification when it is complete, and an error that asks for one.
"""

from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge
from mcpd.core.state import Call, ClientState
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR
from mcpd.wire.jsonrpc import Json, build, member, members, string

COMPLETE = "notifications/elicitation/complete"


def remember(client: ClientState, params: Json) -> None:
    """Notes that this client has been given the elicitation with these params."""
    if id := string(member(params, "elicitationId")):
        client.expect_completion(id)


def remember_required(client: ClientState, error: Json) -> None:
    for params in bridge.required_elicitations(error):
        remember(client, params)


def tell_complete(table: CallTable, params: Json) -> None:
    id = string(member(params, "elicitationId")) or ""
    line = jsonrpc.notification(COMPLETE, params)
    for client in table.clients:
        if id in client.elicitations or (table.policy.is_exclusive and client.legacy):
            client.on_completion(id)
            table.emit(client, line)


def take_answers(call: Call) -> bytes | None:
    """Makes a plain request of a retry that comes back from the URLs of a server's error.

    Returns the error to give if the user has refused.
    """
    if string(call.fields.get("requestState")) != bridge.URL_REQUIRED_STATE:
        return None
    del call.fields["requestState"]
    answers = members(call.fields.pop("inputResponses", None))
    call.params = build(call.fields)
    if any(string(member(answer, "action")) != "accept" for answer in answers.values()):
        cause = "the server needs the user to open a URL first, and the user has not agreed"
        return jsonrpc.error(INTERNAL_ERROR, cause)
    return None
