"""What `trust` shows: every setting of an entry, or those that differ from what was approved.

The user decides by this text, so it leaves nothing out. Each value is written as JSON in ASCII,
which has one reading. Only a plain key under a key's name, or an address's password, is masked.
No part of a command is, and no host.
"""

import json
import re
from collections.abc import Iterator

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Table
from mcpd.projects import limits
from mcpd.projects.project import Project
from mcpd.wire.text import printable

_FIRST = ("command", "args", "url", "cwd")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
# Such a value is one word, or a scheme and one word. It is no path and holds no shell syntax.
_PLAIN_SECRET = re.compile(r"(Bearer |Basic )?[A-Za-z0-9][A-Za-z0-9_.+=:/@-]*")
_PASSWORD = re.compile(r"^([\w+]+://[^:/@]*:)[^/@]+@")
_VARIABLE = re.compile(r"\$\{?(\w+)")


class EntryChange:
    """One entry, beside its last approved definition."""

    def __init__(self, project: Project, name: str, defaults: Table) -> None:
        entry = project.declared.entries[name]
        self.name, self.file, self.table = name, entry.file, entry.table
        self.earlier = project.last_approved(name)
        self.is_approved = project.is_approved(name)
        self.tightened = {} if name.startswith("@") else limits.tightened(entry.table, defaults)

    @property
    def state(self) -> str:
        if self.is_approved:
            return "approved"
        return "new" if self.earlier is None else "changed"

    def report(self) -> dict[str, object]:
        is_changed = self.state == "changed"
        return {
            "name": self.name,
            "file": str(self.file),
            "state": self.state,
            "settings": masked(self.table),
            "approved_settings": masked(self.earlier) if is_changed and self.earlier else None,
            "kept_by_defaults": self.tightened,
        }

    def lines(self) -> Iterator[str]:
        now = _settings(self.table)
        before = _settings(self.earlier or {}) if self.state == "changed" else now
        shown_now, shown_before = (
            _settings(masked(self.table)),
            _settings(masked(self.earlier or {})),
        )
        for key in [*now, *(key for key in before if key not in now)]:
            if now.get(key) == before.get(key):
                yield f"    {key} = {shown_now[key]}"
                continue
            if key in before:
                yield f"  - {key} = {shown_before[key]}"
            if key in now:
                yield f"  + {key} = {shown_now[key]}"
        for key, value in _settings(self.tightened).items():
            yield f"    your [defaults] make that {key} = {value}"


def masked(table: Table) -> Table:
    shown, text = dict(table), json.dumps(table)
    for key in table.keys() & {"env", "headers", "oauth"}:
        shown[key] = {name: _masked(key, name, value) for name, value in table[key].items()}
    # A variable that another setting reads may be that setting's program or address.
    for name in set(_VARIABLE.findall(text)).intersection(table.get("env", ())):
        shown["env"][name] = table["env"][name]
    return shown


def _masked(key: str, name: str, value: object) -> object:
    if not isinstance(value, str) or not _PLAIN_SECRET.fullmatch(value):
        return value
    if "://" in value:
        return _PASSWORD.sub(r"\1***@", value)
    secrets = Secrets()
    if key == "env":
        secrets.add_named({name: value})
    elif key == "headers":
        secrets.add_remote("", {name: value}, "")
    elif name == "client_secret":
        secrets.add([value])
    shown = secrets.mask(value)
    return shown if shown.rpartition(" ")[2] == "***" else value


def _settings(table: Table, prefix: str = "") -> dict[str, str]:
    """By dotted key, with what runs first."""
    found: dict[str, str] = {}
    for key in sorted(table, key=lambda each: (*(each != first for first in _FIRST), each)):
        value = table[key]
        dotted = prefix + (key if _BARE_KEY.fullmatch(key) else json.dumps(key))
        if isinstance(value, dict) and value:
            found |= _settings(value, f"{dotted}.")
        else:
            found[dotted] = printable(json.dumps(value))
    return found
