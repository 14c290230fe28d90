"""Gives each entry of a host a saved server: one that is there already, or a new one."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mcpd.config import files, loader, toml_editor
from mcpd.config.settings import Settings, Table, settle
from mcpd.config.variables import literal
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.importer import reimport, saved, server_names, version1
from mcpd.hosts.importer.saved import SavedFile
from mcpd.hosts.translate import entries, variables
from mcpd.hosts.translate.translation import (
    ALL_VARIABLES,
    HOME,
    Translation,
    with_hosts_ways,
    with_later_edits,
)
from mcpd.wire.errors import McpdError

_CONNECTED = "it runs mcpd connect already"
# The settings whose keys stay in a rewritten entry.
_LEFT_IN_ENTRY = ("cwd", "allow_tools", "deny_tools", *reimport.TIMEOUTS)


class Outcome(Struct):
    entry: Entry
    result: Literal["saved", "updated", "unchanged", "skipped"]
    server: str | None = None
    details: list[str] = []
    needs: dict[str, str | None] = {}  # As in `Translation`.


class Options(Struct, frozen=True):
    share: str | None = None
    remote: bool = False
    rewrite: bool = False


class _Meaning:
    """What an entry asks for, and the marks by which a saved file is known to be its own."""

    def __init__(self, entry: Entry, defaults: Table, *, takes_remote: bool) -> None:
        self.entry = entry
        self.translation = Translation(entry, takes_remote=takes_remote)
        self.settings = settle(self.translation.table, defaults)
        self.origin = saved.origin_of(entry)
        self.version1_checksum = version1.checksum_of(entry)
        # An `mcp-remote` command is the same entry with `--remote` and without.
        as_written = Translation(entry, takes_remote=entries.is_remote(entry.value))
        self.digest = saved.entry_digest(as_written.table)

    def is_named_in(self, file: SavedFile) -> bool:
        if file.version1_checksum:
            return file.version1_checksum == self.version1_checksum
        return file.entry_digest == self.digest

    def is_only_origin_of(self, file: SavedFile) -> bool:
        return self.origin != saved.UNKNOWN_ORIGIN and file.origins == [self.origin]

    def is_same_server(self, other: Settings) -> bool:
        """Whether a client would reach the same program, with the same account and tools."""
        own = self.settings
        ignored = {variables.CLAUDE_PROJECT_DIR: ""}
        if literal(variables.callers_path()) in own.env.get("PATH", ""):
            ignored["PATH"] = ""  # PATH differs from shell to shell.
        keys = set(saved.IDENTITY_KEYS) - {"command", "args", "env", "pass_env"}
        if not self.entry.host.has_projects and (own.cwd, other.cwd) == ("", HOME):
            keys.remove("cwd")
        if self.translation.needs and set(own.env_file) <= set(other.env_file):
            keys.remove("env_file")  # The user may have added one for those variables.
        return (
            own.argv == other.argv
            and own.env | ignored == other.env | ignored
            and set(own.pass_env) - {ALL_VARIABLES} == set(other.pass_env) - {ALL_VARIABLES}
            and all(getattr(own, key) == getattr(other, key) for key in keys)
        )


class Importer:
    def __init__(self, folder: Path, unsaved: Iterable[str], options: Options) -> None:
        """The names of a running daemon's `unsaved` servers are not free."""
        self._config = loader.load(folder)
        self._options = options
        self.servers = dict(self._config.servers)
        self.has_changed_settings = False
        stems = (path.stem for path in folder.glob("servers.d/*.toml"))
        # In lower case, since macOS takes A.toml for a.toml.
        self._taken = {name.lower() for name in (*self.servers, *unsaved, *stems)}

    def take(self, entry: Entry, original: Entry | None = None) -> Outcome:
        """For an entry that `--rewrite` has changed, `original` is what it was before."""
        name = entries.connected_to(entry.value)
        if name and name not in self.servers:
            return Outcome(entry, "skipped", details=[_CONNECTED])
        if name:
            outcome = self._update(entry, name, original)
            outcome.details.append(_CONNECTED)
            return outcome
        try:
            meaning = _Meaning(entry, self._config.defaults, takes_remote=self._options.remote)
        except McpdError as error:
            return Outcome(entry, "skipped", details=[str(error)])
        name = self._find(meaning)
        if name:
            return self._update(entry, name, entry)
        return self._save(meaning)

    def _file(self, name: str) -> SavedFile:
        return SavedFile(self.servers[name].file, name)

    def _find(self, meaning: _Meaning) -> str | None:
        related = {
            name: self._file(name) for name in server_names.related(meaning.entry, self.servers)
        }
        for name, file in related.items():
            if meaning.is_named_in(file) or meaning.is_same_server(self.servers[name].settings):
                return name
        # The entry has changed. Its server may follow it only if no other entry uses that server.
        for name, file in related.items():
            if file.is_unedited and meaning.is_only_origin_of(file):
                return name
        return None

    def _save(self, meaning: _Meaning) -> Outcome:
        entry, translation = meaning.entry, meaning.translation
        name = next(name for name in server_names.choices(entry) if name.lower() not in self._taken)
        chosen = self._chosen_settings(entry, translation.table, meaning)
        table = with_hosts_ways(translation.table | chosen, entry)
        path = saved.write(self._config.folder, name, table, meaning.digest, [meaning.origin])
        self._remember(name, table, path)
        self._taken.add(name.lower())
        outcome = Outcome(entry, "saved", name, needs=translation.needs)
        first_choice = next(server_names.choices(entry))
        if name != first_choice:
            outcome.details.append(f"{first_choice} is another server")
        if translation.note:
            outcome.details.append(translation.note)
        return outcome

    def _update(self, entry: Entry, name: str, original: Entry | None) -> Outcome:
        file, before, now = self._file(name), None, None
        takes_remote = self._options.remote or "url" in file.table
        if original:
            with suppress(McpdError):
                before = _Meaning(original, self._config.defaults, takes_remote=takes_remote)
                edited = with_later_edits(original, entry)
                now = _Meaning(edited, self._config.defaults, takes_remote=takes_remote)
        meaning = before
        if now and (now.is_only_origin_of(file) or now.is_same_server(self.servers[name].settings)):
            meaning = now
        outcome = Outcome(entry, "unchanged", name)
        if meaning:
            outcome.needs = meaning.translation.needs
        if file.is_unedited:
            table = self._mend(entry, name, file, meaning)
        else:
            table = self._set_in_place(outcome, name, file, meaning)
        if table != file.table:
            self._remember(name, table, self.servers[name].file)
        changes = [key for key in reimport.changes(file.table, table) if key != "entry_env"]
        if changes:
            outcome.result = "updated"
            outcome.details.append(f"changed {', '.join(changes)}")
        if meaning and meaning.translation.note:
            outcome.details.append(meaning.translation.note)
        if before and now:
            outcome.details += self._edits_without_effect(name, before.settings, now.settings)
        return outcome

    def _edits_without_effect(self, name: str, before: Settings, now: Settings) -> list[str]:
        """A server does not follow an entry if another entry uses it, or the user has edited it."""
        server = self.servers[name]
        edited = [key for key in _LEFT_IN_ENTRY if getattr(before, key) != getattr(now, key)]
        keys = [key for key in edited if reimport.falls_short(server.settings, now, key)]
        if not keys:
            return []
        command = reimport.set_command(name, {key: getattr(now, key) for key in keys})
        return [f"the entry has changed; to follow it, run: {command}"]

    def _mend(self, entry: Entry, name: str, file: SavedFile, meaning: _Meaning | None) -> Table:
        table = file.table | {"share": file.table.get("share", "auto")}
        digest, origins = file.entry_digest or saved.entry_digest(table), file.origins
        if meaning:
            is_only_origin = meaning.is_only_origin_of(file)
            is_same = meaning.is_same_server(self.servers[name].settings)
            if is_only_origin or is_same or meaning.is_named_in(file):
                kept = [] if is_only_origin else self._kept_timeouts(name, file, meaning)
                table = reimport.mended(file.table, meaning.translation.table, kept)
                if file.is_earlier_import and meaning.translation.has_moving_cwd:
                    # The import of 0.2.0 chose the mode `cwd` here, and today's chooses `auto`.
                    table["share"] = table["share"].replace("cwd", "auto")
                if is_only_origin or file.version1_checksum:
                    digest = meaning.digest
            origins = list(dict.fromkeys([*origins, meaning.origin]))
        table |= self._chosen_settings(entry, table, meaning)
        table = reimport.for_all_its_hosts(table, file, entry)
        is_same = (table, digest, origins) == (file.table, file.entry_digest, file.origins)
        if not is_same or file.is_earlier_import:
            saved.write(self._config.folder, name, table, digest, origins)
        return table

    def _kept_timeouts(self, name: str, file: SavedFile, meaning: _Meaning) -> list[str]:
        """A server of several entries gets their longest timeouts."""
        # In a file of the first release, a timeout may be the user's own.
        users_own = file.table if saved.UNKNOWN_ORIGIN in file.origins else {}
        settings = self.servers[name].settings
        return [
            key
            for key in reimport.TIMEOUTS
            if key in users_own or not reimport.falls_short(settings, meaning.settings, key)
        ]

    def _set_in_place(
        self, outcome: Outcome, name: str, file: SavedFile, meaning: _Meaning | None
    ) -> Table:
        """A file that is the user's changes in nothing but what an option asks for."""
        server = self.servers[name]
        chosen = self._chosen_settings(outcome.entry, file.table, meaning)
        if not self._options.rewrite:
            chosen.pop("entry_env", None)
        if chosen.get("share") == server.settings.share:
            del chosen["share"]
        table = file.table | chosen
        command = reimport.command_for_host(name, table, server.settings, outcome.entry)
        if command and not self._options.share:
            outcome.details.append(f"to give it its host's directory and variables: {command}")
        if table == file.table:
            return table
        if server.file != loader.saved_file(self._config.folder, name):
            outcome.details.append(f"not changed; see: {reimport.set_command(name, chosen)}")
            return file.table
        edited = files.EditedFile(server.file)
        (text,) = toml_editor.edit(edited.text, {("servers", name): table})
        edited.write(text)
        return table

    def _chosen_settings(self, entry: Entry, table: Table, meaning: _Meaning | None) -> Table:
        """The settings that come from `--share` and `--rewrite`."""
        chosen: Table = {}
        if self._options.share:
            chosen["share"] = self._options.share
        if self._options.rewrite or entries.connected_to(entry.value):
            # The entry loses these variables. One that is put there again must take effect.
            in_entry = entries.launch_of(entry.value).get(entry.host.env_key)
            names = {*table.get("entry_env", []), *table.get("env", {})}
            names.update(in_entry if isinstance(in_entry, dict) else ())
            names.difference_update(meaning.translation.needs if meaning else ())
            names -= {"PATH", "MCPD_HOME", variables.CLAUDE_PROJECT_DIR}
            names = {name for name in names if name.isidentifier()}
            if names:
                chosen["entry_env"] = sorted(names)
        return chosen

    def _remember(self, name: str, table: Table, path: Path) -> None:
        self.servers[name] = loader.Saved(settle(table, self._config.defaults), path)
        self.has_changed_settings = True
