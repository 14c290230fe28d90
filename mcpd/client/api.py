"""The Python API: `from mcpd import Client`."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from mcpd.client.connection import Connection, caller, session_label
from mcpd.client.conversation import Message
from mcpd.client.requester import Requester, result_of, set_deadline
from mcpd.core.task_follower import Follower, Reply, Request, needs_modern_task
from mcpd.wire import jsontext, pager
from mcpd.wire.errors import METHOD_NOT_FOUND, McpdError, from_reply

Object = dict[str, Any]


class Client:
    """A blocking client of the daemon, which it starts if none runs. Failures are `McpdError`.

    It is one MCP client of each server that it talks to, until `close`. Threads that share it
    take turns. `timeout` bounds each request, and a task as a whole, in seconds. With a `session`,
    or else with MCPD_SESSION, it reaches the processes that belong to that label.
    """

    def __init__(self, *, timeout: float | None = None, session: str | None = None) -> None:
        if session == "":
            raise McpdError("a session needs a label, and this one is empty")
        self._timeout = timeout
        self._session = session or session_label()
        self._attached: dict[str, Requester] = {}  # by server
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the servers, which keep running."""
        with self._turn:
            for name in list(self._attached):
                self._leave(name)

    def servers(self) -> list[Object]:
        """The entries of `mcpd ls --json`."""
        return list(self._ask("servers/list")["servers"])

    def tools(self, name: str) -> list[Object]:
        """The server's tools, as `mcpd tools NAME --json` has them."""

        def ask(method: str, params: dict[str, object]) -> str:
            with self._turn_with(name) as requester:
                reply = requester.ask(method, params)
            return result_of(reply)

        return [jsontext.loads(tool) for tool in pager.list_all("tools/list", ask)]

    def call(self, name: str, tool: str, arguments: Mapping[str, Any] | None = None) -> Object:
        """The tool's result. An error reply and a result with `isError` are raised.

        A tool that runs only as a task is followed to its end.
        """
        params = {"name": tool, "arguments": dict(arguments or {})}
        checked = _checked({"method": "tools/call", "params": params})
        request = Request("tools/call", jsontext.members(checked.fields["params"]))
        with self._turn_with(name) as requester:
            reply = requester.ask(request.method, request.params)
            if _is_refusal(reply) and _requires_task(requester, tool):
                request.params["task"] = {}
                reply = requester.ask(request.method, request.params)
            reply = requester.follow(Follower(request), reply)
            if needs_modern_task(reply):
                reply = self._follow_elsewhere(name, request, reply, requester.deadline)
        with _own_errors():
            result = jsontext.loads(result_of(reply))
        if not isinstance(result, dict):
            raise McpdError(f"the result of {tool} is no object", "server_error")
        if result.get("isError") is True:
            raise McpdError(_text_of(result) or f"{tool} failed, and gave no reason", "tool_error")
        return result

    def send(self, name: str, message: Mapping[str, Any] | str) -> Object | None:
        """Sends one JSON-RPC message, and returns the whole reply; None for a notification.

        The server's own error is a reply like any other.
        """
        outgoing = _checked(message)
        with self._turn_with(name) as requester:
            if outgoing.lacks_id:
                outgoing.id = requester.conversation.new_id()
            requester.send(requester.conversation.sent(outgoing))
            if not outgoing.is_request:
                return None
            answer = requester.await_reply(requester.receive())
        with _own_errors():
            reply = {key: jsontext.loads(value) for key, value in answer.fields.items()}
        if "error" in reply and (error := from_reply(reply["error"])).reason != "server_error":
            raise error
        return reply

    def end_session(self, name: str) -> None:
        """Ends this session's process of that server, as `mcpd kill NAME --session` does."""
        if not self._session:
            raise McpdError("this client has no session; make it with Client(session=LABEL)")
        with self._turn, _own_errors(), Connection.open() as connection:
            self._leave(name)
            set_deadline(connection, self._deadline())
            connection.require_api(2, "sessions")  # An old daemon would kill the whole server.
            connection.ask("servers/kill", name=name, **caller() | {"session": self._session})

    def capture(
        self,
        name: str,
        *,
        since: int = 0,
        last: int | None = None,
        follow: bool = False,
        on_missed: Callable[[int, int], None] | None = None,
    ) -> Iterator[Object]:
        """The lines of `mcpd capture`; with `follow`, until the server is removed.

        `on_missed` gets the first and the last `seq` of what the daemon no longer holds.
        """
        if since < 0 or (last is not None and last < 0):
            raise McpdError("since and last cannot be negative")
        # Asked now, so that what happens before the first `next` is not lost.
        newest = self._ask("capture/read", name=name, last=0)["seq"]
        since = since if last is None else max(since, newest - last)
        return _entries({"name": name, "since": since, "follow": follow}, on_missed)

    def _ask(self, method: str, **params: object) -> Any:
        with _own_errors(), Connection.open() as connection:
            set_deadline(connection, self._deadline())
            return connection.ask(method, **params)

    def _deadline(self) -> float | None:
        return time.monotonic() + self._timeout if self._timeout else None

    @contextmanager
    def _turn_with(self, name: str) -> Iterator[Requester]:
        """This thread's turn with that server, which the timeout bounds."""
        with self._turn, _own_errors():
            try:
                yield self._attach(name, self._deadline())
            except BaseException:
                self._leave(name)  # That cancels the request.
                raise

    def _attach(self, name: str, deadline: float | None) -> Requester:
        if name in self._attached and not _is_alive(self._attached[name].connection):
            self._leave(name)
        if name not in self._attached:
            connection = Connection.open()
            self._attached[name] = Requester(connection)
            set_deadline(connection, deadline)
            connection.attach(name, session=self._session)
        self._attached[name].deadline = deadline
        return self._attached[name]

    def _follow_elsewhere(
        self, name: str, request: Request, refusal: Reply, deadline: float | None
    ) -> Reply:
        """Runs a modern task in a second process, since this client's own is in the legacy era.

        It takes a connection of its own, so that the client's other calls stay where they are.
        """
        with Connection.open() as connection:
            set_deadline(connection, deadline)
            connection.attach(name, session=self._session, any_process=True)
            requester = Requester(connection)
            requester.deadline = deadline
            return requester.follow(Follower(request), refusal)

    def _leave(self, name: str) -> None:
        if name in self._attached:
            self._attached.pop(name).connection.close()


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise McpdError("timed out", "timeout") from None
    except jsontext.BadJson as bad:
        raise McpdError(f"cannot read the reply: {bad}", "server_error") from None
    except OSError as error:
        raise McpdError(f"cannot reach the daemon: {error}", "daemon_exited") from error


