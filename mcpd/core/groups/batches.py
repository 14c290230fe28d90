"""The batches of a 2025-03-26 client.

Each message of a batch is served as if it had come alone. Its reply is then taken out of what is
due to the client, and waits here for the others. So a client without batches pays nothing for them.
"""

from mcpd.core.groups.state import Hub, is_reply
from mcpd.core.state import Batch
from mcpd.wire import jsonrpc
from mcpd.wire.errors import own_error
from mcpd.wire.jsontext import encode

MAX_HELD = 64 << 20  # The bytes of one client's replies that may wait for the rest of a batch.

_TOO_LARGE = own_error("too_large", "the replies that wait for their batches are too large")


class Batches:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.expected: dict[bytes, list[Batch]] = {}  # By a request's id, which may be repeated.

    def expect(self, batch: Batch, id: bytes) -> None:
        batch.open += 1
        self.expected.setdefault(id, []).append(batch)

    def add(self, batch: Batch, reply: bytes, id: bytes) -> None:
        if batch.client.retained + len(reply) > MAX_HELD:
            reply = jsonrpc.response(id or b"null", False, encode(_TOO_LARGE))
        batch.replies.append(reply.removesuffix(b"\n"))
        batch.size += len(reply)
        batch.client.retained += len(reply)

    def leave(self, batch: Batch) -> None:
        """One request is answered or cancelled. After the last, the replies go out as an array."""
        batch.open -= 1
        if not batch.open and batch.replies:
            batch.client.retained -= batch.size
            self._hub.to_client.append((jsonrpc.build_array(batch.replies) + b"\n", b""))

    def on_cancelled(self, id: bytes) -> None:
        if id in self.expected:
            self.leave(self._take(id))

    def collect(self) -> None:
        """Takes the batches' replies out of what is due. It must run before that is delivered."""
        hub = self._hub
        due, hub.to_client = hub.to_client, []
        for line, id in due:
            if id in self.expected and is_reply(line, id):
                batch = self._take(id)
                self.add(batch, line, id)
                self.leave(batch)
            else:
                hub.to_client.append((line, id))

    def _take(self, id: bytes) -> Batch:
        batch = self.expected[id].pop(0)
        if not self.expected[id]:
            del self.expected[id]
        return batch
