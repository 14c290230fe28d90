"""Finds the client that a legacy server's question is for.

Such a question does not name the request that caused it. mcpd never guesses, since a wrong guess
would show one client's data to another. It goes by the task that the question names, by the stream
that it came on, or by there being only one client that it can be for.
"""

from functools import partial
from itertools import chain, islice
from math import inf

from msgspec import Struct

from mcpd.core.router.call_table import CallTable
from mcpd.core.session import bridge, handshake_mismatch
from mcpd.core.session.legacy import url_elicitation
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.session.legacy.tasks import LegacyTasks
from mcpd.core.session.record import Question, SessionRecord
from mcpd.core.state import QUESTION_TIMEOUT, Call, CallState, ClientState
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Json
from mcpd.wire.protocol import QUESTIONS, RESUMABLE

MAX_OPEN_QUESTIONS = 1000
MAX_KEPT_QUESTIONS = 100  # The limit is for tasks that nobody follows at the moment.
# Any of a client's calls can carry a question to it, so only its latest few are looked at.
MAX_CARRIERS = 16

_NO_CAUSE_TO_ASK = ("ping", "tasks/get", "tasks/result")


class _Relayed(Struct):
    question: Question
    client: ClientState
    asked_as: bytes
    calls: list[Call]  # Any of these may have caused it.
    review_at: float = inf


