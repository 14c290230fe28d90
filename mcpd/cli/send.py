"""`send`."""

import os
import stat
import time

from mcpd.cli import SESSION, Arguments, Command, Option, output, set_alarm
from mcpd.cli.output import STDIN
from mcpd.client.connection import TICK, Connection
from mcpd.client.conversation import CANCELLED, TO_SERVER, Conversation, Message
from mcpd.client.messages import MessageReader
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_ERROR, INTERNAL_ERROR, McpdError, from_reply, own_error

_READ_SIZE = 1 << 18


class _Input:
    """Arguments and a regular file are checked whole first; a pipe is read as it comes."""

    def __init__(self, words: list[str]) -> None:
        self.unsent: list[Message] = []  # last first
        self.fault: McpdError | None = None
        self.is_open = not words or words == ["-"]
        self._reader = MessageReader("stdin")
        self._highest_id = 0
        messages: list[Message] = []
        if not self.is_open:
            for number, word in enumerate(words, 1):
                data = word.encode("utf-8", "surrogateescape")
                messages += MessageReader(f"argument {number}").feed(data, final=True)
        elif stat.S_ISREG(os.fstat(STDIN).st_mode):
            from mcpd import inputs

            messages += self._reader.feed(inputs.read_bytes("-"), final=True)
            self.is_open = False
        self._add(messages)

    def read(self) -> None:
        chunk = os.read(STDIN, _READ_SIZE)
        self.is_open = bool(chunk)
        messages: list[Message] = []
        try:
            messages += self._reader.feed(chunk, final=not chunk)
            if self._reader.pending > _READ_SIZE:
                from mcpd import inputs

                inputs.check_size("a message on stdin", self._reader.pending)
        except McpdError as error:  # What came before it is still sent and answered.
            self.fault, self.is_open = error, False
        self._add(messages)

    def _add(self, messages: list[Message]) -> None:
        messages = [message for message in messages if message.direction == TO_SERVER]
        # The ids that are filled in lie above those of the input, so that replies stay apart.
        numbers = [int(m.id) for m in messages if m.id and m.id.isdecimal()]
        self._highest_id = max([self._highest_id, *numbers])
        for message in messages:
            if message.lacks_id:
                self._highest_id += 1
                message.id = jsontext.Verbatim(self._highest_id)
        self.unsent[:0] = reversed(messages)


