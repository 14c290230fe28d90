"""`config.toml` and `servers.d/`: files in, settings out."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import tomli_w

from mcpd import paths
from mcpd.config import files, toml_editor
from mcpd.config.groups import GroupSettings, read_groups
from mcpd.config.settings import Settings, Table, check_table, parse_toml, settle
from mcpd.wire.errors import McpdError, suggest

ADD_HEADING = "# Saved by `mcpd add`. After an edit, run `mcpd reload`.\n"


class Saved(msgspec.Struct, frozen=True):
    settings: Settings
    file: Path
    cwd_is_set: bool = False  # The user chose `settings.cwd`.
    idle_timeout_is_set: bool = False  # Then even 0 is meant, and the server never sleeps.
    project: str = ""  # The folder of the project that declares it, unless it is the user's.


class Config(msgspec.Struct, frozen=True):
    folder: Path
    defaults: Table
    servers: dict[str, Saved]
    groups: dict[str, GroupSettings]  # A group's name has its `@` here.


def saved_file(folder: Path, name: str) -> Path:
    return folder / "servers.d" / f"{name}.toml"


def load(folder: Path) -> Config:
    main = folder / "config.toml"
    documents = (
        {main: _read(main, ["servers", "defaults", "groups"])} if main in _listing(folder) else {}
    )
    others = [
        path
        for path in _listing(folder / "servers.d")
        if path.suffix == ".toml" and not path.name.startswith(".")
    ]
    documents |= {path: _read(path, ["servers"]) for path in others}
    defaults = check_table(documents.get(main, {}).get("defaults", {}), f"{main}: defaults.")
    servers: dict[str, Saved] = {}
    for path, document in documents.items():
        for name, table in document.get("servers", {}).items():
            if name in servers:
                raise McpdError(
                    f"the server '{name}' is defined twice: in {servers[name].file} and in {path}"
                )
            try:
                paths.check_name(name)
            except McpdError as error:
                raise McpdError(f"{path}: {error}") from None
            settings = settle(table, defaults, f"{path}: servers.{name}.")
            is_incidental = path == saved_file(folder, name) and _has_incidental_cwd(path, settings)
            cwd_is_set = bool(settings.cwd) and not is_incidental
            servers[name] = Saved(settings, path, cwd_is_set, "idle_timeout" in defaults | table)
    groups = read_groups(documents.get(main, {}).get("groups", {}), f"{main}: groups.")
    return Config(folder, defaults, servers, groups)


def _has_incidental_cwd(path: Path, settings: Settings) -> bool:
    """The `add` of 0.1.0 saved its own directory even for a server that ran in its clients'.

    Its files are known by their PATH, and by having no comment at the top.
    """
    if settings.share != "none" or "PATH" not in settings.env:
        return False
    return files.read_text(path).startswith("[")


def is_added_by_first_release(text: str, name: str) -> bool:
    """The `add` of 0.1.0 wrote no heading. Its files are known by their PATH and their form."""
    with suppress(McpdError, KeyError, TypeError):
        data = parse_toml(text, float)
        return "PATH" in data["servers"][name]["env"] and tomli_w.dumps(data) == text
    return False


def _listing(folder: Path) -> list[Path]:
    """A folder that cannot be read is not empty: a reload would stop all its servers."""
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not os.path.lexists(folder):
            return []
        raise McpdError(f"{folder}: {error.strerror}") from None


def _read(path: Path, sections: list[str]) -> Table:
    if path.is_fifo():  # The daemon would wait for its writer, and serve nobody meanwhile.
        raise McpdError(f"{path}: a named pipe cannot be a config file")
    return parse(files.read_text(path), path, sections)


def parse(text: str, path: Path, sections: list[str]) -> Table:
    """`path` names the text in an error."""
    try:
        document = parse_toml(text)
    except McpdError as error:
        raise McpdError(f"{path}: {error}") from None
    for key, value in document.items():
        if key not in sections or not isinstance(value, dict):
            cause = "must be a table, like [servers.NAME]"
            if key not in sections:
                cause = f"unknown section{suggest(key, sections)}"
            raise McpdError(f"{path}: {key}: {cause} (line {toml_editor.line_of(text, (key,))})")
    return document


def check_distinct(name: str, others: Iterable[str]) -> None:
    """Refuses a name that differs from another only in case, where the file system ignores that.

    Two such servers would share a socket, a log and a saved file. The socket folder must exist,
    since it shows whether case is ignored.
    """
    for other in others:
        if other != name and other.lower() == name.lower():
            folder = Path(paths.run_folder())
            if os.path.exists(folder.with_name(folder.name.upper())):
                raise _clash(name, other)


def _check_own_file(path: Path) -> None:
    """Refuses a path that leads to a file whose name is written in another case."""
    if os.path.exists(path):
        present = [other.name for other in _listing(path.parent)]
        for other in present:
            if other.lower() == path.name.lower() and path.name not in present:
                raise _clash(path.stem, Path(other).stem)


def _clash(name: str, other: str) -> McpdError:
    return McpdError(
        f"'{name}' differs from the server '{other}' only in case, which this file system "
        "ignores; pick another name"
    )


def save(folder: Path, name: str, table: Table, heading: str = "") -> Path:
    path = saved_file(folder, name)
    _check_own_file(path)
    try:
        files.write_private(path, (heading + tomli_w.dumps({"servers": {name: table}})).encode())
    except (UnicodeEncodeError, TypeError):
        raise McpdError(f"cannot write {path}: a value has no form in TOML") from None
    return path


def restore(path: Path, before: bytes | None) -> None:
    """Undoes a `save`, given what the file held before it."""
    if before is None:
        files.delete(path)
    else:
        files.write_private(path, before)
