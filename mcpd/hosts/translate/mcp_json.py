"""Reads a project's `.mcp.json` as `import` does, but from its text alone."""

from pathlib import Path
from typing import NamedTuple

from mcpd.config.settings import Table, settle
from mcpd.hosts.formats import jsonc, known
from mcpd.hosts.formats.document import dig
from mcpd.hosts.formats.sources import Entry, has_servers_at_top
from mcpd.hosts.translate import entries
from mcpd.hosts.translate.translation import Translation, with_hosts_ways
from mcpd.wire.errors import McpdError


class Declared(NamedTuple):
    """Both mappings go by the entries' names, which need not be valid names of servers."""

    tables: dict[str, Table]
    skipped: dict[str, str]  # Each reason starts with the entry's line.


def read(text: str, project: Path, max_entries: int = 1000) -> Declared:
    """The tables depend on nothing but the arguments. A fault of the whole text is raised."""
    data = jsonc.loads(text)
    if not isinstance(data, dict):
        raise McpdError("line 1: the file must hold an object")
    section = data if has_servers_at_top(data) else dig(data, "mcpServers") or {}
    if not isinstance(section, dict):
        line = jsonc.line_of(text, data, "mcpServers")
        raise McpdError(f"line {line}: mcpServers must be an object")
    if len(section) > max_entries:
        line = jsonc.line_of(text, section, list(section)[max_entries])
        raise McpdError(f"line {line}: too many entries; the file may have {max_entries}")
    declared = Declared({}, {})
    for name in section:
        if name == "$schema":
            continue
        try:
            declared.tables[name] = _table(name, section[name], project)
        except McpdError as error:
            declared.skipped[name] = f"line {jsonc.line_of(text, section, name)}: {error}"
    return declared


def _table(name: str, value: object, project: Path) -> Table:
    if entries.connected_to(value):
        raise McpdError("it runs mcpd connect itself")
    entry = Entry(known.CLAUDE_CODE, project / ".mcp.json", (name,), value, project, False)
    table = with_hosts_ways(Translation(entry, takes_remote=True, saves_path=False).table, entry)
    settle(table, {})
    return table
