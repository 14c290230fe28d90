"""The processes that one control connection uses, and the commands that it has brought."""

from typing import NamedTuple

from msgspec.structs import replace

from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.profile import Caller, Definition, Origin


class _Lease(NamedTuple):
    instance: Instance
    connection: int
    generation: int


class Leases:
    def __init__(self) -> None:
        self._leased: dict[tuple[Server, str | None, str | None], _Lease] = {}
        self._brought: dict[Server, tuple[Definition, Caller]] = {}

    def bring(self, server: Server, definition: Definition, caller: Caller) -> None:
        """From here on, this connection gets the process of that definition."""
        self._brought.pop(server, None)
        if caller.has_command:
            self._brought[server] = (definition, caller)
        for key in [key for key in self._leased if key[0] is server]:
            server.release(self._leased.pop(key).instance)

    def has_brought(self, name: str) -> bool:
        return any(server.name == name for server in self._brought)

    def caller(self, server: Server, caller: Caller) -> Caller:
        """The caller with all that is settled of it, such as its definition."""
        if server in self._brought:
            definition, first = self._brought[server]
            caller = replace(
                caller,
                has_command=True,
                chosen_cwd=first.chosen_cwd,
                chosen_env=first.chosen_env,
                introduction=first.introduction,
            )
            if definition.origin is Origin.CONNECT and modes.of(server.settings).follows_host:
                # With `--cwd`, the directory that the host means is not the one that it is in.
                cwd = first.cwd if definition.cwd_is_set else caller.cwd
                caller = replace(caller, definition=definition, cwd=cwd)
        if earlier := self._leased.get((server, caller.cwd, caller.session)):
            caller = replace(caller, connection=earlier.connection)
        return server.pool.resolve(caller)

    def instance(self, server: Server, caller: Caller) -> Instance:
        """The same one for as long as the connection lasts and the server stays as it is."""
        caller = self.caller(server, caller)
        key = (server, caller.cwd, caller.session)
        earlier = self._leased.get(key)
        if (
            earlier
            and earlier.generation == server.generation
            and not earlier.instance.closed_because
        ):
            return earlier.instance
        self._leased[key] = _Lease(server.lease(caller), caller.connection, server.generation)
        if earlier:
            server.release(earlier.instance)
        return self._leased[key].instance

    def release(self) -> None:
        while self._leased:
            (server, _, _), lease = self._leased.popitem()
            server.release(lease.instance)
