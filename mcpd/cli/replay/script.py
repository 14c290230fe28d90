"""Reads a capture as a script: what to send, what to wait for, and which reply is whose."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mcpd import inputs
from mcpd.cli import output
from mcpd.client.conversation import CANCELLED, TO_SERVER, Conversation, Message
from mcpd.client.messages import MessageReader
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError, from_reply

DAEMON = '"mcpd"'
_OWN_LINE = re.compile(rb'\{"seq":\d|\{"(s(e(q(":?)?)?)?)?\s*$')


@dataclass(eq=False)
class RecordedRequest:
    message: Message
    reply: Message | None = None
    skipped: str = "unanswered"  # why it is not sent; empty if it is
    rivals: list["RecordedRequest"] = field(default_factory=list)  # sent later, under the same id


@dataclass(eq=False)
class RecordedQuestion:
    message: Message
    during: list[RecordedRequest]
    answer: Message | None = None
    was_asked: bool = False


class ScriptStep(NamedTuple):
    """A message to send, or a reply or a question to wait for."""

    client: str
    subject: RecordedRequest | RecordedQuestion | Message
    waits: bool = False


def own_failure(reply: Message) -> McpdError | None:
    """An error that is mcpd's, not the server's."""
    error = from_reply(jsontext.loads(reply.fields.get("error", "null")))
    return None if error.reason == "server_error" else error


class _ScriptStepWriter:
    """Follows each recorded client's conversation, and writes down its steps."""

    def __init__(self) -> None:
        self.steps: list[ScriptStep] = []
        self._conversations: dict[str, Conversation] = defaultdict(Conversation)
        self._requests: dict[Message, RecordedRequest] = {}
        self._questions: dict[Message, RecordedQuestion] = {}

    def from_client(self, message: Message) -> None:
        conversation = self._conversations[message.client]
        if message.is_response:
            if asked := conversation.questions.get(message.id or ""):
                self._questions[asked].answer = message
        elif message.is_request:
            request = self._requests[message] = RecordedRequest(message)
            if same_id := conversation.open.get(message.id or ""):
                self._requests[same_id[-1]].rivals.append(request)
            self.steps.append(ScriptStep(message.client, request))
        else:
            if message.method == CANCELLED:
                for cancelled in conversation.open.get(message.param("requestId"), ()):
                    self._requests[cancelled].skipped = "cancelled"
            self.steps.append(ScriptStep(message.client, message))
        conversation.sent(message)

    def from_server(self, message: Message) -> None:
        conversation = self._conversations[message.client]
        if answered := conversation.received(message):
            request = self._requests[answered]
            request.reply = message
            request.skipped = "failed by mcpd" if own_failure(message) else ""
            if request.rivals:
                for ambiguous in [request, *request.rivals]:
                    ambiguous.skipped = "open at once under one id"
            self.steps.append(ScriptStep(message.client, request, waits=True))
        elif message.is_request:
            during = [self._requests[same_id[-1]] for same_id in conversation.open.values()]
            question = self._questions[message] = RecordedQuestion(message, during)
            self.steps.append(ScriptStep(message.client, question, waits=True))


def read(source: str) -> list[ScriptStep]:
    """All the steps of a capture, with the daemon's own and those that cannot be played."""
    writer = _ScriptStepWriter()
    for message in _messages(inputs.read_bytes(source), inputs.name_of(source)):
        if message.direction == TO_SERVER:
            writer.from_client(message)
        else:
            writer.from_server(message)
    return writer.steps


def load(source: str) -> list[ScriptStep]:
    """The steps to replay. Each daemon does its own handshake, and fetches its own lists."""
    steps = [step for step in read(source) if step.client != DAEMON]
    source = inputs.name_of(source)
    reasons = Counter(_why_skipped(step) for step in steps if not step.waits)
    for reason, count in reasons.items():
        if reason:
            output.complain(f"left out {count} request{'s' * (count > 1)}: {reason} in {source}")
    steps = [step for step in steps if not _why_skipped(step)]
    if not any(isinstance(step.subject, RecordedRequest) for step in steps):
        raise McpdError(
            f"nothing to compare: {source} holds no client's request with the server's reply, "
            "as `mcpd capture` prints them"
        )
    return steps


def _why_skipped(step: ScriptStep) -> str:
    return step.subject.skipped if isinstance(step.subject, RecordedRequest) else ""


def _messages(data: bytes, source: str) -> Iterator[Message]:
    """A recording may hold what `send` must refuse: lines that a crash cut."""
    lines = data.splitlines(keepends=True)
    for index, line in enumerate(lines):
        is_suspect = _OWN_LINE.match(line) or (line.startswith(b"{") and not line.endswith(b"\n"))
        if is_suspect and _is_cut(line):
            output.complain(f"left out line {index + 1} of {source}: it is cut short")
            lines[index] = b"\n"
    return MessageReader(source).feed(b"".join(lines), final=True)


def _is_cut(line: bytes) -> bool:
    """Whether the line is sound as far as it goes."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(line.rstrip())
    try:
        jsontext.members(text)
    except jsontext.BadJson as bad:
        return str(bad) == "unterminated string" or not re.search(r"[,}\]]", text[bad.position :])
    return False