def _is_alive(connection: Connection) -> bool:
    """Drops the notifications that came between two requests."""
    connection.socket.setblocking(False)
    try:
        while True:
            connection.read_available()
    except BlockingIOError:
        return True
    except McpdError:
        return False


def _checked(message: Mapping[str, Any] | str) -> Message:
    try:
        text = message if isinstance(message, str) else json.dumps(dict(message), allow_nan=False)
        jsontext.check(text)
        fields = jsontext.members(jsontext.one_line(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise McpdError(f"the message is no JSON object: {error}") from None
    if not fields.get("method", "").startswith('"'):
        raise McpdError("a message needs a method, as a string")
    if not jsontext.is_id(fields.get("id", "0")):
        raise McpdError("an id is a string or a number")
    if fields.get("params", "{")[0] not in "{n":
        raise McpdError("params must be an object")
    return Message(fields)


def _is_refusal(reply: Reply) -> bool:
    """Whether a legacy server may have refused a call, before it ran, for not being a task.

    The specification says METHOD_NOT_FOUND. The TypeScript SDK words that as a tool's error.
    """
    if not reply.ok:
        return jsontext.member(reply.body, "code") == str(METHOD_NOT_FOUND)
    has_code = f"MCP error {METHOD_NOT_FOUND}:" in reply.body
    return has_code and jsontext.member(reply.body, "isError") == "true"


def _requires_task(requester: Requester, tool: str) -> bool:
    def ask(method: str, params: dict[str, object]) -> str:
        reply = requester.ask(method, params)
        return reply.body if reply.ok else "{}"

    for definition in pager.list_all("tools/list", ask):
        if jsontext.loads(definition).get("name") == tool:
            return jsontext.member(definition, "execution", "taskSupport") == '"required"'
    return False


def _text_of(result: Object) -> str:
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    return "\n".join(str(b["text"]) for b in blocks if isinstance(b, dict) and "text" in b)


def _entries(params: Object, on_missed: Callable[[int, int], None] | None) -> Iterator[Object]:
    with _own_errors():
        connection = Connection.open()
    with connection:
        connection.send({"jsonrpc": "2.0", "id": 0, "method": "capture/read", "params": params})
        while True:
            with _own_errors():
                message = {key: jsontext.loads(text) for key, text in connection.receive().items()}
            match message:
                case {"method": "capture/entry", "params": entry}:
                    yield entry
                case {"method": "capture/missed", "params": missed} if on_missed:
                    on_missed(missed["first"], missed["last"])
                case {"error": error}:
                    raise McpdError(error["message"], error["data"]["reason"])
                case {"result": _}:
                    return
