"""The processes that one control connection uses, and the commands that it has brought."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.ledger import CallerRecord, Ledger
from mcpd.daemon.sharing.profile import Caller, Definition, Origin


class _Lease(NamedTuple):
    instance: Instance
    connection: int
    generation: int


class LeaseRecord(Struct):
    server: int
    cwd: str | None
    session: str | None
    instance: int
    connection: int
    generation: int


class LeasesRecord(Struct):
    leased: list[LeaseRecord]
    brought: dict[int, tuple[int, CallerRecord]]  # By server, a definition and its caller.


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

    def record(self, ledger: Ledger) -> LeasesRecord:
        leased = [
            LeaseRecord(server.number, cwd, session, instance.number, connection, generation)
            for (server, cwd, session), (instance, connection, generation) in self._leased.items()
        ]
        brought = {
            server.number: (ledger.enter(definition), ledger.record_caller(caller))
            for server, (definition, caller) in self._brought.items()
        }
        return LeasesRecord(leased, brought)

    def load(self, record: LeasesRecord, ledger: Ledger, servers: dict[int, Server]) -> None:
        """A server that was removed before the upgrade is not among `servers`."""
        for each in record.leased:
            server = servers.get(each.server)
            if server and (instance := server.pool.numbered(each.instance)):
                server.pool.lease_again(instance)
                lease = _Lease(instance, each.connection, each.generation)
                self._leased[server, each.cwd, each.session] = lease
        for number, (definition, caller) in record.brought.items():
            if server := servers.get(number):
                self._brought[server] = (ledger.definitions[definition], ledger.caller(caller))
