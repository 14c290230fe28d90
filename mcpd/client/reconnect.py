"""How a client outlives the daemon. `connect`, `serve` and the Python API all go by these rules.

- A request that was open when the connection ended may have run. It fails, and is not sent again.
- A new request starts the daemon if none runs. So does a client that waits for notifications, but
  only if the daemon has crashed: one that was stopped stays stopped.
- The requests that had built the session go to the next daemon as the `restore` of
  `servers/connect`. A `SessionTracker` reads along to find them, and changes no line.
"""

import os
import time

from mcpd import paths
from mcpd.client.connection import Connection
from mcpd.client.conversation import CANCELLED, Conversation, Message
from mcpd.client.dialing import DaemonFrozen
from mcpd.wire import jsontext, text
from mcpd.wire.errors import INVALID_REQUEST, McpdError, own_error
from mcpd.wire.protocol import LISTEN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SUBSCRIBE, _UNSUBSCRIBE = "resources/subscribe", "resources/unsubscribe"
# A tracker that is shown only the requests with these methods still knows the whole session.
LASTING_METHODS = frozenset({"initialize", "logging/setLevel", _SUBSCRIBE, _UNSUBSCRIBE, LISTEN})

_MAX_TRIES = 5
_RETRY_DELAY = 0.05


def reach(
    attach: "Callable[[Connection], object]", start_daemon: "Callable[[], Connection] | None"
) -> Connection | None:
    """Connects, and calls `attach`. None if no daemon runs, and there is no `start_daemon`.

    A daemon that is on its way out still takes a connection, so that case is tried again.
    """
    tries = 0
    while True:
        connection = Connection.existing()
        if not connection:
            if not start_daemon:
                return None
            connection = start_daemon()
        try:
            attach(connection)
            return connection
        except BaseException as error:
            connection.close()
            tries += 1
            if not _is_end_of_daemon(error) or tries == _MAX_TRIES:
                raise
        time.sleep(_RETRY_DELAY)


def _is_end_of_daemon(error: BaseException) -> bool:
    if not isinstance(error, McpdError) or isinstance(error, DaemonFrozen):
        return False
    return error.reason == "daemon_exited"


def resumption(server: "dict[str, Any]", session: list[str] | None) -> dict[str, object]:
    """The params of `servers/connect` after its last result was `server`. The first has none.

    With `definitions` the client gets those that it had before, and never another host's.
    """
    if not server:
        return {}
    return {"restore": session, "definitions": server.get("definitions", {})}


def daemon_has_crashed() -> bool:
    """Asked after a connection has ended. A daemon that stops removes its socket first."""
    return os.path.exists(paths.control_socket())


def connection_lost() -> McpdError:
    return McpdError("the connection to the mcpd daemon was lost", "daemon_exited")


class SessionTracker:
    def __init__(self) -> None:
        self._conversation = Conversation()
        self._batches: list[list[Message]] = []  # the requests of each unanswered batch
        self._session: dict[str, Message] = {}  # the requests whose effect lasts

    @property
    def is_waiting(self) -> bool:
        return bool(self._conversation.open)

    def is_listen(self, id: str) -> bool:
        """Whether that request is an acknowledged listen, which lasts beyond its connection."""
        return id in self._conversation.listens

    def session(self) -> list[str]:
        """The requests that rebuild the session, as `servers/connect` takes them."""
        requests = [*self._session.values(), *self._conversation.listens.values()]
        return [jsontext.dumps(request.outgoing()) for request in requests]

    def from_host(self, line: bytes) -> None:
        is_batch, messages = _read(line)
        for message in messages:
            try:
                self._conversation.sent(message)
            except ValueError:
                continue  # Its params are nested too deeply, and the daemon says so.
        if is_batch and (requests := [each for each in messages if self._is_open(each)]):
            self._batches.append(requests)

    def from_daemon(self, line: bytes) -> None:
        for message in _read(line, may_skip_outcome=True)[1]:
            request = self._conversation.received(message)
            if request and "result" in message.fields:
                self._remember(request)
            elif message.id == "null" and self._batches and not line.startswith(b"["):
                self._on_refusal(line)
        if self._batches:
            self._batches = [batch for batch in self._batches if any(map(self._is_open, batch))]

    def fail_all(self, reason: str, cause: str) -> bytes:
        """An error for each open request: it may have run, so it is never sent again."""
        conversation, error = self._conversation, own_error(reason, cause)

        def fail(request: Message) -> dict[str, str]:
            reply = Message.build(id=request.id, error=error)
            conversation.received(reply)
            return reply.outgoing()

        lines: list[object] = []
        while self._batches:
            if replies := [fail(each) for each in self._batches.pop(0) if self._is_open(each)]:
                lines.append(replies)
        for requests in list(conversation.open.values()):
            lines += [fail(request) for request in list(requests)]
        while conversation.questions:
            params = {"requestId": conversation.questions.popitem()[1].id, "reason": cause}
            lines.append(Message.build(method=CANCELLED, params=params).outgoing())
        return b"".join(jsontext.encode(line) + b"\n" for line in lines)

    def _is_open(self, request: Message) -> bool:
        return request in self._conversation.open.get(request.id or "", ())

    def _on_refusal(self, line: bytes) -> None:
        """A batch that is refused whole gets one error with no id, and its members get none."""
        if jsontext.member(line.decode(), "error", "code") == str(INVALID_REQUEST):
            for request in self._batches.pop():
                self._conversation.cancel(request.id or "")

    def _remember(self, request: Message) -> None:
        if request.method in ("initialize", "logging/setLevel"):
            self._session[request.method] = request
        elif request.method == _SUBSCRIBE:
            self._session[request.param("uri")] = request
        elif request.method == _UNSUBSCRIBE:
            self._session.pop(request.param("uri"), None)


def holds_request(line: object) -> bool:
    return isinstance(line, bytes) and any(message.is_request for message in _read(line)[1])


def _read(line: bytes, may_skip_outcome: bool = False) -> tuple[bool, list[Message]]:
    """Whether the line is a batch, and its messages. A bad line has none: the daemon answers it."""
    content = text.without_bom(line.decode("utf-8", "replace")).lstrip()
    try:
        if content.startswith("["):
            members = [each for each in jsontext.elements(content) if each.startswith("{")]
            return True, [Message(jsontext.members(each)) for each in members]
        if may_skip_outcome:
            # A result may be huge, and nothing in it matters here once the id is known.
            fields = jsontext.leading_members(content)
            if "id" in fields and ("result" in fields or "error" in fields):
                return False, [Message(fields)]
        return False, [Message(jsontext.members(content))]
    except ValueError:
        return False, []
