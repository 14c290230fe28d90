"""`watch`."""

import os

from mcpd.cli import output
from mcpd.cli.options import SESSION, TIMEOUT, Arguments, Command, Option
from mcpd.cli.servers.reports import server_state
from mcpd.client.connection import Connection
from mcpd.client.conversation import Message
from mcpd.client.requester import Requester, result_of
from mcpd.version import VERSION
from mcpd.wire import jsontext, protocol
from mcpd.wire.errors import McpdError

_CHANGES = (protocol.RESOURCE_UPDATED, *protocol.LIST_CHANGES)


class _Watcher(Requester):
    """A legacy client: the daemon tells such a one of changes, whatever the server's era."""

    def __init__(self, name: str, count: int | None) -> None:
        super().__init__(Connection.open())
        self._name = name
        self._left = count  # None for no end
        # Some servers log each subscription, and `-n 1` must not end on that.
        self._shown: tuple[str, ...] = _CHANGES
        self.connection.attach(name)
        self.connection.while_waiting = output.check_reader

    def subscribe(self, uris: list[str]) -> None:
        hello: dict[str, object] = {
            "protocolVersion": protocol.LEGACY_REVISIONS[-1],
            "capabilities": {},
            "clientInfo": {"name": "mcpd watch", "version": VERSION},
        }
        capabilities = jsontext.member(result_of(self.ask("initialize", hello)), "capabilities")
        self.send(Message.build(method="notifications/initialized"))
        if uris and jsontext.member(capabilities, "resources", "subscribe") != "true":
            raise McpdError(f"{self._name} offers no subscriptions to resources", "server_error")
        if jsontext.member(capabilities, "logging"):
            result_of(self.ask("logging/setLevel", {"level": "debug"}))
        for uri in uris:
            result_of(self.ask("resources/subscribe", {"uri": uri}))

    def print_until_done(self) -> None:
        self._shown = (*_CHANGES, "notifications/message")
        self.connection.while_waiting = self._look_around
        while self._left != 0:
            self.on_notification(self.receive())

    def _look_around(self) -> None:
        """A server that has failed for good tells its clients nothing until they call it."""
        output.check_reader()
        if control := Connection.existing():
            with control:
                report = server_state(control, self._name)
            if report and report["state"] == "failed":
                raise McpdError(f"{self._name} {report['reason']}", "server_unavailable")

    def on_notification(self, notification: Message) -> None:
        if notification.method in self._shown and self._left != 0:
            output.line(jsontext.dumps(notification.fields))
            if self._left:
                self._left -= 1

    def receive(self) -> Message:
        try:
            return super().receive()
        except McpdError as error:
            # Removing the server and stopping the daemon both just close the connection.
            if type(error) is McpdError and error.reason == "daemon_exited" and _daemon_serves():
                raise McpdError(
                    f"{self._name} was removed or replaced", "server_unavailable"
                ) from None
            raise


def _daemon_serves() -> bool:
    """A daemon that stops removes its socket first."""
    return Connection.existing() is not None


def watch(arguments: Arguments) -> None:
    name, *uris = arguments.words
    watcher = _Watcher(name, arguments.number("--lines"))
    watcher.subscribe(uris)
    if os.isatty(output.STDERR):
        output.note(f"watching {name}; Ctrl-C ends it")
    watcher.print_until_done()


COMMANDS = {
    "watch": Command(
        watch,
        "NAME [URI...]",
        "print a server's resource updates, list changes and log messages as JSON Lines",
        "mcpd watch files file:///tmp/report.txt -n 1",
        (Option("-n, --lines N", "exit after N of them"), SESSION, TIMEOUT),
        "It subscribes to each URI. List changes and log messages come without one.",
    )
}
