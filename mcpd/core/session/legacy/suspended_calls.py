"""Puts a legacy server's question to a modern client, which can be asked only through a result.

The client's call is answered with `input_required`, and is *parked*: it goes on at the server. The
client then sends the request again with its answers, and that retry resumes the parked call.

A call can end while it is parked: the server gives up on its question, or exits, or the time runs
out. The client has no open request that could take that outcome, so it is kept for the retry. That
is why this outlives a session.
"""

from functools import partial

from msgspec import Struct

from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge
from mcpd.core.state import QUESTION_TIMEOUT, Call, ClientState
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, own_error
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.jsontext import encode


class _Parked(Struct):
    call: Call
    state: str
    questions: dict[bytes, bytes]  # The open questions, by the server's id.
    shown: list[bytes]  # The ids of the questions, in the order that the client saw.
    outcome: tuple[bool, bytes] | None = None


class SuspendedCalls:
    def __init__(self, table: CallTable) -> None:
        self._table = table
        self._by_state: dict[str, _Parked] = {}
        self._running: dict[Call, _Parked] = {}  # The calls that have no outcome yet.
        self._by_question: dict[bytes, _Parked] = {}
        self._parkings = 0

    @property
    def size(self) -> int:
        return max(len(self._by_question), len(self._running))

    @property
    def awaits_retry(self) -> bool:
        return bool(self._by_state)

    @property
    def _patience(self) -> float:
        return self._table.policy.timeout or QUESTION_TIMEOUT

    def ask(self, call: Call, id: bytes, question: bytes) -> None:
        """A call that is parked already shows the question when it is resumed."""
        if parked := self._running.get(call):
            self._by_question[id] = parked
            parked.questions[id] = question
        else:
            parked = self._park(call, {id: question})
        if call.client.input_closed:
            self._refuse_questions(parked)

    def _park(self, call: Call, questions: dict[bytes, bytes]) -> _Parked:
        table = self._table
        self._parkings += 1
        # The time keeps a state that another router has given out from naming a call of this one.
        state = f"mcpd-{self._parkings}-{table.now:.6f}"
        table.set_deadline(call, table.now + self._patience)
        parked = _Parked(call, state, questions, list(questions))
        self._by_state[state] = self._running[call] = parked
        self._by_question.update(dict.fromkeys(questions, parked))
        table.park(call, bridge.input_required(questions.values(), state))
        return parked

    # The retry

    def awaits(self, call: Call) -> bool:
        """Whether this request is the retry of a parked call."""
        return self._named_by(call) is not None

    def _named_by(self, retry: Call) -> _Parked | None:
        parked = self._by_state.get(string(retry.fields.get("requestState")) or "")
        if not parked or not retry.modern:
            return None
        call = parked.call
        return parked if (call.client, call.method) == (retry.client, retry.method) else None

    def resume(self, retry: Call) -> None:
        table = self._table
        if not (parked := self._named_by(retry)):
            cause = "requestState names no open call of this client; it may have ended long ago"
            table.refuse(retry, cause)
            return
        answers = members(retry.fields.get("inputResponses"))
        self._remove(parked)
        for index, id in enumerate(parked.shown):
            answer = answers.get(bridge.question_key(index), b"")
            if jsonrpc.is_object(answer) and id in parked.questions:
                del parked.questions[id]
                table.answer_server(id, True, answer)
        if parked.outcome:
            table.answer(retry, *parked.outcome)
            self._refuse_questions(parked)
            return
        table.reopen(parked.call, retry)
        if parked.questions:
            self._park(parked.call, parked.questions)

    # Calls that end before their retry

    def on_reply(self, call: Call, ok: bool, body: Json) -> None:
        """The questions stay open, since they may belong to another call of the same client."""
        if parked := self._running.get(call):
            self._keep_outcome(parked, ok, bytes(body))
            self._table.note(
                f"the server has ended a call of {call.client.name} without the answer to its "
                "question; a modern client can hear of that only when it answers"
            )

    def on_timeout(self, call: Call) -> None:
        parked = self._running[call]
        cause = f"no answer to the server's question within {self._patience:g}s"
        self._table.note(f"cancelled a call of {call.client.name}, which gave {cause}")
        self._refuse_questions(parked)
        cure = f"to wait longer, run: mcpd set {self._table.policy.name} timeout=DURATION"
        error = own_error("timeout", f"the call got {cause}; {cure}")
        self._keep_outcome(parked, False, encode(error))

    def on_exit(self, reason: str, message: str) -> None:
        for parked in self._by_state.values():
            parked.questions.clear()  # The next process would mistake their ids.
        self._by_question.clear()
        for parked in list(self._running.values()):
            self._keep_outcome(parked, False, encode(own_error(reason, message)))

    def _keep_outcome(self, parked: _Parked, ok: bool, body: bytes) -> None:
        del self._running[parked.call]
        parked.outcome = (ok, body)
        self._table.retain_bytes(parked.call.client, len(body))
        kept_for = max(self._patience, QUESTION_TIMEOUT)
        self._table.timers.at(self._table.now + kept_for, partial(self._forget, parked.state))

    # Questions and calls that nobody waits for

    def on_withdrawn(self, id: bytes) -> None:
        if parked := self._by_question.pop(id, None):
            del parked.questions[id]

    def on_cancelled(self, call: Call) -> None:
        if parked := self._running.get(call):
            self._forget(parked.state)

    def on_input_closed(self, client: ClientState) -> None:
        for parked in self._of(client):
            self._refuse_questions(parked)

    def drop(self, client: ClientState) -> None:
        for parked in self._of(client):
            self._forget(parked.state)

    def _of(self, client: ClientState) -> list[_Parked]:
        return [parked for parked in self._by_state.values() if parked.call.client is client]

    def _forget(self, state: str) -> None:
        if parked := self._by_state.get(state):
            self._remove(parked)
            self._refuse_questions(parked)

    def _remove(self, parked: _Parked) -> None:
        del self._by_state[parked.state]
        for id in parked.questions:
            self._by_question.pop(id, None)
        if parked.outcome:
            self._table.retain_bytes(parked.call.client, -len(parked.outcome[1]))
        else:
            del self._running[parked.call]

    def _refuse_questions(self, parked: _Parked) -> None:
        error = jsonrpc.error(INTERNAL_ERROR, "the client gave no answer")
        for id in parked.questions:
            self._by_question.pop(id, None)
            self._table.answer_server(id, False, error, own=True)
        parked.questions.clear()
