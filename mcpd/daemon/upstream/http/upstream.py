"""The upstream of a remote server. Until one is opened, the daemon loads no HTTP library."""

import asyncio
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from mcpd.config import endpoint
from mcpd.daemon.upstream.base import Description, Recipe, UpstreamEvents
from mcpd.daemon.upstream.stdio import upstream
from mcpd.web import urls

if TYPE_CHECKING:
    from mcpd.daemon.upstream.http.transport import Transport


async def load_libraries() -> None:
    """That takes a third of a second, in which the other servers' calls must go on."""
    await asyncio.to_thread(importlib.import_module, "mcpd.daemon.upstream.http.transport")


async def prepare(recipe: Recipe) -> tuple[endpoint.Endpoint, tuple[str, ...]]:
    """Where the server is, and its roots. The env files are read, and the env commands run."""
    launch = await upstream.prepare(recipe)
    variables = endpoint.variables_of(launch)
    return endpoint.resolve(recipe.settings, variables, recipe.secrets), tuple(launch.roots)


class RemoteUpstream:
    def __init__(self, recipe: Recipe, events: UpstreamEvents, state: Path) -> None:
        self._recipe = recipe
        self._events = events
        self._state = state
        self._description = Description()
        self._transport: Transport | None = None

    async def open(self) -> None:
        recipe = self._recipe
        target, roots = await prepare(recipe)
        await load_libraries()
        from mcpd.daemon.upstream.http.transport import Transport

        self._transport = await Transport.open(recipe, self._events, target, self._state)
        self._description = Description(roots=roots)
        recipe.log.note(f"connecting to {urls.origin(target.url)}")

    def send(self, lines: list[bytes]) -> None:
        assert self._transport
        for line in lines:
            self._transport.send(line)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    def describe(self) -> Description:
        return self._description
