"""Plays a script in its recorded order, so that calls overlap just where they did."""

import selectors
from collections import defaultdict

from mcpd.cli import output
from mcpd.cli.replay import compare
from mcpd.cli.replay.script import RecordedQuestion, RecordedRequest, ScriptStep, own_failure
from mcpd.cli.ui import tables
from mcpd.client.connection import TICK, Connection
from mcpd.client.conversation import Conversation, Message
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_ERROR, INTERNAL_ERROR
from mcpd.wire.protocol import QUESTIONS

# What a server hands out for a later request to name. Each may be new on every run.
_HANDLE_PARAMS = {"requestState": "requestState", "nextCursor": "cursor", "taskId": "taskId"}
_MAX_SHOWN = 50  # differences of one reply
_ANY_QUESTION: dict[str, object] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"tools": {}},
    "roots": {},
}


class Player:
    def __init__(self, name: str, ignored: list[compare.Pattern]) -> None:
        self._name = name
        self._ignored = ignored
        self._selector = selectors.DefaultSelector()
        self._connections: dict[str, Connection] = {}
        self._questions: dict[str, list[RecordedQuestion]] = defaultdict(list)
        self._conversations: dict[str, Conversation] = defaultdict(Conversation)
        self._replies: dict[Message, Message] = {}  # by request
        self._handles: dict[tuple[str, object], object] = {}  # by param and recorded value
        self._compared = self._differing = self._status = 0

    def play(self, steps: list[ScriptStep]) -> int:
        for step in steps:
            if isinstance(step.subject, RecordedQuestion):
                self._questions[step.client].append(step.subject)
        last_steps = {step.client: step for step in steps}
        for step in steps:
            self._take(step)
            if step is last_steps[step.client] and step.client in self._connections:
                self._selector.unregister(self._connections[step.client].socket)
                self._connections.pop(step.client).close()
        replies = f"{self._compared} {'reply' if self._compared == 1 else 'replies'}"
        output.note(f"{replies} compared, {self._differing or 'none'} different")
        return self._status

    def _take(self, step: ScriptStep) -> None:
        client, subject, waits = step
        if isinstance(subject, Message):
            self._send(client, subject)
        elif isinstance(subject, RecordedQuestion):
            while not subject.was_asked and self._is_due(subject):
                self._receive()
        elif waits:
            while subject.message not in self._replies:
                self._receive()
            self._judge(subject, self._replies.pop(subject.message))
        else:
            self._send(client, subject.message)

    def _connect(self, client: str) -> Connection:
        # A capture does not show what a client without a handshake could answer, only what it did.
        needed = {QUESTIONS.get(str(asked.message.method)) for asked in self._questions[client]}
        connection = self._connections[client] = Connection.open()
        connection.attach(
            self._name, capabilities={key: _ANY_QUESTION[key] for key in filter(None, needed)}
        )
        self._selector.register(connection.socket, selectors.EVENT_READ, client)
        return connection

    def _send(self, client: str, message: Message) -> None:
        fields: dict[str, object] = {**self._conversations[client].sent(message).outgoing()}
        if self._handles and message.param().startswith("{"):
            fields["params"] = {
                key: self._handles.get((key, jsontext.loads(value)), value)
                if value.startswith('"')
                else value
                for key, value in jsontext.members(message.param()).items()
            }
        (self._connections.get(client) or self._connect(client)).send(fields)

    def _receive(self) -> None:
        ready = self._selector.select(TICK)
        if not ready:
            next(iter(self._connections.values())).note_silence()
        for key, _ in ready:
            for line in self._connections[key.data].read_available():
                message = Message(jsontext.members(line.decode()))
                if request := self._conversations[key.data].received(message):
                    self._replies[request] = message
                elif message.is_request:
                    self._answer(key.data, message)
                elif message.id == "null":
                    error = jsontext.loads(message.fields["error"])
                    output.complain(f"a recorded message was refused: {error['message']}")

    def _is_due(self, question: RecordedQuestion) -> bool:
        """Whether one of the requests during which it was asked is open."""
        requests = self._conversations[question.message.client].open
        return any(
            each.message in requests.get(each.message.id or "", ()) for each in question.during
        )

    def _answer(self, client: str, asked: Message) -> None:
        fitting = [
            question
            for question in self._questions[client]
            if not question.was_asked
            and question.message.method == asked.method
            and self._is_due(question)
        ]
        question = min(fitting, key=lambda q: q.message.param() != asked.param(), default=None)
        if question:
            question.was_asked = True
        if question and question.answer:
            outcome = question.answer.outcome
        else:
            output.complain(f"the capture holds no answer to the server's {asked.method}")
            outcome = {"error": {"code": INTERNAL_ERROR, "message": "the capture holds no answer"}}
        answer = self._conversations[client].answer(asked.id or "", **outcome)
        self._connections[client].send(answer.outgoing())

    def _judge(self, request: RecordedRequest, reply: Message) -> None:
        assert request.reply
        failure = own_failure(reply)
        if failure and failure.reason in ("server_unavailable", "daemon_exited"):
            raise failure
        found = [str(failure)] if failure else self._differences(request.reply, reply)
        self._compared += 1
        if found:
            self._differing += 1
            self._status = max(self._status, failure.exit_code if failure else EXIT_ERROR)
            if len(found) > _MAX_SHOWN:
                found[_MAX_SHOWN:] = [f"and {len(found) - _MAX_SHOWN:,} more"]
            output.line_if_read("\n  ".join([_title(request.message), *found]))

    def _differences(self, recorded: Message, now: Message) -> list[str]:
        texts = _outcome(recorded), _outcome(now)
        try:
            before, after = map(compare.decode, texts)
            found = compare.differences(before, after, self._ignored)
            self._learn_handles(before, after)
            return [str(difference) for difference in found if not _is_handle(difference)]
        except RecursionError:
            cause = "the reply has another text, and is nested too deeply to say where"
            return [] if texts[0] == texts[1] else [cause]

    def _learn_handles(self, before: object, after: object) -> None:
        live = _handles_in(after)
        for key, recorded in _handles_in(before).items():
            self._handles[key, recorded] = live.get(key, recorded)


def _handles_in(outcome: object) -> dict[str, str]:
    """By the param that names each."""
    result = outcome.get("result") if isinstance(outcome, dict) else None
    parts = [result, result.get("task")] if isinstance(result, dict) else []
    return {
        _HANDLE_PARAMS[key]: value
        for part in parts
        if isinstance(part, dict)
        for key, value in part.items()
        if key in _HANDLE_PARAMS and type(value) is str
    }


def _is_handle(difference: compare.Difference) -> bool:
    path, recorded, now, _ = difference
    is_place = path[:-1] in (("result",), ("result", "task")) and path[-1] in _HANDLE_PARAMS
    return is_place and type(recorded) is type(now) is str


def _outcome(reply: Message) -> str:
    """A reply without its envelope. The params of an acknowledgement count as its result."""
    return jsontext.dumps({"result": reply.fields["params"]} if reply.method else reply.outcome)


def _title(request: Message) -> str:
    subject = request.param("name") or request.param("uri")
    words = [request.client.strip('"'), request.method, subject.strip('"'), f"(id {request.id})"]
    return tables.cell(" ".join(map(str, filter(None, words))))
