"""The files that `import` saves. A comment in each lets the next import know it again:

    # Written by `mcpd import`: entry=DIGEST content=DIGEST origins=DIGEST,DIGEST version=3

`entry` stands for what the host's entry runs, so it holds however the file is edited. `content`
stands for the settings as they were written, and shows whether they have been edited. Each of
`origins` stands for one place in a host's file that uses this server. A heading without `version`
is that of 0.2.0, which did not keep the host's variables.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from mcpd.config import files, loader, toml_editor
from mcpd.config.settings import Table
from mcpd.config.variables import literal
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.importer import version1
from mcpd.hosts.translate import variables

# The settings that say which program a client reaches, with which account and which tools.
IDENTITY_KEYS = (
    *("command", "args", "cwd", "env", "env_file", "env_command", "pass_env"),
    *("url", "headers", "oauth", "allow_tools", "deny_tools"),
)
UNKNOWN_ORIGIN = "unknown"

_HEADING = "# Written by `mcpd import`: entry={} content={} origins={}"
_VERSION = " version=3"
_HEADING_PATTERN = re.compile(_HEADING.format(r"(\w+)", r"(\w+)", r"([\w,]+)( version=)?"))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def entry_digest(table: Table) -> str:
    """The digest is the same from any shell, whatever its PATH."""
    identity = {key: table[key] for key in IDENTITY_KEYS if key in table}
    path = literal(variables.callers_path())
    identity["env"] = {name: text.replace(path, "") for name, text in table.get("env", {}).items()}
    identity["env"].pop(variables.CLAUDE_PROJECT_DIR, None)
    return _digest(identity)


def _content_digest(table: Table) -> str:
    # `toml_editor` reads a number as it is written, so all numbers are compared as text.
    return _digest(json.loads(json.dumps(table, default=str), parse_int=str))


def origin_of(entry: Entry) -> str:
    if not entry.file.is_file():  # Two pipes of one name have nothing in common.
        return UNKNOWN_ORIGIN
    return _digest([os.path.realpath(entry.file), entry.keys])


def write(folder: Path, name: str, table: Table, digest: str, origins: list[str]) -> Path:
    heading = _HEADING.format(digest, _content_digest(table), ",".join(origins))
    return loader.save(folder, name, table, f"{heading}{_VERSION}\n")


class SavedFile:
    """A server's config file, and what its heading says. Most files have no such heading."""

    def __init__(self, path: Path, name: str) -> None:
        text = files.read_text(path)
        servers = toml_editor.loads(text)["servers"]
        self.table: Table = servers[name]
        self.entry_digest = ""
        self.origins = [UNKNOWN_ORIGIN]
        self.version1_checksum = version1.checksum_in(text)
        is_as_written = False
        heading = _HEADING_PATTERN.search(text)
        if heading:
            self.entry_digest, self.origins = heading[1], heading[3].split(",")
            is_as_written = heading[2] == _content_digest(self.table)
        elif self.version1_checksum:
            is_as_written = version1.is_as_written(self.table, self.version1_checksum)
        is_earlier = bool(self.version1_checksum or (heading and not heading[4]))
        self.is_earlier_import = is_earlier and "command" in self.table
        has_additions = len(servers) > 1 or len(toml_editor.comments(text)) > 1
        is_in_place = path.stem == name and not path.is_symlink()
        self.is_unedited = is_as_written and is_in_place and not has_additions
