"""The methods behind the commands of tmux: types into a server's pane, and reads it."""

import asyncio
from contextlib import suppress

from mcpd.daemon.control.connection import Control, Named, Nothing, method
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim


class Type(Named, kw_only=True):
    text: str = ""
    clear: bool = False


@method("panes/type", Type)
async def type_text(control: Control, params: Type) -> object:
    server = await control.server(params)
    if server.refusal_reason:
        raise McpdError(server.refusal_reason, "server_unavailable")
    if params.clear:
        server.pane().clear_line()
    server.pane().type(params.text)
    return {}


class ReadPane(Named, kw_only=True):
    timeout: float = 30


@method("panes/read", ReadPane)
async def read(control: Control, params: ReadPane) -> object:
    pane = (await control.server(params)).pane()
    control.repeat_after_upgrade("panes/read", params)
    with suppress(TimeoutError):
        async with asyncio.timeout(params.timeout or None):
            await pane.settled()
    return {
        "settled": pane.is_settled,
        "messages": [Verbatim(line.decode().strip()) for line in pane.received],
    }


@method("panes/kill", Nothing)
async def kill(control: Control, params: Nothing) -> object:
    registry = control.registry
    made = [
        server
        for server in registry.servers.values()
        if not server.file and server.definition.request.get("tmux")
    ]
    await asyncio.gather(*(registry.remove(server, f"{server.name} was killed") for server in made))
    return {"killed": [server.name for server in made]}
