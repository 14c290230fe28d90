"""All the servers of the daemon: the user's, saved and unsaved, and those of each project.

A server is known by its project and its name. A caller's directory says which project's names come
before the user's.
"""

import asyncio
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from mcpd import paths
from mcpd.config import folders, loader
from mcpd.core.groups.member import SLOW_TIMEOUT
from mcpd.daemon import background, lock
from mcpd.daemon.groups import Group, Groups
from mcpd.daemon.jobs import Jobs, JobsRecord
from mcpd.daemon.logs import daemon_log
from mcpd.daemon.projects import Checkout, Projects
from mcpd.daemon.servers import records
from mcpd.daemon.servers.server import Server, Undo
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.sharing.profile import Definition
from mcpd.daemon.upstream.base import Recipe, Upstream, UpstreamEvents
from mcpd.daemon.upstream.http.upstream import RemoteUpstream
from mcpd.daemon.upstream.stdio import tree
from mcpd.daemon.upstream.stdio.upstream import StdioUpstream
from mcpd.projects import sources
from mcpd.projects.project import no_such_server
from mcpd.wire.errors import McpdError

_HANDOVER_POLL = 0.02
_COLLECT_DELAY = 1.0  # By then the connections that used a removed server have let go of it.

# The names that a reload has added, changed and removed.
Changes = dict[str, list[str]]


class RegistryRecord(Struct):
    """An upgrade is no reload, so the config is carried as the daemon has last read it."""

    config: loader.Config
    projects: list[sources.Sources]
    servers: list[records.ServerRecord]
    jobs: JobsRecord


