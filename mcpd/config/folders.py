"""Where config and state are.

A shell may have XDG variables that cron and MCP hosts lack, so folders that they moved are
remembered in `~/.mcpd/folders.json`.
"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mcpd import paths
from mcpd.config import files
from mcpd.wire.errors import McpdError

_IN_HOME = {"config": ".config", "state": ".local/state"}
_IN_HOME_OF_MACOS = "Library/Application Support"


def config_folder() -> Path:
    if home := paths.custom_home():
        return Path(home)
    return _choose("config", _holds_config)


def state_folder() -> Path:
    if home := paths.custom_home():
        return Path(home, "state")
    return _choose("state", os.path.isdir)


def remember() -> None:
    """Tells a daemon that lacks this process's XDG variables where they point."""
    config_folder()
    state_folder()


def ignored_configs() -> list[Path]:
    """Folders that hold a config, but have lost to another one."""
    if paths.custom_home():
        return []
    chosen = config_folder().resolve()
    return [
        folder
        for folder in sorted({_by_xdg("config"), _default("config")})
        if folder.is_absolute() and _holds_config(folder) and folder.resolve() != chosen
    ]


def log_file(state: Path, name: str) -> Path:
    return state / "logs" / f"{name}.log"


def accepted_file(state: Path, name: str) -> Path:
    return state / "accepted" / f"{name}.json"


def recording_file(state: Path, name: str) -> Path:
    return state / "recordings" / f"{name}.jsonl"


def sandbox_home(state: Path, name: str) -> Path:
    return state / "homes" / name


def with_rotated(path: Path) -> list[Path]:
    """The files that a log or a recording consists of, oldest first."""
    older = [path.with_name(f"{path.name}.{number}") for number in range(9, 0, -1)]
    return [part for part in [*older, path] if part.exists()]


def _holds_config(folder: Path) -> bool:
    return os.path.lexists(folder / "config.toml") or any(folder.glob("servers.d/*.toml"))


def _choose(kind: str, is_in_use: Callable[[Path], bool]) -> Path:
    """The first that is in use of: the remembered folder, this environment's, the default one."""
    memory_file = Path(paths.base_folder(), "folders.json")
    try:
        memory = dict(json.loads(memory_file.read_bytes()))
    except (OSError, ValueError, TypeError):
        memory = {}
    remembered = [Path(memory[kind])] if isinstance(memory.get(kind), str) else []
    default = _default(kind)
    candidates = [
        folder for folder in [*remembered, _by_xdg(kind), default] if folder.is_absolute()
    ]
    chosen = next(filter(is_in_use, candidates), candidates[0])
    if chosen not in (remembered or [default]):
        memory = {"version": 1} | memory | {kind: str(chosen)}
        with suppress(McpdError):
            files.write_private(memory_file, json.dumps(memory).encode())
    return chosen


def _by_xdg(kind: str) -> Path:
    """Without the variable, the path is relative, and so is no candidate."""
    return Path(os.environ.get(f"XDG_{kind.upper()}_HOME", ""), "mcpd")


def _default(kind: str) -> Path:
    """platformdirs knows this too, but would cost the daemon a mebibyte."""
    in_home = _IN_HOME_OF_MACOS if sys.platform == "darwin" else _IN_HOME[kind]
    return Path(os.path.expanduser("~"), in_home, "mcpd").absolute()
