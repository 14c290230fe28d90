"""A blocking MCP client that has one request open at a time, and can follow a task to its end.

`call`, `watch` and the Python API are such clients. They differ in what they do with the server's
notifications and questions, and each overrides the last four methods for that.
"""

import time
from contextlib import suppress

from mcpd.client.connection import Connection
from mcpd.client.conversation import Conversation, Message
from mcpd.core.task_follower import CANCEL_TIMEOUT, Ask, Follower, Pause, Reply, Request
from mcpd.wire import jsontext
from mcpd.wire.errors import INTERNAL_ERROR, McpdError, from_reply
from mcpd.wire.protocol import DECLINED

# What a client that can ask nobody says to a legacy server's request.
NO_QUESTIONS = {"code": INTERNAL_ERROR, "message": "this client answers no questions"}


def set_deadline(connection: Connection, deadline: float | None) -> None:
    """Bounds the next read or write. It also undoes `setblocking(False)`."""
    remaining = None
    if deadline is not None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
    connection.socket.settimeout(remaining)


def reply_in(message: Message) -> Reply:
    if "error" in message.fields:
        return Reply(False, message.fields["error"])
    return Reply(True, message.fields["result"])


def result_of(reply: Reply) -> str:
    """The result as JSON text. An error is raised."""
    if not reply.ok:
        raise from_reply(jsontext.loads(reply.body))
    return reply.body


class Requester:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.conversation = Conversation()
        self.deadline: float | None = None  # By `time.monotonic`. Past it, TimeoutError is raised.
        self._has_notified = False  # Then a refusal without an id may be that of a notification.

    def send(self, message: Message) -> None:
        """The conversation must have seen the message."""
        set_deadline(self.connection, self.deadline)
        self._has_notified |= message.id is None
        self.connection.send(message.outgoing())

    def receive(self) -> Message:
        set_deadline(self.connection, self.deadline)
        return Message(self.connection.receive())

    def ask(self, method: str, params: object) -> Reply:
        self.send(self.conversation.request(method, params))
        return reply_in(self.await_reply(self.receive()))

    def await_reply(self, message: Message) -> Message:
        """Handles this message and the next ones, until one answers the open request."""
        while not self.conversation.received(message):
            # The daemon has refused a request whose id it could not read.
            if message.id == "null" and not self._has_notified:
                self.conversation.open.clear()
                break
            if message.is_request:
                self.send(self.conversation.answer(message.id or "", **self.on_question(message)))
            elif message.method is not None:
                self.on_notification(message)
            message = self.receive()
        return message

    def follow(self, follower: Follower, first: Reply) -> Reply:
        """Goes from a request's first reply to its last. A task that is given up is cancelled."""
        try:
            step = follower.resume(first)
            while not isinstance(step, Reply):
                step = follower.resume(self._carry_out(step))
        finally:
            self._cancel_task(follower)
        return step

    def _carry_out(self, step: Request | Pause | Ask) -> object:
        if isinstance(step, Request):
            return self.ask(*step)
        if isinstance(step, Ask):
            return self.on_elicitation(step.params)
        self.on_task_status(step.status)
        seconds = step.seconds
        if self.deadline is not None:
            seconds = min(seconds, self.deadline - time.monotonic())
        time.sleep(max(seconds, 0))
        return None

    def _cancel_task(self, follower: Follower) -> None:
        """Hanging up cancels a request, even this one, so its reply is awaited for a moment."""
        cancellation = follower.cancellation()
        if not cancellation:
            return
        request = self.conversation.request(*cancellation)
        self.deadline = time.monotonic() + CANCEL_TIMEOUT
        with suppress(OSError, McpdError):
            self.send(request)
            while self.conversation.received(self.receive()) is not request:
                pass

    # What the server says meanwhile

    def on_notification(self, notification: Message) -> None:
        """By default it is dropped."""

    def on_task_status(self, status: str) -> None:
        """By default it is dropped."""

    def on_question(self, question: Message) -> dict[str, object]:
        """The `result` or the `error` that answers a legacy server's request."""
        return {"error": NO_QUESTIONS}

    def on_elicitation(self, params: str) -> object:
        """The result for a modern server's elicitation, which cannot be answered by an error."""
        return DECLINED
