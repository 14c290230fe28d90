"""The upstream of a remote server. Until one is opened, the daemon loads no HTTP library."""

import asyncio
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from mcpd.config import endpoint
from mcpd.daemon.upstream.base import Description, Recipe, UpstreamEvents
from mcpd.daemon.upstream.http.remote_session import RemoteSession
from mcpd.daemon.upstream.launch import prepare_launch
from mcpd.web import urls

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


class RemoteUpstream:
    def __init__(
        self,
        recipe: Recipe,
        events: UpstreamEvents,
        state: Path,
        session: RemoteSession | None = None,
    ) -> None:
        """With the `session` of an earlier upstream, this one needs no handshake."""
        self._earlier_session = session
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

        self._transport = await Transport.open(
            recipe, self._events, target, self._state, self._earlier_session
        )
        self._description = Description(roots=roots)
        recipe.log.note(f"connecting to {urls.origin(target.url)}")

    def send(self, lines: list[bytes]) -> None:
        assert self._transport
        for line in lines:
            self._transport.send(line)

    @property
    def session(self) -> RemoteSession | None:
        return self._transport.session if self._transport else None

    async def close(self, *, keep_session: bool = False) -> None:
        if self._transport:
            await self._transport.close(keep_session=keep_session)

    def describe(self) -> Description:
        return self._description