class Questions:
    def __init__(self, table: CallTable, tasks: LegacyTasks, suspended: SuspendedCalls) -> None:
        self._table = table
        self._tasks = tasks
        self._suspended = suspended
        self._relayed: dict[bytes, _Relayed] = {}  # Both tables are by the server's id.
        self._kept: dict[bytes, Question] = {}

    def save(self, record: SessionRecord) -> None:
        record.kept_questions = dict(self._kept)

    def load(self, record: SessionRecord) -> None:
        self._kept = dict(record.kept_questions)

    def on_question(self, id: bytes, method: str, params: Json, request: bytes) -> None:
        """`request` is the one on whose stream the question came, if the transport has streams."""
        table = self._table
        question = Question(id, method, bytes(params), self._tasks.named_in(method, params))
        during = table.sent.get(request)
        only_client = next(iter(table.clients), None) if table.policy.is_exclusive else None
        if len(self._relayed) + self._suspended.size >= MAX_OPEN_QUESTIONS:
            self._refuse(question, "too many questions are open")
        elif question.task and self._tasks.is_known(question.task):
            self._ask_follower(question, question.task)
        elif during and during.client is not table.own:
            is_awaited = during.state is not CallState.CANCELLED
            self._ask(question, during.client, [during] if is_awaited else [])
        elif only_client and only_client.legacy:
            # The one client of a process can be asked at any time, as on a direct connection.
            self._ask(question, only_client, self._calls_at_server(only_client), needs_call=False)
        elif question.task:
            self._refuse(question, "its task belongs to no connected client")
        elif not table.callers or (request and not during):
            self._refuse(question, "no client is waiting for a call")
        else:
            self._ask_only_caller(question)

    def _ask_only_caller(self, question: Question) -> None:
        callers = list(islice(self._table.callers, 2))
        if len(callers) > 1:
            callers = _two_that_may_be_asked(self._table)
        if len(callers) == 1:
            (client,) = callers
            self._ask(question, client, self._calls_at_server(client))
        else:
            cause = (
                "several clients have calls in flight, and any of them may be meant; to take one "
                f"client's calls at a time, run: mcpd set {self._table.policy.name} serialize=true"
            )
            self._refuse(question, cause)

    def _calls_at_server(self, client: ClientState) -> list[Call]:
        """The latest of those that have not been cancelled, with the open ones first."""
        calls, sent = chain(reversed(client.calls), reversed(client.parked)), self._table.sent
        running = (call for call in calls if call.is_counted and call.upstream_id in sent)
        return list(islice(running, MAX_CARRIERS))

    def _ask_follower(self, question: Question, task: str) -> None:
        client, call = self._tasks.follower(task)
        if client:
            self._ask(question, client, [call] if call else [], needs_call=False)
        elif len(self._kept) < MAX_KEPT_QUESTIONS:
            self._kept[question.id] = question  # A task outlives the client that has created it.
        else:
            self._refuse(question, "its task belongs to no connected client")

    def on_task_request(self, call: Call) -> None:
        """Whoever asks for a task's result gets the questions that have found no client."""
        if task := self._tasks.awaited_by(call):
            for question in [each for each in self._kept.values() if each.task == task]:
                del self._kept[question.id]
                self._ask_follower(question, task)

    def _ask(
        self, question: Question, client: ClientState, calls: list[Call], needs_call: bool = True
    ) -> None:
        """`calls` are those that may have caused the question, with the open ones first."""
        method, params = question.method, question.params
        if needs_call and not calls:
            self._refuse(question, "no client is waiting for a call")
            return
        is_legacy = not calls or any(not call.modern for call in calls)
        may_relay = is_legacy and not client.input_closed
        needed = QUESTIONS.get(method)
        if may_relay and (not needed or bridge.can_answer(client.capabilities, needed, params)):
            self._relay(question, client, calls)
            if needs_call:
                self._review_later(question.id)
            return
        if not needed:
            self._refuse(question, "the client cannot be asked that", METHOD_NOT_FOUND)
            return
        for call in calls:
            may_park = call.modern and call.method in RESUMABLE
            if may_park and bridge.can_answer(call.capabilities, needed, params):
                self._suspended.ask(call, question.id, bridge.input_request(method, params))
                return
        declared = client.capabilities if is_legacy else calls[0].capabilities
        lacking = bridge.lacking_capability(declared, needed, params)
        cause = f"the client lacks the {lacking or needed} capability"
        if lacking:
            cause += handshake_mismatch.cure(self._table.policy)
        self._refuse(question, cause, METHOD_NOT_FOUND)

    def _relay(self, question: Question, client: ClientState, calls: list[Call]) -> None:
        table = self._table

        def on_answer(ok: bool, body: Json) -> None:
            self._relayed.pop(question.id, None)
            if question.task and client not in table.clients:
                self._ask_follower(question, question.task)
            else:
                table.answer_server(question.id, ok, body)

        url_elicitation.remember(client, question.params)
        request = _only_id(calls)
        asked_as = table.ask_client(client, question.method, question.params, on_answer, request)
        self._relayed[question.id] = _Relayed(question, client, asked_as, calls)

    def _review_later(self, id: bytes) -> None:
        delay = max(self._table.policy.timeout, QUESTION_TIMEOUT)
        relayed = self._relayed[id]
        relayed.review_at = self._table.now + delay
        self._table.after(delay, partial(self._review, id))

    def _review(self, id: bytes) -> None:
        """A server may give up on a question without saying so, and its client may never answer."""
        relayed = self._relayed.get(id)
        if not relayed or relayed.review_at > self._table.now:
            return  # The question was answered, and the server may have used its id again.
        if any(call.is_counted for call in relayed.calls):
            self._review_later(id)
        else:
            self._table.note(f"withdrew a question that {relayed.client.name} never answered")
            self._end(id, "the client gave no answer, and its call is over")

    def _refuse(self, question: Question, cause: str, code: int = INTERNAL_ERROR) -> None:
        self._table.note(f"refused {question.method}: {cause}")
        error = jsonrpc.error(code, f"mcpd cannot pass on {question.method}: {cause}")
        self._table.answer_server(question.id, False, error, own=True)

    def on_withdrawn(self, id: bytes, reason: str = "the server withdrew the question") -> None:
        self._kept.pop(id, None)
        self._suspended.on_withdrawn(id)
        if relayed := self._relayed.pop(id, None):
            request = _only_id(relayed.calls)
            self._table.withdraw(relayed.client, relayed.asked_as, reason, request)

    def on_cancelled(self, client: ClientState) -> None:
        """With its last call, a client's questions end too. A task's question needs no call."""
        if client.awaits_reply or not client.questions:
            return
        for id, relayed in list(self._relayed.items()):
            if relayed.client is client and not relayed.question.task:
                self._end(id, "the call was cancelled")

    def _end(self, id: bytes, cause: str) -> None:
        self.on_withdrawn(id, cause)
        self._table.answer_server(id, False, jsonrpc.error(INTERNAL_ERROR, cause), own=True)


def _only_id(calls: list[Call]) -> bytes:
    """The id of the request that a question belongs to, if that is known and still open."""
    return calls[0].id if len(calls) == 1 and calls[0].is_open else b""


def _two_that_may_be_asked(table: CallTable) -> list[ClientState]:
    """A task's questions name it, so any other is not for a client that only waits for a task."""
    found: list[ClientState] = []
    for call in table.sent.values():
        if call.method in _NO_CAUSE_TO_ASK or call.client is table.own or call.client in found:
            continue
        found.append(call.client)
        if len(found) == 2:
            break
    return found
