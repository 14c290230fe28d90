"""The client's side of an MCP connection, with no I/O.

Whoever owns the socket shows a `Conversation` each message that it sends and each that it receives.
The conversation knows from that which requests are open, which message answers which request, and
which of the server's questions still wait. Ids and values stay the JSON text that they were
written in, so nothing is rounded or respelled on its way.

A `send` that gets nothing but replies needs none of the protocol's names, so those load on use.
"""

from mcpd.wire import jsontext
from mcpd.wire.jsontext import Verbatim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CANCELLED = "notifications/cancelled"
TO_SERVER, TO_CLIENT = "client_to_server", "server_to_client"


def _read_method(text: str) -> "Any":
    if text.startswith('"') and "\\" not in text:
        return text[1:-1]
    return jsontext.loads(text)


class Message:
    """One JSON-RPC message, by member. `direction` and `client` are those of a capture's line."""

    __slots__ = ("client", "direction", "fields", "id", "method")

    def __init__(
        self, fields: dict[str, Verbatim], direction: str = TO_SERVER, client: str = ""
    ) -> None:
        self.fields = fields
        self.direction = direction
        self.client = client  # as JSON text
        self.id = fields.get("id")
        self.method = _read_method(fields["method"]) if "method" in fields else None

    @classmethod
    def build(cls, **fields: object) -> "Message":
        return cls({key: Verbatim(jsontext.dumps(value)) for key, value in fields.items()})

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def is_response(self) -> bool:
        return self.method is None

    @property
    def outcome(self) -> dict[str, object]:
        """A response's `result` or `error`, under that name."""
        return {key: self.fields[key] for key in ("result", "error") if key in self.fields}

    @property
    def lacks_id(self) -> bool:
        """Whether somebody wrote a request and left out its id. A capture's lines are exempt."""
        if self.id is not None or self.client or not isinstance(self.method, str):
            return False
        return not self.method.startswith("notifications/")

    @property
    def answered_id(self) -> str | None:
        """The id of the request that this answers. A listen is answered by its acknowledgement."""
        if self.is_response:
            return self.id
        from mcpd.wire.protocol import ACKNOWLEDGED

        return self.subscription if self.method == ACKNOWLEDGED else None

    @property
    def subscription(self) -> str:
        """The id of the listen that a notification names, or an empty string."""
        from mcpd.wire.protocol import SUBSCRIPTION_KEY

        return self.param("_meta", SUBSCRIPTION_KEY)

    def param(self, *keys: str) -> str:
        """The JSON text at that place in the params, or an empty string."""
        return jsontext.member(self.fields.get("params"), *keys)

    def outgoing(self) -> dict[str, str]:
        """The id leads, where the daemon finds it even in a message that is too large to read."""
        leading = {"jsonrpc": "2.0"}
        if self.id is not None:
            leading["id"] = self.id
        return {**leading, **self.fields}


class Conversation:
    def __init__(self) -> None:
        # The requests that wait for an answer, oldest first. A careless client may reuse an id.
        self.open: dict[str, list[Message]] = {}
        self.listens: dict[str, Message] = {}  # acknowledged, and not ended since
        self.questions: dict[str, Message] = {}  # the server's requests that wait for an answer
        self._last_number = 0

    def new_id(self) -> Verbatim:
        """An id that no open request and no listen has."""
        while True:
            self._last_number += 1
            id = Verbatim(self._last_number)
            if not self.is_taken(id):
                return id

    def is_taken(self, id: str) -> bool:
        return id in self.open or id in self.listens

    def request(self, method: str, params: object = None) -> Message:
        """Makes a request, which counts as sent."""
        id = self.new_id()
        fields = {"id": id, "method": Verbatim(jsontext.dumps(method))}
        if params:
            fields["params"] = Verbatim(jsontext.dumps(params))
        request = Message(fields)
        self.open[id] = [request]
        return request

    def answer(self, id: str, **outcome: object) -> Message:
        """Makes the answer to a question, from `result=` or `error=`. It counts as sent."""
        return self.sent(Message.build(id=Verbatim(id), **outcome))

    def cancel(self, id: str, **details: object) -> Message:
        """Makes the cancellation of a request or a listen. It counts as sent."""
        params = {"requestId": Verbatim(id), **details}
        return self.sent(Message.build(method=CANCELLED, params=params))

    def sent(self, message: Message) -> Message:
        """Notes a message that goes to the server, and returns it."""
        if message.is_response:
            self.questions.pop(message.id or "", None)
        elif message.id is not None:
            # What has a bad id is refused under the id null, so nothing would ever close it.
            if jsontext.is_id(message.id):
                self.open.setdefault(message.id, []).append(message)
        elif message.method == CANCELLED:
            self.close(message.param("requestId"))
        return message

    def received(self, message: Message) -> Message | None:
        """Notes a message from the server. Returns the open request that it answers, if any."""
        if message.method is None:
            return self.close(message.id or "")
        if message.id is not None:
            self.questions[message.id] = message
        elif id := message.answered_id:
            if id in self.open:
                self.listens[id] = self._take(id)
                return self.listens[id]
        elif message.method == CANCELLED:
            # With a subscription's id it ends that listen. Without one it withdraws a question.
            if message.subscription:
                self.close(message.param("requestId"))
            else:
                self.questions.pop(message.param("requestId"), None)
        return None

    def close(self, id: str) -> Message | None:
        """Notes the end of a request or a listen. Returns the request, if it was open."""
        if id in self.open:
            return self._take(id)
        self.listens.pop(id, None)
        return None

    def _take(self, id: str) -> Message:
        """Of several with one id it is the latest: an earlier one has probably been given up."""
        request = self.open[id].pop()
        if not self.open[id]:
            del self.open[id]
        return request
