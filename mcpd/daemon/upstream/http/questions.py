"""Which call waits for the answer to each of a legacy server's questions.

An answer travels in a request of its own. If that fails, the call would wait for ever.
"""

from mcpd.wire import jsonrpc
from mcpd.wire.framing import Oversize
from mcpd.wire.protocol import QUESTIONS
from mcpd.wire.recovery import recover_id


class Questions:
    def __init__(self) -> None:
        self._by_call: dict[bytes, set[bytes]] = {}  # The ids of each open call's questions.

    def on_call(self, request_id: bytes) -> None:
        self._by_call[request_id] = set()

    def on_call_ended(self, request_id: bytes) -> None:
        self._by_call.pop(request_id, None)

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
        elif message.id and isinstance(message.method, str) and message.method in QUESTIONS:
            # On a stream that calls share, the question's call is known only if it is alone.
            if not request_id and len(self._by_call) == 1:
                (request_id,) = self._by_call
            if request_id in self._by_call:
                self._by_call[request_id].add(bytes(message.id))

    def on_answer(self, question_id: bytes) -> bytes | None:
        """Returns the id of the call that waits for this answer, if that is known."""
        for request_id, questions in self._by_call.items():
            if question_id in questions:
                questions.remove(question_id)
                return request_id
        return None
