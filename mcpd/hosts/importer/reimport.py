"""Brings the settings of an earlier import up to date."""

import os
import shutil
from collections.abc import Collection
from math import inf

from mcpd.config.settings import Settings, Table, literal
from mcpd.hosts.importer.saved import IDENTITY_KEYS
from mcpd.hosts.translate import variables

TIMEOUTS = ("timeout", "start_timeout")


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
    # This also finds a renamed folder whose program is the command's interpreter, such as node.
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
