"""The interface between an instance and whatever carries its server's messages.

An upstream serves one run of a server: it is opened once and closed once. The next run gets a new
one, so that a late byte cannot reach it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from msgspec import Struct

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.daemon.logs import Log
from mcpd.wire.framer import Oversize


class Recipe(Struct, frozen=True, kw_only=True):
    """All that is needed to reach a server."""

    name: str
    settings: Settings
    secrets: Secrets
    log: Log
    # The environment of an unsaved server's caller. A saved server has None.
    inherited: Mapping[str, str] | None = None
    # A saved server reads `${NAME}` and the base variables from these, or else from the daemon's.
    variables: Mapping[str, str] | None = None
    # What an `env_command` gets in place of the daemon's environment.
    command_variables: Mapping[str, str] | None = None
    # The directory to run in, if it is not the one in the settings.
    directory: str | None = None


class Description(Struct, frozen=True, kw_only=True):
    """What an open upstream can say of itself. A remote one has no pid and no directory."""

    pid: int | None = None
    directory: str | None = None
    roots: tuple[str, ...] = ()


class UpstreamRecord(Struct):
    """All that another upstream of the same kind needs to go on with a run after an upgrade."""

    def descriptors(self) -> list[int]:
        return []


class UpstreamEvents(Protocol):
    """What an upstream reports. It may do so from within `send`, and never after `close`."""

    def on_lines(self, lines: list[bytes | Oversize], request: bytes = b"") -> None:
        """Messages from the server, with the id of the request that they belong to, if known."""

    def on_request_failed(self, request: bytes, error: bytes) -> None:
        """The request with this id will get no reply. `error` is a JSON-RPC error object."""

    def on_congested(self, is_congested: bool) -> None:
        """While an upstream is congested, new requests wait in the router."""

    def on_renewed(self, version: str, result: bytes) -> None:
        """A new legacy session has replaced a lost one. `result` is its answer to `initialize`."""

    def on_lost(self, cause: str, reason: str = "server_exited") -> None:
        """The run is over. `cause` follows the server's name, as in "exited with status 1".

        Any other `reason` is what all open calls fail with, and no restart follows by itself.
        """


class Upstream(Protocol):
    async def open(self) -> None:
        """Returns when messages can be sent, or raises McpdError. It may be cancelled."""

    def send(self, lines: list[bytes]) -> None:
        """Takes whole messages, each with its newline. It never blocks."""

    async def close(self) -> int | None:
        """Returns when nothing of the run is left, with its exit status if it has one."""

    def describe(self) -> Description: ...

    def obstacles(self) -> Iterator[str]:
        """What is under way, and would be missing from a record."""

    def record(self) -> UpstreamRecord: ...

    async def adopt(self, record: UpstreamRecord) -> None:
        """Takes the place of `open`."""


UpstreamFactory = Callable[[Recipe, UpstreamEvents], Upstream]
