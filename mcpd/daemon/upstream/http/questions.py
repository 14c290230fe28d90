"""The open questions of a legacy server, and which call waits for the answer to each.

An answer travels in a request of its own. If that fails, the call would wait for ever. And a new
session numbers its questions anew, so an answer must never reach another session than the asker.
"""

from mcpd.wire import jsonrpc
from mcpd.wire.framer import Oversize
from mcpd.wire.protocol import QUESTIONS
from mcpd.wire.recovery import recover_id


class OpenQuestions:
    def __init__(self) -> None:
        self.calls: set[bytes] = set()  # The ids of the calls that are sent, and not answered.
        self._askers: dict[bytes, bytes] = {}  # Each question's call, by the question's id.

    def on_call(self, request_id: bytes) -> None:
        self.calls.add(request_id)

    def on_call_ended(self, request_id: bytes) -> None:
        self.calls.discard(request_id)

    def on_line(self, line: bytes | Oversize, request_id: bytes) -> None:
        """Takes a message from the server, and the id of the request on whose stream it came."""
        if isinstance(line, Oversize):
            id, is_reply = recover_id(line)
            if is_reply:
                self.on_call_ended(id)
            return
        message = jsonrpc.read_envelope(line)
        if message.method is None:
            self.on_call_ended(bytes(message.id))
        elif message.method == "notifications/cancelled":
            self._askers.pop(bytes(jsonrpc.members(message.params).get("requestId", b"")), None)
        elif message.id and isinstance(message.method, str) and message.method in QUESTIONS:
            # On a stream that calls share, the question's call is known only if it is alone.
            if not request_id and len(self.calls) == 1:
                (request_id,) = self.calls
            self._askers[bytes(message.id)] = request_id

    def on_answer(self, question_id: bytes) -> bytes | None:
        """Returns the id of the call that waits for this answer, if that is known."""
        request_id = self._askers.pop(question_id, None)
        return request_id if request_id in self.calls else None

    def take_all(self) -> dict[bytes, bytes | None]:
        """Returns each question's id, with what `on_answer` would return for it."""
        return {question_id: self.on_answer(question_id) for question_id in list(self._askers)}
