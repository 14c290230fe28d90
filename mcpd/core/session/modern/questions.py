"""Puts a modern server's `inputRequests` to a legacy client, as the requests that it knows."""

from collections.abc import Callable
from functools import partial

from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.errors import METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import QUESTIONS


class InputRequests:
    def __init__(self, table: CallTable) -> None:
        self._table = table
        self._asked: dict[Call, list[bytes]] = {}  # Each call has its questions' ids at the client.

    def gather(
        self,
        call: Call,
        questions: Members,
        on_answers: Callable[[Members], None],
        on_error: Callable[[Json], None],
    ) -> None:
        """Calls one of the two in the end, unless the questions are withdrawn first."""
        table, client = self._table, call.client
        asked = self._asked.setdefault(call, [])
        answers: Members = {}

        def on_answer(key: str, ok: bool, body: Json) -> None:
            if not ok:
                self.withdraw(call, "another question of the call failed")
                on_error(body)
                return
            answers[key] = body
            if len(answers) == len(questions):
                on_answers(answers)

        for key, text in questions.items():
            question = members(text)
            method, params = string(question.get("method")) or "", question.get("params", b"")
            needed = QUESTIONS.get(method, method)
            lacking = bridge.lacking_capability(client.capabilities, needed, params)
            if method == "roots/list" and table.policy.roots:
                on_answer(key, True, table.policy.roots)
            elif lacking is not None or client.input_closed:
                cause = f"the server needs {method}, and the client lacks the {lacking or needed}"
                on_answer(key, False, jsonrpc.error(METHOD_NOT_FOUND, f"{cause} capability"))
                return
            else:
                params = _with_elicitation_id(params, f"{call.upstream_id.decode()}-{key}")
                on_this = partial(on_answer, key)
                asked.append(table.ask_client(client, method, params, on_this, call.id))

    def withdraw(self, call: Call, reason: str) -> None:
        """Takes back those of a call's questions that are still open, and forgets the call."""
        for id in self._asked.pop(call, ()):
            self._table.withdraw(call.client, id, reason, call.id if call.is_open else b"")


def _with_elicitation_id(params: Json, id: str) -> Json:
    """A legacy URL elicitation must have an id, and a modern one has none."""
    fields = members(params)
    if string(fields.get("mode")) != "url" or "elicitationId" in fields:
        return params
    return build(fields | {"elicitationId": encode(id)})
