"""Waits for the end of a request that was not answered at once: through progress, log messages,
questions and tasks."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mcpd.cli.ui.interaction import Interaction
from mcpd.client.connection import Connection
from mcpd.client.conversation import Message
from mcpd.client.requester import Requester, reply_in, result_of
from mcpd.core.task_follower import Follower, Request
from mcpd.wire.errors import METHOD_NOT_FOUND
from mcpd.wire.jsontext import Verbatim


class ReplyFollower(Requester):
    def __init__(self, connection: Connection, answers: Sequence[str], verbose: bool) -> None:
        super().__init__(connection)
        self._interaction = Interaction(answers, verbose)

    def finish(self, method: str, params: dict[str, object], first: dict[str, Verbatim]) -> str:
        """The request has been sent with the id 1, and `first` is what came next."""
        self.conversation.request(method)
        follower = Follower(Request(method, params), wants_logs=self._interaction.is_verbose)
        with _cleaning_up_before_signals():
            try:
                reply = reply_in(self.await_reply(Message(first)))
                return result_of(self.follow(follower, reply))
            finally:
                self._interaction.close()

    def on_notification(self, notification: Message) -> None:
        self._interaction.show(notification.method, notification.fields.get("params", "{}"))

    def on_task_status(self, status: str) -> None:
        self._interaction.show_status(status)

    def on_question(self, question: Message) -> dict[str, object]:
        if question.method == "elicitation/create":
            return {"result": self.on_elicitation(question.fields.get("params", "{}"))}
        refusal = f"a shell cannot answer {question.method}"
        return {"error": {"code": METHOD_NOT_FOUND, "message": refusal}}

    def on_elicitation(self, params: str) -> object:
        return self._interaction.answer(params)


class _Signalled(BaseException):
    """Carries the number of the signal that is to end the process."""


@contextmanager
def _cleaning_up_before_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but only once the block has been unwound.

    A plain call is cancelled by the end of its connection, but a task would go on running.
    """

    def unwind(number: int, frame: object) -> None:
        raise _Signalled(number)

    # A signal that is ignored, as under nohup, stays so.
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    try:
        try:
            for number in fatal:
                signal.signal(number, unwind)
            yield
        finally:
            for number in fatal:
                signal.signal(number, signal.SIG_DFL)
    except _Signalled as signalled:
        signal.raise_signal(signalled.args[0])
        raise
