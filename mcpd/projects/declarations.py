"""What a project's files declare: bytes in, checked tables out. No variable is expanded."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

from mcpd import paths
from mcpd.config import loader, toml_editor
from mcpd.config.files import as_text
from mcpd.config.groups import PROJECT, read_groups
from mcpd.config.settings import Table, check_table, settle
from mcpd.hosts.translate import entries
from mcpd.projects.project_folder import HOSTS_FILE, OWN_FILE
from mcpd.wire.errors import McpdError

# The daemon reads the files of any repository that a caller is in, so the work must stay small.
MAX_ENTRIES = 200
_MAX_DOTS = 200  # In one line. A dotted key costs tomllib the square of its length.

# A project has no say in `autostart`, since its servers start on first use.
_WITHOUT_EFFECT = ("autostart",)
# With an empty value, these say nothing.
_OPTIONAL = ("command", "args", "url", "headers", "oauth", "env", "env_command", "sandbox")


class Declaration(NamedTuple):
    file: Path
    table: Table  # The values are plain JSON, and include the file's `[defaults]`.


class Declarations(NamedTuple):
    """The keys are the names of servers, and those of groups with their `@`."""

    entries: dict[str, Declaration]
    faults: dict[str, str]  # The entries of mcpd.toml that are wrong.
    skipped: dict[str, str]  # The entries that are not for mcpd to run.
    defaults: Table


def nothing() -> Declarations:
    return Declarations({}, {}, {}, {})


def parse(files: dict[str, bytes], folder: str) -> Declarations:
    """Raises McpdError for a fault that is not one entry's."""
    declared = nothing()
    for name, add in ((HOSTS_FILE, _add_mcp_json), (OWN_FILE, _add_toml)):
        if name in files:
            path = Path(folder, name)
            try:
                add(declared, path, as_text(files[name], path))
            except RecursionError:
                raise McpdError(f"{path}: nested too deeply") from None
    by_lower_case: dict[str, str] = {}
    for name, entry in list(declared.entries.items()):
        # Some file systems would give two such servers one socket and one login.
        if (other := by_lower_case.setdefault(name.lower(), name)) != name:
            del declared.entries[name]
            declared.faults[name] = f"{entry.file}: {name} differs from {other} only in case"
    return declared


def _add_mcp_json(declared: Declarations, path: Path, text: str) -> None:
    # The daemon loads the readers of hosts' files only for a project that has one.
    from mcpd.hosts.importer.server_names import plain
    from mcpd.hosts.translate import mcp_json

    try:
        tables, skipped = mcp_json.read(text, path.parent, MAX_ENTRIES)
    except McpdError as error:
        raise McpdError(f"{path}: {error}") from None
    for written, reason in skipped.items():
        declared.skipped[written] = f"{path}: {written} is ignored: {reason}"
    for written, table in tables.items():
        name = plain(written)[:64] or "server"
        if name != written and (name in tables or name in declared.entries):
            declared.skipped[written] = f"{path}: {written} is ignored: {name} is another's name"
        else:
            declared.entries[name] = Declaration(path, _checked(table, {}))


def _add_toml(declared: Declarations, path: Path, text: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > _MAX_DOTS:
            raise McpdError(f"{path}: line {number}: too many dots; a line may have {_MAX_DOTS}")
    document = loader.parse(text, path, ["servers", "defaults", "groups"])
    written = [(kind, name) for kind in ("servers", "groups") for name in document.get(kind, ())]
    if len(written) > MAX_ENTRIES:
        number = toml_editor.line_of(text, written[MAX_ENTRIES])
        raise McpdError(f"{path}: line {number}: too many entries; the file may have {MAX_ENTRIES}")

    def located(error: McpdError, *keys: str) -> str:
        """The error of a setting starts with the keys that lead to it."""
        key = re.split("[.:]", str(error).removeprefix(".".join(keys) + "."))[0]
        return f"{path}: line {toml_editor.line_of(text, (*keys, key))}: {error}"

    try:
        declared.defaults.update(_plain(check_table(document.get("defaults", {}), "defaults.")))
    except McpdError as error:
        raise McpdError(located(error, "defaults")) from None
    for name, table in document.get("servers", {}).items():
        declared.entries.pop(name, None)
        declared.skipped.pop(name, None)
        try:
            checked = _checked(table, declared.defaults, f"servers.{paths.check_name(name)}.")
        except McpdError as error:
            declared.faults[name] = located(error, "servers", name)
            continue
        if entries.connected_to(checked):
            declared.skipped[name] = f"{path}: {name} is ignored: it runs mcpd connect itself"
        else:
            declared.entries[name] = Declaration(path, checked)
    for name, table in document.get("groups", {}).items():
        try:
            if f"@{name}" == PROJECT:
                raise McpdError(f"groups.{name}: {PROJECT} is always all of the project's servers")
            group = read_groups({name: table}, "groups.")[f"@{name}"]
            declared.entries[f"@{name}"] = Declaration(path, _plain(asdict(group)))
        except McpdError as error:
            declared.faults[f"@{name}"] = located(error, "groups", name)


def _checked(table: Table, defaults: Table, place: str = "") -> Table:
    """One spelling for each meaning, so that a change of layout needs no new approval."""
    settings = asdict(settle(table, defaults, place))
    keys = (defaults.keys() | table.keys()).difference(_WITHOUT_EFFECT)
    said = {key: value for key, value in settings.items() if key in keys}
    return _plain({key: value for key, value in said.items() if value or key not in _OPTIONAL})


def _plain(table: Table) -> Table:
    return dict(json.loads(json.dumps(table)))
