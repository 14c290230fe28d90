"""`config.toml` and `servers.d/`: files in, settings out."""

import tomllib
from pathlib import Path

import msgspec
import tomli_w

from mcpd import files, paths
from mcpd.core.errors import McpdError, suggest
from mcpd.settings import Settings, Table, check_table, settle


class Saved(msgspec.Struct, frozen=True):
    settings: Settings
    file: Path


class Config(msgspec.Struct, frozen=True):
    folder: Path
    defaults: Table
    servers: dict[str, Saved]


def saved_file(folder: Path, name: str) -> Path:
    return folder / "servers.d" / f"{name}.toml"


def load(folder: Path) -> Config:
    main = folder / "config.toml"
    others = sorted(
        path for path in folder.glob("servers.d/*.toml") if not path.name.startswith(".")
    )
    documents = (
        {main: _read(main, ["servers", "defaults"])} if main.exists() or main.is_symlink() else {}
    )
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
            servers[name] = Saved(settle(table, defaults, f"{path}: servers.{name}."), path)
    return Config(folder, defaults, servers)


def _read(path: Path, sections: list[str]) -> Table:
    try:
        document = tomllib.loads(files.read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise McpdError(f"{path}: invalid TOML: {error}") from None
    except RecursionError:
        raise McpdError(f"{path}: nested too deeply") from None
    for key, value in document.items():
        if key not in sections:
            raise McpdError(f"{path}: {key}: unknown section{suggest(key, sections)}")
        if not isinstance(value, dict):
            raise McpdError(f"{path}: {key}: must be a table, like [servers.NAME]")
    return document


def save(folder: Path, name: str, table: Table) -> Path:
    path = saved_file(folder, name)
    try:
        files.write_private(path, tomli_w.dumps({"servers": {name: table}}).encode())
    except OSError as error:
        raise McpdError(f"cannot write {path}: {error.strerror}") from None
    except (UnicodeEncodeError, TypeError):
        raise McpdError(f"cannot write {path}: a value has no form in TOML") from None
    return path


def restore(path: Path, before: bytes | None) -> None:
    """Undoes a `save`, given what the file held before it."""
    if before is None:
        path.unlink(missing_ok=True)
    else:
        files.write_private(path, before)
