"""The upstream of a remote server. Until one is opened, the daemon loads no HTTP library."""

import asyncio
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mcpd.daemon.upstream.base import Description, Recipe, UpstreamEvents, UpstreamRecord
from mcpd.daemon.upstream.http.messages import RemoteSession
from mcpd.daemon.upstream.launch import prepare_launch
from mcpd.web import endpoint, urls

if TYPE_CHECKING:
    from mcpd.daemon.upstream.http.transport import Transport


async def load_libraries() -> None:
    """Loading takes a third of a second, in which the other servers' calls must go on."""
    await asyncio.to_thread(importlib.import_module, "mcpd.daemon.upstream.http.transport")


async def prepare(recipe: Recipe) -> tuple[endpoint.Endpoint, tuple[str, ...]]:
    """Where the server is, and its roots. The env files are read, and the env commands run."""
    launch = await prepare_launch(recipe)
    variables = endpoint.variables_of(launch)
    target = endpoint.resolve(recipe.settings, variables, recipe.secrets, recipe.name)
    return target, tuple(launch.roots)


class RemoteRecord(UpstreamRecord, tag="remote"):
    """The endpoint is carried too, so that no password manager is asked again."""

    target: endpoint.Endpoint
    description: Description
    session: RemoteSession


class RemoteUpstream:
    _target: endpoint.Endpoint

    def __init__(self, recipe: Recipe, events: UpstreamEvents, state: Path) -> None:
        self._recipe = recipe
        self._events = events
        self._state = state
        self._description = Description()
        self._transport: Transport | None = None

    async def open(self) -> None:
        target, roots = await prepare(self._recipe)
        await self._connect(target, Description(roots=roots), None)
        self._recipe.log.note(f"connecting to {urls.origin(target.url)}")

    async def adopt(self, record: UpstreamRecord) -> None:
        assert isinstance(record, RemoteRecord)
        await self._connect(record.target, record.description, record.session)

    async def _connect(
        self, target: endpoint.Endpoint, description: Description, session: RemoteSession | None
    ) -> None:
        await load_libraries()
        from mcpd.daemon.upstream.http.transport import Transport

        recipe, events = self._recipe, self._events
        self._transport = await Transport.open(recipe, events, target, self._state, session)
        self._target, self._description = target, description

    def obstacles(self) -> Iterator[str]:
        if self._transport and self._transport.is_sending:
            yield f"a message to reach {self._recipe.name}"

    def record(self) -> RemoteRecord:
        assert self._transport
        return RemoteRecord(self._target, self._description, self._transport.session)

    def send(self, lines: list[bytes]) -> None:
        assert self._transport
        for line in lines:
            self._transport.send(line)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    def describe(self) -> Description:
        return self._description
