"""Finds hosts' config files, and the entries in them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from mcpd.config.toml_editor import Keys
from mcpd.hosts.formats import known
from mcpd.hosts.formats.document import Document, dig
from mcpd.hosts.formats.known import Host
from mcpd.wire.errors import McpdError, suggest

# Only one host has a file of such a name, wherever it lies.
_HOSTS_BY_FILE_NAME = {
    "claude_desktop_config.json": known.CLAUDE_DESKTOP,
    ".claude.json": known.CLAUDE_CODE,
    "mcp_config.json": known.WINDSURF,
    "mcp-config.json": known.COPILOT,
}


class Entry(Struct, frozen=True):
    host: Host
    file: Path
    keys: Keys
    value: Any
    project: Path | None
    is_switched_off: bool  # A list outside the entry disables it.

    @property
    def name(self) -> str:
        return self.keys[-1]


class Source(Struct, frozen=True):
    host: Host
    document: Document
    project: Path | None = None

    def entries(self) -> list[Entry]:
        found = []
        for keys, project in self._sections():
            section = dig(self.document.data, *keys)
            if not section or not isinstance(section, dict):
                continue
            off = self._switched_off(keys, list(section))
            for name, value in section.items():
                if name == "$schema":
                    continue
                path = self.document.path
                found.append(Entry(self.host, path, (*keys, name), value, project, name in off))
        return found

    def _sections(self) -> Iterator[tuple[Keys, Path | None]]:
        data = self.document.data
        if self.host is known.OPENCODE:
            yield ("mcp", "servers") if _nests_servers(data) else ("mcp",), self.project
            return
        if self.document.path.name == ".mcp.json" and has_servers_at_top(data):
            yield (), self.project
            return
        yield from ((keys, self.project) for keys in self.host.sections)
        if self.host in (known.CLAUDE_CODE, known.UNKNOWN):
            for folder in _names(dig(data, "projects")):
                yield ("projects", folder, "mcpServers"), Path(folder)

    def _switched_off(self, section: Keys, names: list[str]) -> list[str]:
        data = self.document.data
        if section[:1] == ("projects",):
            return _names(dig(data, *section[:2], "disabledMcpServers"))
        if self.host is known.CLAUDE_CODE and self.project:
            places = [
                dig(_read_if_present(self.host.user_paths()[0]), "projects", str(self.project)),
                _read_if_present(self.project / ".claude/settings.json"),
                _read_if_present(self.project / ".claude/settings.local.json"),
            ]
            lists = ("disabledMcpjsonServers", "disabledMcpServers")
            return [name for place in places for key in lists for name in _names(dig(place, key))]
        if self.host in (known.GEMINI, known.QWEN):
            switches = _read_if_present(
                self.host.user_paths()[0].with_name("mcp-server-enablement.json")
            )
            allowed = _names(dig(data, "mcp", "allowed")) or names
            return _names(dig(data, "mcp", "excluded")) + [
                name
                for name in names
                if name not in allowed or dig(switches, name.lower(), "enabled") is False
            ]
        if self.host is known.COPILOT:
            folder = self.host.user_paths()[0].parent
            places = [_read_if_present(folder / name) for name in ("settings.json", "config.json")]
            return [name for place in places for name in _names(dig(place, "disabledMcpServers"))]
        return []


def has_servers_at_top(data: object) -> bool:
    """A `.mcp.json` may do without `mcpServers` around its servers."""
    if not isinstance(data, dict) or "mcpServers" in data:
        return False
    return any(isinstance(dig(data, name, key), str) for name in data for key in ("command", "url"))


def _names(value: object) -> list[str]:
    if not isinstance(value, list | dict):
        return []
    return [name for name in value if isinstance(name, str)]


def _read_if_present(path: Path) -> object:
    """The data of a file that need not be there."""
    with suppress(McpdError):
        return Document(path).data
    return None


def _nests_servers(data: object) -> bool:
    """opencode 2 has `mcp.servers.NAME`, where 1 has `mcp.NAME`, and NAME may be `servers`."""
    servers = dig(data, "mcp", "servers")
    return isinstance(servers, dict) and all(isinstance(item, dict) for item in servers.values())


def _is_same_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def places(host: Host) -> dict[Path, Path | None]:
    """Where this host's files may be, each with its project: the user's, then this directory's."""
    found: dict[Path, Path | None] = dict.fromkeys(host.user_paths())
    with suppress(FileNotFoundError):  # The current directory may be gone.
        for file in host.project_files:
            if not any(_is_same_file(Path(file), path) for path in found):
                found[Path.cwd() / file] = Path.cwd()
    return found


def present(on_fault: Callable[[McpdError], None] = lambda error: None) -> Iterator[Source]:
    """Every host's files that are there and can be read."""
    for host in known.HOSTS:
        for path, project in places(host).items():
            try:
                if os.path.lexists(path):
                    yield Source(host, Document(path), project)
            except McpdError as error:
                on_fault(error)


def find(word: str) -> list[Source]:
    """The files that a host's name or a path stands for."""
    host = known.named(word)
    if host:
        candidates = places(host)
        files = [path for path in candidates if os.path.lexists(path)]
        if not files:
            raise McpdError(f"{host.title} has no config at {' or '.join(map(str, candidates))}")
        return [Source(host, Document(path), candidates[path]) for path in files]
    path = Path(os.path.abspath(os.path.expanduser(word)))
    if not word or (not os.path.lexists(path) and not set(word) & set("/.")):
        names = [host.name for host in known.HOSTS]
        raise McpdError(f"'{word}' is neither a file nor a host{suggest(word, names)}")
    return [identify(Document(path))]


def identify(document: Document) -> Source:
    """Tells a file's host and project by its path, or else by its content."""
    path = document.path
    for host in known.HOSTS:
        if any(_is_same_file(path, user_path) for user_path in host.user_paths()):
            return Source(host, document)
    for host in known.HOSTS:
        for file in host.project_files:
            source = Source(host, document, Path(str(path).removesuffix(file)))
            if str(path).endswith(f"/{file}") and source.entries():
                return source
    if path.name in _HOSTS_BY_FILE_NAME:
        return Source(_HOSTS_BY_FILE_NAME[path.name], document)
    folder = path.parent if path.is_file() else None  # A pipe has no folder.
    return Source(_host_by_content(document), document, folder)


def _host_by_content(document: Document) -> Host:
    nested = Source(known.OPENCODE, document).entries()
    if any(isinstance(dig(entry.value, "command"), list) for entry in nested):
        return known.OPENCODE
    usual = known.GEMINI if document.path.name == "settings.json" else known.UNKNOWN
    hosts = (usual, known.CODEX, known.ZED, known.VS_CODE, known.OPENCODE)
    return next((host for host in hosts if Source(host, document).entries()), known.UNKNOWN)
