"""Keeps the servers of each project as its files and its approvals say.

A project is unknown until a request comes from it. Every such request reads the files again, so an
edit needs no reload. The projects that have a process or a client are also read at intervals, so
that a host hears of a change, and a folder that is gone leaves no process.
"""

import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from mcpd.config import loader
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Definition
from mcpd.projects import sources
from mcpd.projects.project import Project
from mcpd.projects.project_folder import project_of
from mcpd.wire.errors import McpdError

# A host that sends without pause has its project's files read only this often, in seconds.
_MIN_INTERVAL = 0.005
_MAX_REMEMBERED = 100  # Past this many projects, those without a server are forgotten.

# A request asks for its project several times, and each walk upward costs dozens of system calls.
# The control connection clears this before every request.
project_of_request = lru_cache(maxsize=1)(project_of)


class Checkout:
    """A project in the daemon: its last reading, and the servers that were made from that."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.servers: dict[str, Server] = {}

    def over(self, users: dict[str, Server]) -> dict[str, Server]:
        """The project's servers, and those of the user's whose names the project leaves free."""
        free = {name: server for name, server in users.items() if not self.project.keeps(name)}
        return free | self.servers

    @property
    def is_in_use(self) -> bool:
        instances = (each for server in self.servers.values() for each in server.instances)
        return any(each.leases or not each.is_resting for each in instances)


class ServerOwner(Protocol):
    """What the projects need of the registry."""

    config: loader.Config
    state_folder: Path

    def make(self, name: str, definition: Definition, file: Path | None) -> Server: ...

    def remove(self, server: Server, why: str) -> object: ...

    def on_project_changed(self, checkout: Checkout) -> None: ...


class Projects:
    def __init__(self, owner: ServerOwner) -> None:
        self.by_folder: dict[str, Checkout] = {}  # Each of the folders has a project file.
        self._owner = owner
        self._is_closed = False

    def around(self, directory: str | None) -> Checkout | None:
        return self.current(project_of_request(directory)) if directory else None

    def current(self, folder: str | None) -> Checkout | None:
        """The project as its files are now. None if it has no project file."""
        if not folder or self._is_closed:
            return None
        read, known = sources.read(folder, self._owner.state_folder), self.by_folder.get(folder)
        if read.has_files if not known else read != known.project.sources:
            self._apply(read)
        return self.by_folder.get(folder)

    def follower(self, folder: str | None) -> Callable[[], None]:
        """Returns what a client's socket calls before it passes the client's messages on."""
        due = 0.0

        def follow() -> None:
            nonlocal due
            if time.monotonic() >= due:
                self.current(folder)
                due = time.monotonic() + _MIN_INTERVAL

        return follow

    def read_all(self) -> None:
        for folder in list(self.by_folder):
            self.current(folder)

    def keep_up(self, watched: Iterable[str | None]) -> None:
        """`watched` are the projects of the groups' clients."""
        folders = set(watched)
        folders.update(folder for folder, each in self.by_folder.items() if each.is_in_use)
        if len(self.by_folder) > _MAX_REMEMBERED:
            for folder in self.by_folder.keys() - folders:
                checkout = self.by_folder[folder]
                if not checkout.servers and not checkout.project.groups:
                    del self.by_folder[folder]
        for each in folders:
            self.current(each)

    def apply_defaults(self) -> None:
        for folder in list(self.by_folder):
            self._apply(sources.read(folder, self._owner.state_folder))

    def record(self) -> list[sources.Sources]:
        return [checkout.project.sources for checkout in self.by_folder.values()]

    def load(self, record: list[sources.Sources]) -> None:
        """The registry then enters the servers that each project had before the upgrade."""
        for read in record:
            self.by_folder[read.folder] = Checkout(Project(read, self._owner.config.defaults))
            self._owner.on_project_changed(self.by_folder[read.folder])

    def enter(self, server: Server) -> None:
        server.follow_files = self.follower(server.project)
        self.by_folder[server.project].servers[server.name] = server

    def close(self) -> None:
        """No server is made from here on."""
        self._is_closed = True

    def _apply(self, read: sources.Sources) -> None:
        project = Project(read, self._owner.config.defaults)
        checkout = self.by_folder.setdefault(read.folder, Checkout(project))
        checkout.project = project
        for name in checkout.servers.keys() - project.servers.keys():
            why = project.obstacle(name) or f"{name} was removed from its project"
            self._owner.remove(checkout.servers[name], why)
        for name, saved in list(project.servers.items()):
            self._take(checkout, name, saved)
        if not read.has_files:
            del self.by_folder[read.folder]
        self._owner.on_project_changed(checkout)

    def _take(self, checkout: Checkout, name: str, saved: loader.Saved) -> None:
        if server := checkout.servers.get(name):
            server.file = saved.file
            if server.settings != saved.settings:
                server.redefine(Definition.of_saved(saved))
            return
        try:
            server = self._owner.make(name, Definition.of_saved(saved), saved.file)
        except McpdError as error:
            checkout.project.declared.faults[name] = str(error)
            # No reading is equal to this one, so the next request tries again.
            checkout.project.sources = checkout.project.sources._replace(fault=str(error))
            return
        self.enter(server)