class Registry:
    def __init__(self, earlier: tuple[RegistryRecord, Ledger] | None = None) -> None:
        """With `earlier`, the servers are those from before an upgrade. Their jobs come later."""
        self.config = earlier[0].config if earlier else loader.load(folders.config_folder())
        self.state_folder = folders.state_folder()
        self.servers: dict[str, Server] = {}  # The user's.
        self.projects = Projects(self)
        self.jobs = Jobs()
        self.awaited_changes: set[Undo] = set()  # Their commands wait for a start.
        self.log = daemon_log()
        self.groups = Groups(self.servers, self.projects, self.log)
        self._leftovers = None if earlier else tree.Leftovers()
        self._ending: dict[Server, asyncio.Task[None]] = {}
        self._collection: asyncio.TimerHandle | None = None
        self._is_changing_many = False
        self._is_reloading = asyncio.Lock()
        self._is_shut_down = False
        with self._changing_many():
            self.groups.configure(self.config.groups, _no_changes())
            if earlier:
                self._load(*earlier)
            else:
                for name, saved in self.config.servers.items():
                    self._take_saved(name, saved, _no_changes())

    def all_servers(self) -> list[Server]:
        checkouts = self.projects.by_folder.values()
        return [*self.servers.values(), *(s for each in checkouts for s in each.servers.values())]

    def visible(self, checkout: Checkout | None) -> dict[str, Server]:
        """The server that each name means in that project."""
        return checkout.over(self.servers) if checkout else self.servers

    def get(self, name: str, directory: str | None = None) -> Server:
        """The server that has this name in that directory. With None, it is the user's."""
        if name.startswith("@"):
            self.groups.get(name, directory)
            fault = f"{name} is a group, and this takes one server; name one of its servers"
            raise McpdError(fault, "unknown_server")
        checkout = self.projects.around(directory)
        if name in (servers := self.visible(checkout)):
            return servers[name]
        project = checkout.project if checkout else None
        raise no_such_server(name, list(servers), project, directory)

    def check_name(self, name: str) -> str:
        """For a name that a command is about to define."""
        if name not in self.servers:
            loader.check_distinct(name, self.servers)
        return paths.check_name(name)

    async def arrived(self, name: str, directory: str | None = None) -> Server:
        """As `get`, but waits for what `daemon restart` may be about to bring.

        That is a server, or the rest of its definitions: the first may be another project's.
        """
        while self._may_arrive(name) and paths.lock_is_held(lock.HANDOVER):
            await asyncio.sleep(_HANDOVER_POLL)
        server = self.get(name, directory)
        server.is_arriving = False
        return server

    def _may_arrive(self, name: str) -> bool:
        return name not in self.servers or self.servers[name].is_arriving

    async def group(self, name: str, directory: str | None = None) -> Group:
        """Waits a moment for the members that `daemon restart` may be about to bring."""
        deadline = time.monotonic() + SLOW_TIMEOUT
        while paths.lock_is_held(lock.HANDOVER) and time.monotonic() < deadline:
            await asyncio.sleep(_HANDOVER_POLL)
        return self.groups.get(name, directory)

    def define(self, name: str, definition: Definition, file: Path | None) -> Server:
        """Makes a server of the user's, or changes one and restarts its processes."""
        if server := self.servers.get(name):
            server.file = file
            server.redefine(definition)
            return server
        server = self.servers[name] = self.make(name, definition, file)
        self._refresh_groups()
        return server

    def make(self, name: str, definition: Definition, file: Path | None) -> Server:
        """A server that no table has yet. This is where a project's gets its own files."""
        project = definition.project if definition.is_of_project else ""
        state, socket_name = self.state_folder, paths.check_name(name)
        if project:
            state = sources.project_state(state, project)
            socket_name = f"{name}@{sources.project_id(project)}"
        # The last holder of the name may still have a port or a file that the new one needs.
        earlier = [
            task
            for ending, task in self._ending.items()
            if (ending.project, ending.name) == (project, name)
        ]
        cleared = partial(self._cleared, earlier)
        try:
            socket = paths.server_socket(socket_name)
            server = Server(name, definition, state, socket, cleared, partial(_upstream, state))
        except OSError as error:
            raise McpdError(
                f"cannot open a socket for {name}: {error.strerror}", "server_unavailable"
            ) from None
        server.file = file
        server.on_change = self.groups.on_server_changed
        return server

    async def _cleared(self, endings: list[asyncio.Task[None]]) -> None:
        if self._leftovers:
            await self._leftovers.ended()
        await _after(endings)

    def remove(
        self, server: Server, why: str, reason: str = "server_exited"
    ) -> asyncio.Future[None]:
        """Frees the name at once. Resolves when the processes are gone."""
        table = self.projects.by_folder[server.project].servers if server.project else self.servers
        del table[server.name]
        server.close(why, reason)
        self._refresh_groups()
        self._ending[server] = task = background.spawn(server.stopped())
        task.add_done_callback(lambda _: self._on_ended(server))
        return asyncio.shield(task)

    def on_project_changed(self, checkout: Checkout) -> None:
        self.groups.configure_project(checkout.project.folder, checkout.project.groups)

    def follow_projects(self) -> None:
        clients = (client for group in self.groups.all() for client in group.clients)
        self.projects.keep_up(client.caller.project for client in clients)

    def _on_ended(self, server: Server) -> None:
        del self._ending[server]
        if not self._collection:
            self._collection = asyncio.get_running_loop().call_later(_COLLECT_DELAY, self._collect)

    def _collect(self) -> None:
        """Only the collector frees a server, and a few large messages give it no cause to run."""
        self._collection = None
        gc.collect()

    async def reload(self) -> Changes:
        """Each server is one turn of the loop, so that the others go on meanwhile."""
        async with self._is_reloading:
            if self._is_shut_down:
                raise McpdError("the daemon is stopping", "daemon_exited")
            config, changes = loader.load(folders.config_folder()), _no_changes()
            steps = self._plan(config, changes)
            planned_for = {name: self._identity_of(name) for name, _ in steps}
            self.config = config
            with self._changing_many():
                self.groups.configure(config.groups, changes)
                self.projects.apply_defaults()
                for name, step in steps:
                    # A command that has changed the server since then has the last word.
                    if self._identity_of(name) == planned_for[name] and not self._is_shut_down:
                        step()
                        await asyncio.sleep(0)
            return changes

    def _identity_of(self, name: str) -> tuple[Server, int] | None:
        """The value differs once the server has been made, replaced or removed."""
        server = self.servers.get(name)
        return (server, server.generation) if server else None

    def _refresh_groups(self) -> None:
        if not self._is_changing_many:
            self.groups.refresh()

    @contextmanager
    def _changing_many(self) -> Iterator[None]:
        """A group looks at every server to find its members, so it does that once, at the end."""
        self._is_changing_many = True
        try:
            yield
        finally:
            self._is_changing_many = False
            self.groups.refresh()

    def _plan(self, new: loader.Config, changes: Changes) -> list[tuple[str, Callable[[], None]]]:
        """One step for each name. A fault shows before any step is taken."""
        steps: list[tuple[str, Callable[[], None]]] = []
        for name, server in self.servers.items():
            if name in new.servers:
                continue
            if server.file:
                steps.append((name, partial(self._drop_saved, server, changes)))
            else:
                for definition in server.pool.definitions.all:
                    definition.with_defaults(new.defaults)
                steps.append((name, partial(self._take_defaults, server, changes)))
        for name, saved in new.servers.items():
            steps.append((name, partial(self._take_saved, name, saved, changes)))
        return steps

    def _take_saved(self, name: str, saved: loader.Saved, changes: Changes) -> None:
        known = self.servers.get(name)
        if known and known.file and known.settings == saved.settings:
            known.file = saved.file
            return
        changes["changed" if known else "added"].append(name)
        self.define(name, Definition.of_saved(saved), saved.file).autostart()

    def _drop_saved(self, server: Server, changes: Changes) -> None:
        changes["removed"].append(server.name)
        self.remove(server, f"{server.name} was removed from the config")

    def _take_defaults(self, server: Server, changes: Changes) -> None:
        if not server.file and server.apply_defaults(self.config.defaults):
            changes["changed"].append(server.name)

    def obstacles(self) -> Iterator[str]:
        """What an upgrade has to wait for."""
        yield from self.jobs.obstacles()
        for server in self.all_servers():
            yield from records.obstacles(server)
        for server in self._ending:
            yield f"{server.name}, which is stopping"
        if self._is_reloading.locked() or self.awaited_changes:
            yield "a change of the servers to end"
        if self._leftovers and not self._leftovers.ending.done():
            yield "the last daemon's processes to end"

    def record(self, ledger: Ledger) -> RegistryRecord:
        servers = [records.record_of(server, ledger) for server in self.all_servers()]
        return RegistryRecord(
            self.config, self.projects.record(), servers, self.jobs.record(ledger)
        )

    def _load(self, record: RegistryRecord, ledger: Ledger) -> None:
        self.projects.load(record.projects)
        for each in record.servers:
            server = self.make(each.name, ledger.definitions[each.definitions[-1]], each.file)
            records.restore(server, each, ledger)
            if server.project:
                self.projects.enter(server)
            else:
                self.servers[server.name] = server

    async def all_ended(self) -> None:
        await _after(list(self._ending.values()))

    def undo_awaited_replacements(self) -> None:
        """The daemon's stop fails those commands, so the next daemon gets what was there before."""
        for server in list(self.servers.values()):
            undo = server.undo_change
            if undo and undo in self.awaited_changes and not server.has_been_ready:
                with suppress(OSError):  # A full disk must not keep the daemon from stopping.
                    undo()

    async def shut_down(self) -> None:
        self.undo_awaited_replacements()
        self._is_shut_down = True
        self.projects.close()
        self.groups.close()
        with self._changing_many():
            for server in self.all_servers():
                self.remove(server, "the daemon is stopping", "daemon_exited")
        await self._cleared(list(self._ending.values()))


def _upstream(state: Path, recipe: Recipe, events: UpstreamEvents) -> Upstream:
    """`state` is the folder that holds remote servers' logins and sandboxed servers' homes."""
    if recipe.settings.url:
        return RemoteUpstream(recipe, events, state)
    return StdioUpstream(recipe, events, state)


def _no_changes() -> Changes:
    return {"added": [], "changed": [], "removed": []}


async def _after(tasks: list[asyncio.Task[None]]) -> None:
    if tasks:
        await asyncio.wait(tasks)
