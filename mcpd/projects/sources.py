"""Reads all the files that decide a project's servers. Equal bytes give equal servers.

The daemon does this for every request that comes from a project, so it parses nothing. It compares
contents and not times, since two edits can fall into one tick of a file system's clock.
"""

import os
import stat
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mcpd.projects.project_folder import FILE_NAMES, top_of_checkout, why_ignored
from mcpd.wire.digest import hex_digest
from mcpd.wire.errors import McpdError

MAX_FILE_SIZE = 64 << 10  # The daemon serves nobody while it parses one.
APPROVALS = "trust.json"
# This empty file is in the state of a checkout's top folder, once a part of it has been trusted.
CHECKOUT_MARK = "checkout"

_MAX_PATH = 4096


class Sources(NamedTuple):
    folder: str
    files: dict[str, bytes] = {}  # The project files that count, by name.
    fault: str = ""  # Why one of them cannot be read.
    approvals: bytes = b""
    # For a git worktree: the same folder in the main checkout, and what is approved there.
    main_folder: str = ""
    main_approvals: bytes = b""

    @property
    def has_files(self) -> bool:
        return bool(self.files or self.fault)


@lru_cache(maxsize=256)  # Every request from a project asks for this.
def project_state(state: Path, folder: str) -> Path:
    """Holds the project's approvals, and is to its servers what `state` is to the user's."""
    return state / "projects" / project_id(folder)


def project_id(folder: str) -> str:
    return hex_digest(os.fsencode(folder), 24)


def read(folder: str, state: Path) -> Sources:
    files, fault = {}, ""
    for name in FILE_NAMES:
        try:
            if (content := read_project_file(os.path.join(folder, name))) is not None:
                files[name] = content
        except McpdError as error:
            fault = fault or str(error)
    if not files and not fault:
        return Sources(folder)
    main = _in_main_checkout(folder, state)
    main_approvals = read_approvals(main, state) if main else b""
    return Sources(folder, files, fault, read_approvals(folder, state), main, main_approvals)


def read_project_file(path: str) -> bytes | None:
    """None if the file is not there, or is to be ignored."""
    try:
        if why_ignored(path, os.lstat(path)):
            return None
        # A named pipe must not keep the daemon waiting, and a device is not opened at all.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise McpdError(f"{path}: not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if why_ignored(path, status):
                return None
            content = file.read(min(status.st_size, MAX_FILE_SIZE) + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise McpdError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_FILE_SIZE:
        line = content.count(b"\n") + 1
        limit = f"{MAX_FILE_SIZE >> 10} KiB"
        raise McpdError(f"{path}: line {line}: too large; a project file may have {limit}")
    return content


def read_approvals(folder: str, state: Path) -> bytes:
    """A file that cannot be read approves nothing."""
    try:
        with open(f"{project_state(state, folder)}/{APPROVALS}", "rb", 0) as file:
            return file.read()
    except OSError:
        return b""


def _in_main_checkout(folder: str, state: Path) -> str:
    """Empty unless the folder is in a worktree that a trusted checkout has registered.

    Any archive can hold a `.git` file that points at a repository, and one that is unpacked further
    up can bring that repository too. So the way back must stand in a repository that was there at
    an approval, and the folder's twin must belong to that very one.
    """
    if not (top := top_of_checkout(folder)):
        return ""
    mark = os.path.join(top, ".git")
    entry = _pointed_at(mark, "gitdir: ")
    main, is_worktree, name = entry.rpartition("/.git/worktrees/")
    if not is_worktree or "/" in name or _pointed_at(f"{entry}/gitdir") != mark:
        return ""
    if not os.path.exists(project_state(state, main) / CHECKOUT_MARK):
        return ""
    twin = main + folder.removeprefix(top)
    return twin if top_of_checkout(twin) == main else ""


def _pointed_at(path: str, prefix: str = "") -> str:
    """The path that one of git's small files holds, or else an empty text."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            if why_ignored(path, os.fstat(file.fileno())):
                return ""
            target = os.fsdecode(file.read(_MAX_PATH)).rstrip("\r\n").removeprefix(prefix)
        return os.path.realpath(os.path.join(os.path.dirname(path), target))
    except (OSError, ValueError):
        return ""
