"""The blocking Python API: `from mcpd import Client`. Its rules are in `errands`."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from mcpd import paths
from mcpd.client import errands
from mcpd.client.connection import Connection, caller, current_directory
from mcpd.client.errands import Asked, Errand, Follow, Object, OnMissed, T
from mcpd.client.reconnect import reach
from mcpd.client.requester import Requester, set_deadline
from mcpd.core.task_follower import Reply
from mcpd.projects.project_folder import declaring_project
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError


class Client:
    """A blocking client of the daemon, which it starts if none runs. Failures are `McpdError`.

    It is one MCP client of each server that it talks to, until `close`. Threads that share it
    take turns. `timeout` bounds each method, in seconds, unless the method is given its own. With
    a `session`, or else with MCPD_SESSION, it reaches the processes that belong to that label.
    """

    def __init__(self, *, timeout: float | None = None, session: str | None = None) -> None:
        self._timeout = timeout
        self._session = errands.label(session)
        self._attached: dict[tuple[str, str], Requester] = {}  # by project and server
        self._directory: str | None = None
        self._project = ""
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the servers, which keep running."""
        with self._turn:
            for key in list(self._attached):
                self._leave(key)

    # What a server answers

    def tools(self, name: str, *, timeout: float | None = None) -> list[Object]:
        """The server's tools, as `mcpd tools NAME --json` has them."""
        return self._run(name, errands.tools(), timeout)

    def call(
        self,
        name: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Object:
        """The tool's result. An error reply and a result with `isError` are raised.

        A tool that runs only as a task is followed to its end.
        """
        return self._run(name, errands.call(tool, arguments), timeout)

    def send(
        self, name: str, message: Mapping[str, Any] | str, *, timeout: float | None = None
    ) -> Object | None:
        """Sends one JSON-RPC message, and returns the whole reply; None for a notification.

        The server's own error is a reply like any other.
        """
        outgoing = errands.checked_message(message)
        with self._turn, _own_errors():
            with self._requester(name, self._deadline(timeout)) as requester:
                if outgoing.lacks_id:
                    outgoing.id = requester.conversation.new_id()
                requester.send(requester.conversation.sent(outgoing))
                if not outgoing.is_request:
                    return None
                answer = requester.await_reply(requester.receive())
            return errands.whole_reply(answer)

    # What the daemon answers

    def servers(self, *, timeout: float | None = None) -> list[Object]:
        """The entries of `mcpd ls --json`."""
        with self._control(timeout) as connection:
            return list(connection.ask("servers/list")["servers"])

    def new(self, name: str, command: Sequence[str], *, timeout: float | None = None) -> Object:
        """Starts a server as `mcpd new NAME -- CMD` does, and returns once it is ready."""
        is_list = isinstance(command, Sequence) and not isinstance(command, str)
        if not is_list or not command or not all(isinstance(word, str) for word in command):
            raise McpdError("a command is a list of strings: the program, and its arguments")
        params = self._caller() | {"name": paths.check_name(name), "command": list(command)}
        with self._control(timeout) as connection:
            outcome = connection.ask("servers/new", **params)
        return {key: outcome[key] for key in ("name", "state", "pid", "protocol")}

    def kill(self, name: str, *, timeout: float | None = None) -> None:
        """Does what `mcpd kill NAME` does. With a session, that ends only the session's process."""
        with self._control(timeout) as connection:
            if self._session:
                connection.require_api(2, "sessions")  # An old daemon would kill the whole server.
            connection.ask("servers/kill", name=name, **self._caller())
        with self._turn:
            self._leave(self._key(name))

    def end_session(self, name: str, *, timeout: float | None = None) -> None:
        """Ends this session's process of that server, as `mcpd kill NAME --session` does."""
        if not self._session:
            raise McpdError("this client has no session; make it with Client(session=LABEL)")
        self.kill(name, timeout=timeout)

    def capture(
        self,
        name: str,
        *,
        since: int = 0,
        last: int | None = None,
        follow: bool = False,
        on_missed: OnMissed | None = None,
        timeout: float | None = None,
    ) -> Iterator[Object]:
        """The lines of `mcpd capture`; with `follow`, until the server is removed.

        `on_missed` gets the first and the last `seq` of what the daemon no longer holds.
        """
        return _entries(self._capture_request(name, since, last, follow, timeout), on_missed)

    def _capture_request(
        self, name: str, since: int, last: int | None, follow: bool, timeout: float | None
    ) -> Object:
        """The place is asked for now, so that what happens before the first `next` is not lost."""
        if since < 0 or (last is not None and last < 0):
            raise McpdError("since and last cannot be negative")
        with self._control(timeout) as connection:
            newest = connection.ask("capture/read", name=name, last=0)["seq"]
        if last is not None:
            since = max(since, newest - last)
        params = {"name": name, "cwd": current_directory(), "since": since, "follow": follow}
        return {"jsonrpc": "2.0", "id": 0, "method": "capture/read", "params": params}

    # Connections

    def _caller(self) -> Object:
        return caller() | {"session": self._session}

    def _deadline(self, timeout: float | None) -> float | None:
        seconds = errands.time_limit(timeout, self._timeout)
        return None if seconds is None else time.monotonic() + seconds

    @contextmanager
    def _control(self, timeout: float | None) -> Iterator[Connection]:
        with _own_errors(), Connection.open() as connection:
            set_deadline(connection, self._deadline(timeout))
            yield connection

    def _run(self, name: str, errand: Errand[T], timeout: float | None) -> T:
        with self._turn, _own_errors():
            deadline = self._deadline(timeout)
            try:
                step = next(errand)
                while True:
                    step = errand.send(self._carry_out(name, step, deadline))
            except StopIteration as end:
                value: T = end.value
                return value

    def _carry_out(self, name: str, step: Asked | Follow, deadline: float | None) -> Reply:
        if isinstance(step, Follow) and step.needs_any_process:
            elsewhere = self._attach(name, deadline, any_process=True)
            with elsewhere.connection:
                return elsewhere.follow(step.follower, step.first)
        with self._requester(name, deadline) as requester:
            if isinstance(step, Follow):
                return requester.follow(step.follower, step.first)
            return requester.ask(*step)

    @contextmanager
    def _requester(self, name: str, deadline: float | None) -> Iterator[Requester]:
        key = self._key(name)
        if key in self._attached and not _is_alive(self._attached[key].connection):
            self._leave(key)
        if key not in self._attached:
            self._attached[key] = self._attach(name, deadline)
        self._attached[key].deadline = deadline
        try:
            yield self._attached[key]
        except BaseException:
            self._leave(key)  # Hanging up cancels the request.
            raise

    def _key(self, name: str) -> tuple[str, str]:
        """After a `chdir` into another project, the same name may mean another server."""
        if (directory := current_directory()) != self._directory:
            self._directory = directory
            self._project = declaring_project(directory) if directory else ""
        return self._project, name

    def _attach(self, name: str, deadline: float | None, **options: object) -> Requester:
        def attach(connection: Connection) -> None:
            set_deadline(connection, deadline)
            connection.attach(name, None, session=self._session, **options)

        connection = reach(attach, Connection.open)
        assert connection
        requester = Requester(connection)
        requester.deadline = deadline
        return requester

    def _leave(self, key: tuple[str, str]) -> None:
        if key in self._attached:
            self._attached.pop(key).connection.close()


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, jsontext.BadJson) as error:
        raise errands.own_error(error) from None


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


def _entries(request: Object, on_missed: OnMissed | None) -> Iterator[Object]:
    with _own_errors(), Connection.open() as connection:
        connection.send(request)
        while True:
            for line in connection.read_available():
                entry = errands.capture_entry(line, on_missed)
                if entry is None:
                    return
                if entry:
                    yield entry
