"""Reads text as people save it, and writes files whole or not at all.

Every failure is an McpdError that names the file.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from mcpd import inputs, paths
from mcpd.wire.errors import McpdError
from mcpd.wire.text import decode, encode_like

T = TypeVar("T")

DRAFTS = f".draft-{'[0-9a-f]' * 16}-*"  # The name ends with that of the file to be replaced.
_NAME_IN_DRAFT = 50


def read_text(path: Path) -> str:
    return as_text(inputs.read_bytes(str(path.absolute())), path.absolute())


def as_text(content: bytes, path: Path) -> str:
    """UTF-8, 16 or 32, with or without a BOM, with any line ending."""
    return decode(content, str(path)).replace("\r\n", "\n").replace("\r", "\n")


def write_private(path: Path, data: bytes, *, durable: bool = True) -> None:
    with _trying_to("write", path):
        paths.make_folder(str(path.parent))
        _write_whole(path, data, durable=durable, like=None)


def read_record(path: Path, kind: type[T], cure: str) -> T | None:
    """One of mcpd's own JSON files, or None if it is not there. All of them are at version 1.

    `json` takes what msgspec refuses: NaN, halves of characters, and paths that are not UTF-8.
    """
    import msgspec  # Commands that need only a folder load this module too.

    with _trying_to("read", path):
        try:
            data = json.loads(path.read_bytes())
            if data["version"] > 1:
                raise McpdError(f"{path} is from a newer mcpd; upgrade, or {cure}")
            return msgspec.convert(data, kind)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError):
            raise McpdError(f"{path} is damaged; {cure}") from None


def write_record(path: Path, record: object) -> None:
    import msgspec

    write_private(path, json.dumps(msgspec.to_builtins(record)).encode())


def replace_content(path: Path, before: bytes, after: bytes) -> None:
    """Changes a file of the user's, unless it has been edited. Its links, owner and mode stay."""
    # Opening the file for writing refuses a read-only file, which a rename would replace.
    with _trying_to("write", path), path.open("r+b") as file:
        if file.read() != before:
            raise McpdError(f"{path} was edited meanwhile; run the command again")
        status = os.fstat(file.fileno())
        if status.st_nlink == 1:
            with suppress(PermissionError):
                _delete_drafts(path.resolve())
                return _write_whole(path.resolve(), after, durable=True, like=status)
        # No new file can take its place: it has hard links, or mcpd lacks the permission.
        file.seek(0)
        file.write(after)
        file.truncate()


class EditedFile:
    """A config file that is changed in place. Its encoding and line ends stay."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = inputs.read_bytes(str(path))
        # The config may end its lines with a carriage return alone, which TOML does not allow.
        self.text = re.sub("\r(?!\n)", "\n", decode(self._content, str(path)))

    def write(self, text: str) -> None:
        if text != self.text:
            replace_content(self.path, self._content, encode_like(self._content, text))


def delete(path: Path) -> bool:
    """Returns whether there was a file."""
    with _trying_to("delete", path), suppress(FileNotFoundError):
        path.unlink()
        return True
    return False


def is_in_git(path: Path) -> bool:
    """Whether git tracks this file, or any in this folder."""
    import subprocess

    folder, name = (path, ".") if path.is_dir() else (path.parent, path.name)
    # A repository's own settings can name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--", name]
    try:
        return bool(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    except OSError:
        return False


@contextmanager
def _trying_to(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise McpdError(f"cannot {verb} {path}: {error.strerror}") from None


def _delete_drafts(path: Path) -> None:
    """A command that was killed may have left one in the user's folder, with the file's keys."""
    for name in os.listdir(path.parent):
        if fnmatchcase(name, DRAFTS) and name.split("-", 2)[2] == path.name[:_NAME_IN_DRAFT]:
            delete(path.with_name(name))


def _open_draft(path: Path) -> tuple[int, Path]:
    """As `tempfile.mkstemp` does, whose imports would cost the daemon a mebibyte."""
    draft = path.with_name(f".draft-{os.urandom(8).hex()}-{path.name[:_NAME_IN_DRAFT]}")
    return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), draft


def _write_whole(path: Path, data: bytes, *, durable: bool, like: os.stat_result | None) -> None:
    descriptor, draft = _open_draft(path)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        if like:
            os.chown(draft, like.st_uid, like.st_gid)
            os.chmod(draft, stat.S_IMODE(like.st_mode))
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
