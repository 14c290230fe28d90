"""The processes that one control connection uses, and the commands that it has brought."""

from msgspec.structs import replace

from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller, Definition, Origin

_Key = tuple[Server, str | None, str | None]


class Leases:
    def __init__(self) -> None:
        self._leased: dict[_Key, Instance] = {}
        self._brought: dict[Server, Definition] = {}
        self.offered: dict[Server, Definition] = {}

    def bring(self, server: Server, definition: Definition) -> None:
        """From here on, this connection gets the process of that definition."""
        self._brought.pop(server, None)
        if definition.origin is Origin.CONNECT:
            self._brought[server] = definition
        for key in [key for key in self._leased if key[0] is server]:
            server.release(self._leased.pop(key))

    def offer(self, server: Server, definition: Definition) -> None:
        """A host has brought this, and is served by the server's own definition all the same."""
        self.offered[server] = definition

    def caller(self, server: Server, caller: Caller) -> Caller:
        if server in self._brought and server.settings.share in ("auto", "none"):
            definition = self._brought[server]
            # With `--cwd`, the directory that the host means is not the one that it is in.
            cwd = definition.settings.cwd if definition.cwd_is_set else caller.cwd
            return replace(caller, definition=definition, cwd=cwd)
        return caller

    def instance(self, server: Server, caller: Caller) -> Instance:
        """The same one for as long as the connection lasts, which `share = "none"` relies on."""
        caller = self.caller(server, caller)
        key = (server, caller.cwd, caller.session)
        earlier = self._leased.get(key)
        if earlier and not earlier.closed_because:
            return earlier
        self._leased[key] = server.lease(caller)
        if earlier:
            server.release(earlier)
        return self._leased[key]

    def release(self) -> None:
        while self._leased:
            (server, _, _), instance = self._leased.popitem()
            server.release(instance)
