"""Finds the servers that an earlier release imported, and brings their settings up to date."""

import json
import os
import shlex
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from math import inf

from mcpd.config import loader
from mcpd.config.settings import Settings, Table
from mcpd.config.variables import literal
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.importer import version1
from mcpd.hosts.importer.saved import IDENTITY_KEYS, UNKNOWN_ORIGIN, SavedFile, origin_of
from mcpd.hosts.translate import variables
from mcpd.hosts.translate.entries import connected_to
from mcpd.hosts.translate.translation import ALL_VARIABLES, HOME, with_hosts_ways
from mcpd.wire.errors import McpdError

TIMEOUTS = ("timeout", "start_timeout")


def overdue(servers: Mapping[str, loader.Saved], entries: list[Entry]) -> dict[str, list[Entry]]:
    """The servers that importing again would mend, each with the entries that would mend it.

    A server of an earlier release has an empty list if its entry is not among `entries`.
    """
    found = {}
    for name, server in sorted(servers.items()):
        with suppress(McpdError):
            file = SavedFile(server.file, name)
            share = file.table.get("share", "auto")
            if not (file.is_unedited and "command" in file.table and share in ("auto", "none")):
                continue
            own = [entry for entry in entries if _is_for(entry, name, file)]
            table = file.table | {"share": share}
            due = [entry for entry in own if for_all_its_hosts(table, file, entry) != file.table]
            if due or (file.is_earlier_import and not own):
                found[name] = due
    return found


def _is_for(entry: Entry, name: str, file: SavedFile) -> bool:
    if connected_to(entry.value):
        return connected_to(entry.value) == name
    if file.version1_checksum:
        return file.version1_checksum == version1.checksum_of(entry)
    return origin_of(entry) in file.origins


def for_all_its_hosts(table: Table, file: SavedFile, entry: Entry) -> Table:
    """Gives `table` the ways of this entry's host, and takes nothing from its other hosts."""
    wanted = dict(with_hosts_ways(table, entry))
    if set(file.origins) <= {origin_of(entry), UNKNOWN_ORIGIN}:
        return wanted
    if "cwd" not in table and file.table.get("cwd") != HOME:
        wanted.pop("cwd", None)
    if ALL_VARIABLES in file.table.get("pass_env", ()) and table["share"] in ("auto", "none"):
        wanted["pass_env"] = file.table["pass_env"]
    return wanted


def command_for_host(name: str, table: Table, settings: Settings, entry: Entry) -> str | None:
    """The command that would give a file of the user's own the ways of this entry's host."""
    wanted = table
    if "share" not in table and settings.share == "all":
        wanted = table | {"share": "auto"}
    wanted = with_hosts_ways(wanted, entry)
    changes = {key: value for key, value in wanted.items() if table.get(key) != value}
    command = set_command(name, changes)
    if table.get("cwd") == HOME and entry.host.has_projects and not entry.value.get("cwd"):
        return f"{command} --unset cwd"
    return command if changes else None


def set_command(name: str, values: Table) -> str:
    """The `mcpd set` that makes these changes, quoted for a shell."""
    words = ["mcpd", "set", name]
    for key, value in values.items():
        words.append(f"{key}={value if isinstance(value, str) else json.dumps(value)}")
    return shlex.join(words)


def falls_short(saved: Settings, wanted: Settings, key: str) -> bool:
    """A host applies its own timeouts too, so a longer one in mcpd changes nothing for it."""
    has, wants = getattr(saved, key), getattr(wanted, key)
    return bool((has or inf) < (wants or inf) if key in TIMEOUTS else has != wants)


def mended(old: Table, new: Table, kept_timeouts: Collection[str]) -> Table:
    """`new` is what the entry gives today. A `share` that the user chose stays."""
    table = {key: value for key, value in new.items() if key not in kept_timeouts}
    for key, value in old.items():
        if key in TIMEOUTS and key not in kept_timeouts:
            continue
        if key not in IDENTITY_KEYS and (key, value) != ("share", "auto"):
            table[key] = value
    if "command" in old and "command" in new:
        old_env = old.get("env", {})
        table["env"] = new["env"] | {"PATH": _path(old_env.get("PATH"), new)}
        # Another host with the same entry must not take away what Claude Code gives it.
        name = variables.CLAUDE_PROJECT_DIR
        if name in old_env and old.get("cwd") == new.get("cwd"):
            table["env"].setdefault(name, old_env[name])
    return table


def _path(old: str | None, table: Table) -> str:
    """A PATH that still works stays, so that an import from another shell changes nothing."""
    new: str = table["env"]["PATH"]
    shell_path = literal(variables.callers_path())
    if not old or shell_path not in new:
        return new
    old_folders, new_folders = old.split(":"), new.split(":")
    entry_folders = set(new_folders) - set(shell_path.split(":"))
    only_old = [folder for folder in old_folders if folder not in new_folders]
    only_new = [folder for folder in new_folders if folder not in old_folders]
    # The test also finds a renamed folder whose program is the command's interpreter, such as node.
    has_moved = not all(map(os.path.isdir, only_old)) and any(map(os.path.isdir, only_new))
    command = table["command"]
    is_found_now = shutil.which(command, path=new) and not shutil.which(command, path=old)
    if has_moved or is_found_now or entry_folders.intersection(only_new):
        return ":".join([new, *filter(os.path.isdir, only_old)])
    return old


def changes(old: Table, new: Table) -> list[str]:
    """The names of the settings that differ, and never their values."""
    names = [key for key in old | new if key != "env" and old.get(key) != new.get(key)]
    old_env, new_env = old.get("env", {}), new.get("env", {})
    names += [f"env.{key}" for key in old_env | new_env if old_env.get(key) != new_env.get(key)]
    return names
