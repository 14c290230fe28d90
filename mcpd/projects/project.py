"""One project at one moment: the servers that it may run, and why it may not run the others."""

from contextlib import suppress
from pathlib import Path

import msgspec

from mcpd.config import folders
from mcpd.config.groups import GroupSettings
from mcpd.config.loader import Saved
from mcpd.config.settings import Table
from mcpd.projects import approvals, declarations, limits, project_folder, sources
from mcpd.projects.declarations import Declaration
from mcpd.projects.sources import Sources
from mcpd.wire.errors import McpdError, unknown_server
from mcpd.wire.text import printable

HOW_TO_APPROVE = "read `mcpd trust --show`, then run: mcpd trust"


class Project:
    """Names are those of servers, and those of groups with their `@`."""

    def __init__(self, read: Sources, defaults: Table) -> None:
        """`defaults` are the user's."""
        self.sources = read
        self.folder = read.folder
        self.fault = read.fault  # While there is one, the project has no servers.
        self.declared = declarations.nothing()
        self.approvals = approvals.parse(read.approvals, read.folder)
        self.servers: dict[str, Saved] = {}  # The approved ones.
        self.groups: dict[str, GroupSettings] = {}
        self.waiting: list[str] = []  # The entries that lack only an approval.
        inherited = read.main_approvals if self.approvals.follows_main_checkout else b""
        self._inherited = approvals.parse(inherited, read.main_folder)
        self._as_in_main = declarations.nothing()
        try:
            self._parse()
        except McpdError as error:
            self.fault = str(error)
        for name, entry in self.declared.entries.items():
            self._add(name, entry, defaults)

    @classmethod
    def around(cls, directory: str, defaults: Table) -> "Project":
        folder = project_folder.project_of(directory)
        return cls(sources.read(folder, folders.state_folder()), defaults)

    def _parse(self) -> None:
        if self.fault:
            return
        self.declared = declarations.parse(self.sources.files, self.folder)
        if self._inherited.definitions:
            # An entry may name its project's folder, so it is read as if it stood in that checkout.
            with suppress(McpdError):
                self._as_in_main = declarations.parse(self.sources.files, self._inherited.folder)

    def _add(self, name: str, entry: Declaration, defaults: Table) -> None:
        if not self.is_approved(name):
            self.waiting.append(name)
        elif name.startswith("@"):
            self.groups[name] = msgspec.convert(entry.table, GroupSettings)
        else:
            try:
                settings = limits.settings_for(entry.table, self.folder, defaults)
            except McpdError as error:
                self.declared.faults[name] = f"{entry.file}: {name}: {error}"
                return
            sets_idle_timeout = "idle_timeout" in defaults | entry.table
            self.servers[name] = Saved(settings, entry.file, True, sets_idle_timeout, self.folder)

    def is_approved(self, name: str) -> bool:
        if self.approvals.covers(name, self.declared.entries[name].table):
            return True
        in_main = self._as_in_main.entries.get(name)
        return in_main is not None and self._inherited.covers(name, in_main.table)

    @property
    def has_approved_defaults(self) -> bool:
        wanted = self.declared.defaults
        both = (self.approvals, self._inherited)
        return not wanted or any(each.covers(approvals.DEFAULTS, wanted) for each in both)

    @property
    def is_trusted(self) -> bool:
        return bool(self.approvals.definitions or self._inherited.definitions)

    def last_approved(self, name: str) -> Table | None:
        known = self.approvals.definitions.get(name) or self._inherited.definitions.get(name)
        return known[-1] if known else None

    def keeps(self, name: str) -> bool:
        """Whether the name is the project's, so that the user's server of that name is not meant.

        An entry that was once approved keeps its name while it is changed or broken. A script that
        meant the project's database must not reach the user's after a `git pull`.
        """
        declared = self.declared
        may_be_declared = self.fault or name in declared.entries or name in declared.faults
        return bool(may_be_declared) and self.last_approved(name) is not None

    def state_of(self, name: str, state: Path) -> Path:
        """The folder with the log and the login of the server that has this name here."""
        return sources.project_state(state, self.folder) if self.keeps(name) else state

    def obstacle(self, name: str) -> str | None:
        """Why the project has no server of this name now, if its files have to do with that."""
        if name in self.waiting:
            file = self.declared.entries[name].file
            what = "has changed since you approved it"
            if self.last_approved(name) is None:
                what = "is not approved"
            return printable(f"this project's {name}, in {file}, {what}; {HOW_TO_APPROVE}")
        cause = self.fault or self.declared.faults.get(name) or self.declared.skipped.get(name)
        return printable(cause) if cause else None

    @property
    def faults(self) -> list[str]:
        return [printable(each) for each in (self.fault, *self.declared.faults.values()) if each]


def warnings(project: Project | None, directory: str | None) -> list[str]:
    """Says what keeps servers from a caller in that directory."""
    found = list(map(printable, project_folder.ignored_files(directory))) if directory else []
    if project:
        found += project.faults
    if project and project.waiting:
        found.append(
            f"not approved in this project: {', '.join(project.waiting)}; {HOW_TO_APPROVE}"
        )
    return found


def no_such_server(
    name: str, known: list[str], project: Project | None, directory: str | None
) -> McpdError:
    """The error for a name that means no server in that directory."""
    if project and (obstacle := project.obstacle(name)):
        return McpdError(obstacle, "unknown_server")
    ignored, cause = warnings(None, directory), str(unknown_server(name, known))
    if directory and not ignored and _was_approved(name, project, directory):
        cause = f"{unknown_server(name, [])}; this project's files no longer have it"
    return McpdError("\n".join([cause, *ignored]), "unknown_server")


def _was_approved(name: str, project: Project | None, directory: str) -> bool:
    if project and project.sources.has_files:
        return project.last_approved(name) is not None
    folder = project_folder.project_of(directory)  # A branch may have no project file at all.
    stored = sources.read_approvals(folder, folders.state_folder())
    return name in approvals.parse(stored, folder).definitions