class _Sender:
    def __init__(self, connection: Connection, source: _Input, arguments: Arguments) -> None:
        self._connection = connection
        self._input = source
        self._jobs = arguments.number("--jobs", least=1) or 1
        self._timeout = arguments.duration("--timeout")
        self._prints_all = arguments.has("--all")
        self._conversation = Conversation()
        self._deadlines: dict[str, float] = {}  # by id, earliest first
        self.status = 0

    def run(self) -> None:
        source, socket = self._input, self._connection.socket.fileno()
        while True:
            self._send_what_may_go()
            if not (self._conversation.open or source.unsent or source.is_open):
                return
            readable = self._wait(socket)
            if socket in readable:
                for line in self._connection.read_available():
                    self._on_message(line.decode())
            if STDIN in readable:
                source.read()
            self._expire()
            if not readable and self._conversation.open:
                self._connection.note_silence()

    def _wait(self, socket: int) -> list[int]:
        if self._connection.has_unread:
            return [socket]
        watched, seconds = [socket], float(TICK)
        if self._input.is_open and (not self._input.unsent or self._conversation.questions):
            watched.append(STDIN)
        if self._deadlines:
            seconds = min(seconds, next(iter(self._deadlines.values())) - time.monotonic())
        if watched == [socket] and not self._deadlines:
            return watched  # The read itself waits, which spares most commands an import.
        import select

        return select.select(watched, [], [], max(0, seconds))[0]

    def _send_what_may_go(self) -> None:
        unsent, conversation = self._input.unsent, self._conversation
        self._answer_questions()
        while unsent and self._may_go(unsent[-1]):
            message = unsent.pop()
            if message.method == CANCELLED:
                id = message.param("requestId")
                if any(each.client != message.client for each in conversation.open.get(id, ())):
                    continue  # In a capture, that id was another client's.
                self._deadlines.pop(id, None)
            elif self._timeout and message.is_request:
                self._deadlines[message.id or ""] = time.monotonic() + self._timeout
            self._send(conversation.sent(message))

    def _may_go(self, message: Message) -> bool:
        """An answer waits for its question, and a request for a free place and a free id."""
        requests = self._conversation.open
        if message.is_response:
            return not requests
        return message.id is None or (len(requests) < self._jobs and message.id not in requests)

    def _answer_questions(self) -> None:
        unsent, conversation = self._input.unsent, self._conversation
        for id in list(conversation.questions):
            answer = next((m for m in reversed(unsent) if m.is_response and m.id == id), None)
            if answer:
                unsent.remove(answer)
                self._send(conversation.sent(answer))
            elif not self._input.is_open:
                error = {
                    "code": INTERNAL_ERROR,
                    "message": "the input of mcpd send holds no answer",
                }
                self._send(conversation.answer(id, error=error))

    def _send(self, message: Message) -> None:
        if self._timeout:
            set_alarm(self._timeout)  # The daemon pauses a sender whose server does not read.
        self._connection.send(message.outgoing())
        if self._timeout:
            set_alarm(0)

    def _on_message(self, line: str) -> None:
        message = Message(jsontext.members(line))
        request = self._conversation.received(message)
        if request:
            self._deadlines.pop(request.id or "", None)
        if message.is_response:
            if not request and message.id != "null":
                return  # The reply has crossed its request's cancellation.
            self._judge(message.fields)
        if request or message.id is not None or self._prints_all:
            output.line(line)

    def _judge(self, reply: dict[str, jsontext.Verbatim]) -> None:
        if "error" in reply:
            error = from_reply(jsontext.loads(reply["error"]))
            self.status = max(self.status, error.exit_code)
            if error.reason != "server_error":
                output.complain(str(error))
        elif (
            '"isError"' in reply["result"] and jsontext.member(reply["result"], "isError") == "true"
        ):
            self.status = max(self.status, EXIT_ERROR)

    def _expire(self) -> None:
        while self._deadlines and next(iter(self._deadlines.values())) <= time.monotonic():
            id = jsontext.Verbatim(next(iter(self._deadlines)))
            del self._deadlines[id]
            if id in self._conversation.open:
                self._send(self._conversation.cancel(id, reason="timed out"))
                self._fail(
                    id, McpdError(f"request {id} timed out after {self._timeout:g}s", "timeout")
                )

    def _fail(self, id: str, error: McpdError) -> None:
        reply = Message.build(id=jsontext.Verbatim(id), error=own_error(error.reason, str(error)))
        self._judge(reply.fields)
        output.line(jsontext.dumps(reply.outgoing()))

    def fail_all(self, error: McpdError) -> None:
        if not self._conversation.open:
            raise error
        for id in self._conversation.open:
            self._fail(id, error)


def _send_and_leave(connection: Connection, source: _Input) -> None:
    while source.unsent or source.is_open:
        if source.unsent:
            connection.send(source.unsent.pop().outgoing())
        else:
            source.read()
    connection.finish()


def send(arguments: Arguments) -> int:
    name, *words = arguments.words
    source = _Input(words)
    if timeout := arguments.duration("--timeout"):
        set_alarm(timeout)
    connection = Connection.open()
    sender = _Sender(connection, source, arguments)
    server = connection.attach(name, detach=arguments.has("--no-wait"))
    output.tell_notices(server)
    if arguments.has("--no-wait"):
        if server.get("closed"):
            raise McpdError(server["closed"], "server_unavailable")
        _send_and_leave(connection, source)
    else:
        if timeout:
            set_alarm(0)
        try:
            sender.run()
        except McpdError as error:
            sender.fail_all(error)
        except BrokenPipeError:
            return sender.status
    if source.fault:
        raise source.fault
    return sender.status


COMMANDS = {
    "send": Command(
        send,
        "NAME [MESSAGE...]",
        "send raw JSON-RPC from arguments or stdin, and print each reply",
        """mcpd send time '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'""",
        (
            Option("-j, --jobs N", "keep N requests in flight, and print replies as they come"),
            Option("--all", "print notifications too"),
            Option("--no-wait", "leave the replies to `mcpd capture`"),
            SESSION,
            Option("--timeout T", "give up on each request after T, like 30s, with exit 124"),
        ),
        "Messages may be one a line, pretty-printed, a JSON array, or the lines of a capture.\n"
        "A message without an id gets one, unless its method begins with notifications/.",
    )
}
