"""The daemon's groups: their members as servers come and go, their sockets and their clients."""

import asyncio
import re
import socket
from contextlib import suppress

from msgspec.structs import replace

from mcpd import paths
from mcpd.config.groups import GroupSettings
from mcpd.config.settings import Settings
from mcpd.core.groups.directory import Directory
from mcpd.core.groups.names import ToolFilter
from mcpd.core.groups.state import View
from mcpd.core.state import ClientState
from mcpd.daemon.clients.attachment import new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.group import GroupClient
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.logs import Log
from mcpd.daemon.search.finder import Finder
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller
from mcpd.wire.errors import McpdError, suggest

# It also fits behind `python -m`, `uvx` or `sh -c`, and with options before the group's name.
_CONNECTS_TO_A_GROUP = re.compile(r"(?:^|[ /])mcpd connect(?: --\w\S*(?: [^\s@-]\S*)?)* @")


def _is_a_group(server: Server) -> bool:
    """A server that is `mcpd connect @GROUP` would list its own tools again without end."""
    return bool(_CONNECTS_TO_A_GROUP.search(" ".join(server.settings.argv)))


class Group:
    def __init__(
        self,
        name: str,
        settings: GroupSettings,
        all_servers: dict[str, Server],
        finder: Finder,
        log: Log,
    ) -> None:
        self.name = name
        self.clients: set[GroupClient] = set()
        self.servers: dict[str, Server] = {}
        self.directories: dict[str, Directory] = {}  # The last that a control method has used.
        self.search = finder.search
        self._all_servers = all_servers
        self._log = log
        self._listener: Listener | None = None
        self.configure(settings)

    def configure(self, settings: GroupSettings) -> None:
        self.settings = settings
        tool_filter = ToolFilter(settings.allow_tools, settings.deny_tools)
        self.view = View(self.name, tool_filter, settings.search)
        self.directories.clear()
        self.refresh()

    def refresh(self) -> None:
        named = (self._all_servers[name] for name in self.settings.members_among(self._all_servers))
        self.servers = {server.name: server for server in named if not _is_a_group(server)}
        # Each member's own limit is applied when a request is passed on.
        limits = [server.settings.max_request for server in self.servers.values()]
        self.max_request = max(limits, default=Settings().max_request)
        for client in list(self.clients):
            client.refresh()

    def members(self, caller: Caller) -> dict[str, Server]:
        """Those of its servers that this caller has."""
        return {name: each for name, each in self.servers.items() if each.is_member_for(caller)}

    def listen(self) -> str:
        """Opens the group's socket, or opens it again if it was deleted. Returns its path."""
        if self._listener:
            self._listener.keep()
        else:
            self._listener = Listener(paths.server_socket(self.name), self._on_connection)
        return self._listener.path

    def _on_connection(self, connection: socket.socket) -> None:
        self.serve(Peer(connection, self.max_request), Caller(is_host=True), new_client())

    def serve(
        self,
        peer: Peer,
        caller: Caller,
        client: ClientState,
        *,
        search: bool = False,
        detach: bool = False,
    ) -> SocketClient:
        caller = replace(caller, is_of_group=True)

        def is_behind() -> bool:
            return bool(peer.writer.unsent)

        def attach(sink: Sink) -> GroupClient:
            return GroupClient(self, sink, caller, client, search=search, is_behind=is_behind)

        return SocketClient(peer, attach, self._log, detach)

    def close(self, reason: str, why: str) -> None:
        if self._listener:
            self._listener.close()
        for client in list(self.clients):
            client.end(reason, why)


class Groups:
    def __init__(self, servers: dict[str, Server], log: Log) -> None:
        """`servers` is the registry's own table, which calls `refresh` when it changes that."""
        self.by_name: dict[str, Group] = {}
        self._servers = servers
        self._log = log
        self._finder = Finder(servers)

    def get(self, name: str) -> Group:
        if name not in self.by_name:
            advice = suggest(name, list(self.by_name))
            raise McpdError(f"no group is named '{name}'{advice}", "unknown_server")
        return self.by_name[name]

    def configure(self, wanted: dict[str, GroupSettings], changes: dict[str, list[str]]) -> None:
        """Adds the names of the groups that it changes to `changes`."""
        for name in sorted(self.by_name.keys() - wanted.keys()):
            changes["removed"].append(name)
            self.by_name.pop(name).close("server_exited", f"{name} was removed from the config")
        for name, settings in wanted.items():
            if name not in self.by_name:
                changes["added"].append(name)
                self.by_name[name] = Group(name, settings, self._servers, self._finder, self._log)
            elif self.by_name[name].settings != settings:
                changes["changed"].append(name)
                self.by_name[name].configure(settings)
        self.keep_sockets()

    def keep_sockets(self) -> None:
        for group in self.by_name.values():
            with suppress(OSError):  # `servers/socket` tries again, and reports the cause.
                group.listen()

    def refresh(self) -> None:
        for group in self.by_name.values():
            group.refresh()

    def on_server_changed(self, server: Server, ready: Instance | None) -> None:
        """The server is in the middle of its change, so the clients hear of it a moment later."""
        asyncio.get_running_loop().call_soon(self._tell_clients, server, ready)

    def _tell_clients(self, server: Server, ready: Instance | None) -> None:
        for group in self.by_name.values():
            if not ready:
                group.refresh()  # The server's limits may have changed.
            for client in list(group.clients):
                client.on_member_changed(server, ready)

    def close(self) -> None:
        while self.by_name:
            self.by_name.popitem()[1].close("daemon_exited", "the daemon is stopping")
