"""The daemon's groups: their members as servers come and go, their sockets and their clients."""

import asyncio
import re
import socket
from contextlib import suppress

from msgspec.structs import replace

from mcpd import paths
from mcpd.config.groups import PROJECT, WHOLE_PROJECT, GroupSettings
from mcpd.config.settings import Settings
from mcpd.core.groups.events import View
from mcpd.core.groups.lists.directory import Directory
from mcpd.core.groups.lists.names import ToolFilter
from mcpd.core.state import ClientState
from mcpd.daemon.clients.attachment import new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.group import GroupClient
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.logs import Log
from mcpd.daemon.projects import Checkout, Projects
from mcpd.daemon.search.finder import Finder
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller
from mcpd.wire.errors import McpdError, suggest

# The pattern also fits after `python -m`, `uvx` or `sh -c`, and with options before the group.
_CONNECTS_TO_A_GROUP = re.compile(r"(?:^|[ /])mcpd connect(?: --\w\S*(?: [^\s@-]\S*)?)* @")


def _is_a_group(server: Server) -> bool:
    """A server that is `mcpd connect @GROUP` would list its own tools again without end."""
    return bool(_CONNECTS_TO_A_GROUP.search(" ".join(server.settings.argv)))


class Group:
    def __init__(
        self,
        name: str,
        settings: GroupSettings,
        all_servers: dict[str, Server] | None,
        projects: Projects,
        finder: Finder,
        log: Log,
    ) -> None:
        """`all_servers` are the user's. A group that has only a project's servers gets None."""
        self.name = name
        self.is_of_project = all_servers is None
        self.clients: set[GroupClient] = set()
        self.servers: dict[str, Server] = {}  # The user's servers among its members.
        self.directories: dict[str, Directory] = {}  # The last that a control method has used.
        self.search = finder.search
        self._all_servers = {} if all_servers is None else all_servers
        self._projects = projects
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
        self.servers = self._chosen_from(self._all_servers)
        of_projects = (self._chosen_from(c.servers) for c in self._projects.by_folder.values())
        # Each member's own limit is applied when a request is passed on.
        limits = [
            server.settings.max_request
            for servers in (self.servers, *of_projects)
            for server in servers.values()
        ]
        self.max_request = max(limits, default=Settings().max_request)
        for client in list(self.clients):
            client.refresh()

    def _chosen_from(self, servers: dict[str, Server]) -> dict[str, Server]:
        named = (servers[name] for name in self.settings.members_among(servers))
        return {server.name: server for server in named if not _is_a_group(server)}

    def members(self, caller: Caller) -> dict[str, Server]:
        """Those of its servers that this caller has."""
        servers = self.servers
        if checkout := self._projects.by_folder.get(caller.project or ""):
            servers = self._chosen_from(checkout.over(servers))
        return {name: each for name, each in servers.items() if each.is_member_for(caller)}

    def listen(self) -> str:
        """Opens the group's socket, or opens it again if it was deleted. Returns its path."""
        if self.is_of_project:
            raise McpdError(
                f"{self.name} has no socket, since a socket does not tell its client's project; "
                f"use: mcpd connect {self.name}"
            )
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

        socket_client = SocketClient(peer, attach, self._log, detach)
        if caller.project:
            socket_client.follow_files = self._projects.follower(caller.project)
        return socket_client

    def close(self, reason: str, why: str) -> None:
        if self._listener:
            self._listener.close()
        for client in list(self.clients):
            client.end(reason, why)


class Groups:
    def __init__(self, servers: dict[str, Server], projects: Projects, log: Log) -> None:
        """`servers` is the registry's own table, which calls `refresh` when it changes that."""
        self.by_name: dict[str, Group] = {}  # The user's.
        self.of_projects: dict[str, dict[str, Group]] = {}  # By folder, and then by name.
        self._servers = servers
        self._projects = projects
        self.log = log
        self._finder = Finder(self._has_server)
        # A host may connect to `@project` before its project has any file.
        self._whole_project = self._make(PROJECT, WHOLE_PROJECT, None)

    def _make(self, name: str, settings: GroupSettings, users: dict[str, Server] | None) -> Group:
        return Group(name, settings, users, self._projects, self._finder, self.log)

    def _has_server(self, name: str) -> bool:
        checkouts = self._projects.by_folder.values()
        return name in self._servers or any(name in each.servers for each in checkouts)

    def all(self) -> list[Group]:
        declared = (group for groups in self.of_projects.values() for group in groups.values())
        return [*self.by_name.values(), self._whole_project, *declared]

    def visible(self, checkout: Checkout | None) -> dict[str, Group]:
        """The user's groups come first, since a project must not lift their filters."""
        declared = self.of_projects.get(checkout.project.folder, {}) if checkout else {}
        return {PROJECT: self._whole_project} | declared | self.by_name

    def get(self, name: str, directory: str | None = None) -> Group:
        checkout = self._projects.around(directory)
        if name in (groups := self.visible(checkout)):
            return groups[name]
        obstacle = checkout.project.obstacle(name) if checkout else None
        advice = suggest(name, list(self.by_name if not checkout else groups))
        raise McpdError(obstacle or f"no group is named '{name}'{advice}", "unknown_server")

    def configure_project(self, folder: str, wanted: dict[str, GroupSettings]) -> None:
        groups = self.of_projects.pop(folder, {})
        for name in groups.keys() - wanted.keys():
            groups.pop(name).close("server_exited", f"{name} has changed in its project")
        for name, settings in wanted.items():
            if name not in groups:
                groups[name] = self._make(name, settings, None)
            elif groups[name].settings != settings:
                groups[name].configure(settings)
        if groups:
            self.of_projects[folder] = groups
        self.refresh()

    def configure(self, wanted: dict[str, GroupSettings], changes: dict[str, list[str]]) -> None:
        """Adds the names of the groups that it changes to `changes`."""
        for name in sorted(self.by_name.keys() - wanted.keys()):
            changes["removed"].append(name)
            self.by_name.pop(name).close("server_exited", f"{name} was removed from the config")
        for name, settings in wanted.items():
            if name not in self.by_name:
                changes["added"].append(name)
                self.by_name[name] = self._make(name, settings, self._servers)
            elif self.by_name[name].settings != settings:
                changes["changed"].append(name)
                self.by_name[name].configure(settings)
        self.keep_sockets()

    def helper_pids(self) -> list[int]:
        return self._finder.helper_pids

    def keep_sockets(self) -> None:
        for group in self.by_name.values():
            with suppress(OSError):  # `servers/socket` tries again, and reports the cause.
                group.listen()

    def refresh(self) -> None:
        for group in self.all():
            group.refresh()

    def on_server_changed(self, server: Server, ready: Instance | None) -> None:
        """The server is in the middle of its change, so the clients hear of it a moment later."""
        asyncio.get_running_loop().call_soon(self._tell_clients, server, ready)

    def _tell_clients(self, server: Server, ready: Instance | None) -> None:
        for group in self.all():
            if not ready:
                group.refresh()  # The server's limits may have changed.
            for client in list(group.clients):
                client.on_member_changed(server, ready)

    def close(self) -> None:
        groups = self.all()
        self.by_name.clear()
        for group in groups:
            group.close("daemon_exited", "the daemon is stopping")
