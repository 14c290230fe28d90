"""Knows the files that the first release's `import` saved.

Their heading has a CRC-32 of the settings, less the PATH of the shell that ran `import`. They have
no `share` unless `--share` was given, so one process in one directory serves all their clients.
"""

import glob
import re
import zlib

import msgspec
from msgspec.structs import replace

from mcpd.config.settings import Table
from mcpd.config.variables import literal
from mcpd.hosts.formats import known
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.translate import entries, variables
from mcpd.hosts.translate.translation import Translation
from mcpd.wire.errors import McpdError

_HEADING = re.compile(r"# Imported from a host's entry with the checksum ([0-9a-f]{8})\.")
_KEYS = {
    *("command", "args", "cwd", "env", "env_file", "env_command"),
    *("allow_tools", "deny_tools", "start_timeout", "timeout", "share"),
}
_BASE_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "SHELL", "PATH"),
    *("LANG", "LC_ALL", "LC_CTYPE", "XDG_RUNTIME_DIR"),
)
# The first release did not know these hosts, and took the folder of their file for a project.
_TAKEN_FOR = {known.COPILOT.name: known.UNKNOWN, known.QWEN.name: known.GEMINI}


def checksum_in(text: str) -> str | None:
    heading = _HEADING.search(text)
    return heading[1] if heading else None


def _checksum(table: Table, shell_path: str) -> str:
    env = {name: str(text).replace(shell_path, "") for name, text in table.get("env", {}).items()}
    values = [
        [table.get("command"), *table.get("args", [])],
        table.get("cwd", "~"),
        env,
        [table["env_file"]] if "env_file" in table else [],
        table.get("env_command", {}),
        table.get("allow_tools", ["*"]),
        table.get("deny_tools", []),
    ]
    return f"{zlib.crc32(msgspec.json.encode(values, enc_hook=str)):08x}"


def is_as_written(table: Table, checksum: str) -> bool:
    """An edit of `share`, a timeout or PATH does not show, so mending must keep those."""
    if not table.keys() <= _KEYS:
        return False
    # The shell's PATH was all of the saved one, or its start or its end.
    folders = str(table.get("env", {}).get("PATH", "")).split(":")
    for cut in range(len(folders) + 1):
        for part in (folders[cut:], folders[:cut]):
            if _checksum(table, ":".join(part)) == checksum:
                return True
    return False


def checksum_of(entry: Entry) -> str | None:
    """The checksum that this entry was given, or None if it could not be imported."""
    if entry.host.name in _TAKEN_FOR:
        entry = replace(entry, host=_TAKEN_FOR[entry.host.name], project=entry.file.parent)
    host = replace(entry.host, if_unset="error", if_unset_in_env=None)
    try:
        translation = Translation(replace(entry, host=host))
    except McpdError:
        return None
    table = translation.table
    names = [name for name in entries.forwarded_names(entry.value) if name not in _BASE_VARIABLES]
    table["env"] = {name: f"${{{name}:-}}" for name in names} | table["env"]
    if entry.value.get("includeTools"):
        tools = entries.texts(entry.value["includeTools"], "includeTools")
        table["allow_tools"] = [glob.escape(tool) for tool in tools]
    if translation.has_moving_cwd:
        table["cwd"] = literal(str(entry.value["cwd"]))
    return _checksum(table, literal(variables.callers_path()))
