"""The params of `servers/new` and `servers/add`, and the definition that they stand for."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from mcpd.config import references
from mcpd.config.settings import Settings, Table, assign, settle
from mcpd.config.variables import literal
from mcpd.core import requests
from mcpd.core.state import ClientState, Introduction
from mcpd.daemon.control.connection import Named
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.definitions import marks_of
from mcpd.daemon.sharing.profile import Caller, Definition, Marks, Origin
from mcpd.projects.project_folder import home_project, project_of
from mcpd.wire import parse

# A setting that concerns all of a server's processes stays as its first host has set it.
_OF_WHOLE_SERVER = ("share", "record", "capture_size", "max_processes")


class New(Named, kw_only=True):
    command: list[str] = []
    env: dict[str, str] = {}
    settings: dict[str, Any] = {}
    set: list[str] = []
    cwd_is_set: bool = False
    replace: bool = False
    wait: bool = True
    start: bool = True
    tmux: bool = False
    carried: bool = False
    connect: bool = False
    create: bool = True
    directory: str | None = None  # Where the caller is, if `cwd` is one that it has chosen.
    first_message: str | None = None  # A host's handshake, with which its process is greeted.
    amendments: list[str] = []
    marks: Marks | None = None

    def caller(self) -> Caller:
        caller = super().caller()
        return msgspec.structs.replace(
            caller,
            project=project_of(self.directory) if self.directory else caller.project,
            is_host=self.connect,
            has_command=self.connect,
            chosen_cwd=self.cwd if self.cwd_is_set else None,
            chosen_env=self.env,
            introduction=self._introduction(),
        )

    def _introduction(self) -> Introduction | None:
        """A line that is no handshake gets its answer when the host's connection has been made."""
        if self.first_message:
            with suppress(parse.Refusal, RecursionError, UnicodeError):
                message, _ = parse.read_from_client(self.first_message.encode())
                call = requests.open_call(ClientState(""), message, 0)
                if call.modern or call.method == "initialize":
                    return requests.introduction(call)
        return None

    def table(self) -> Table:
        """As it would stand in a config file."""
        table: Table = {}
        if self.command:
            table["command"] = literal(self.command[0])
            table["args"] = [literal(arg) for arg in self.command[1:]]
        if self.cwd:
            table["cwd"] = literal(self.cwd)
        if self.env:
            table["env"] = {name: literal(value) for name, value in self.env.items()}
        table |= self.settings
        for assignment in self.set:
            assign(table, assignment)
        return table

    def table_to_save(self, defaults: Table) -> Table:
        """A saved `cwd` is fixed, so one that nobody chose must not displace a client's."""
        table = self.table()
        settings = settle(table, defaults)
        mode = modes.of(settings)
        # Only there does a relative path find the server's own script.
        words = references.relative_words(settings) if mode.merges_twins else ()
        names_a_file = any(os.path.isfile(os.path.join(self.cwd or "", word)) for word in words)
        if mode.follows_host and not self._chooses_directory() and not names_a_file:
            table.pop("cwd", None)
        return table

    def definition(self, defaults: Table, beside: Definition | None = None) -> Definition:
        """`beside` is the definition of another host, which has made the server."""
        table = self.table()
        if self.connect and "share" not in defaults:
            table.setdefault("share", "auto")
        amendments = beside.amendments if beside else tuple(self.amendments)
        if beside:
            table = {key: value for key, value in table.items() if key not in _OF_WHOLE_SERVER}
            table |= {key: value for key, value in beside.table.items() if key in _OF_WHOLE_SERVER}
        for assignment in amendments:
            assign(table, assignment)
        settings = settle(table, defaults)
        # Only a host's entry sets variables for one server. A shell's are all alike.
        entry_variables = self.entry_variables if self.connect else []
        cwd_is_set = self._chooses_directory() or "cwd" in _keys_of(amendments)
        marks = self.marks or marks_of(self.table(), self.environment or {}, entry_variables)
        again = {"session": None, "create": True, "amendments": amendments, "marks": marks}
        return Definition(
            settings=settings,
            origin=Origin.CONNECT if self.connect else Origin.NEW,
            cwd_is_set=cwd_is_set,
            idle_timeout_is_set="idle_timeout" in table or "idle_timeout" in defaults,
            project=self.caller().project or home_project(),
            names_relative_path=not cwd_is_set and references.names_relative_path(settings),
            inherited=self.environment,
            entry_variables=None if entry_variables is None else frozenset(entry_variables),
            marks=marks,
            table=table,
            amendments=amendments,
            request=msgspec.structs.asdict(self) | again,
        )

    def unmet(self, wanted: Settings, actual: Settings) -> list[str]:
        """The keys of `env` and `set` that a server which is there already does not have."""
        keys = sorted(_keys_of(self.set) - {"env"})
        differing = [key for key in keys if getattr(wanted, key) != getattr(actual, key)]
        names = [name for name, value in wanted.env.items() if actual.env.get(name) != value]
        return differing + [f"env.{name}" for name in names if name != "PATH"]

    def _chooses_directory(self) -> bool:
        return self.cwd_is_set or "cwd" in self.settings or "cwd" in _keys_of(self.set)


def _keys_of(assignments: Iterable[str]) -> frozenset[str]:
    return frozenset(each.partition("=")[0].partition(".")[0].strip() for each in assignments)
