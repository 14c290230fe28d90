"""The definitions that the user has approved in one folder.

Each project has a file of its own, so the daemon's start reads none. The file keeps a name's last
few definitions, so that going back to a branch needs no second approval.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from mcpd import paths
from mcpd.config import files
from mcpd.config.settings import Table
from mcpd.config.toml_editor import spelling
from mcpd.projects.project_folder import top_of_checkout
from mcpd.projects.sources import APPROVALS, CHECKOUT_MARK, project_state, read_approvals
from mcpd.wire.errors import McpdError

DEFAULTS = "[defaults]"  # The file's own defaults are kept under this name, which no server has.

_KEPT_DEFINITIONS = 16


class Approvals(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    folder: str
    definitions: dict[str, list[Table]] = {}  # By name. The one that was approved last is last.
    latest: list[str] = []  # The names that the files had at the last `trust`.
    follows_main_checkout: bool = True  # `trust --revoke` in a worktree ends that.

    def covers(self, name: str, table: Table) -> bool:
        return spelling(table) in map(spelling, self.definitions.get(name, ()))

    def add(self, name: str, table: Table) -> None:
        earlier = self.definitions.get(name, [])
        others = [each for each in earlier if spelling(each) != spelling(table)]
        self.definitions[name] = [*others, table][-_KEPT_DEFINITIONS:]


def parse(content: bytes, folder: str) -> Approvals:
    """A file that is damaged, or of a newer version, approves nothing."""
    stored = _stored(content)
    return stored if stored and stored.folder == folder else Approvals(folder=folder)


def _stored(content: bytes) -> Approvals | None:
    # The standard library's JSON can hold a folder's name that is not UTF-8.
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        return msgspec.convert(json.loads(content), Approvals)
    return None


def trusted_folders(state: Path) -> list[str]:
    found = []
    for path in project_state(state, "any").parent.glob(f"*/{APPROVALS}"):
        with suppress(OSError):
            if (stored := _stored(path.read_bytes())) and stored.definitions:
                found.append(stored.folder)
    return sorted(found)


@contextmanager
def changing(folder: str, state: Path) -> Iterator[Approvals]:
    """Saves the approvals at the end. Meanwhile no other command changes them, or mcpd.toml."""
    own = project_state(state, folder)
    try:
        paths.make_folder(str(own))
        descriptor = os.open(own, os.O_RDONLY)
    except OSError as error:
        raise McpdError(f"cannot write in {own}: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        content = read_approvals(folder, state)
        _refuse_newer(content, own / APPROVALS)
        approvals = parse(content, folder)
        is_first = not approvals.definitions
        yield approvals
        files.write_record(own / APPROVALS, approvals)
        if approvals.definitions:
            _mark_checkout(folder, state, is_first)
    finally:
        os.close(descriptor)


def _mark_checkout(folder: str, state: Path, is_first: bool) -> None:
    """Lets worktrees follow the folder's repository. A `.git` that is merely near it is not that.

    A new repository tracks nothing yet, so one that the folder has from the start counts too.
    """
    top = top_of_checkout(folder)
    mark = project_state(state, top) / CHECKOUT_MARK
    if not top or mark.exists():
        return
    if (is_first and top == folder) or files.is_in_git(Path(folder)):
        files.write_private(mark, b"")


def _refuse_newer(content: bytes, path: Path) -> None:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        if json.loads(content)["version"] > 1:
            raise McpdError(f"{path} is from a newer mcpd; upgrade, or delete that file")
