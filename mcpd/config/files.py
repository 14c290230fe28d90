"""Reads text as people save it, and writes files whole or not at all."""

import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from mcpd import inputs, paths
from mcpd.wire.errors import McpdError
from mcpd.wire.text import decode, encode_like


def read_text(path: Path) -> str:
    """UTF-8, 16 or 32, with or without a BOM, with any line ending."""
    text = inputs.read_text(str(path.absolute()))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_private(path: Path, data: bytes, *, durable: bool = True) -> None:
    paths.make_folder(str(path.parent))
    _write_whole(path, data, durable=durable, like=None)


def replace_content(path: Path, data: bytes) -> None:
    """Keeps the owner and the mode of the file that is there."""
    _write_whole(path, data, durable=True, like=path.stat())


class EditedFile:
    """A config file that is changed in place. Its link, mode, encoding and line ends stay."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = inputs.read_bytes(str(path))
        # The config may end its lines with a carriage return alone, which TOML does not allow.
        self.text = re.sub("\r(?!\n)", "\n", decode(self._content, str(path)))

    def write(self, text: str) -> None:
        if text == self.text:
            return
        if inputs.read_bytes(str(self.path)) != self._content:
            raise McpdError(f"{self.path} was edited meanwhile; run the command again")
        try:
            replace_content(self.path.resolve(), encode_like(self._content, text))
        except OSError as error:
            raise McpdError(f"cannot write {self.path}: {error.strerror}") from None


def delete(path: Path) -> bool:
    """Returns whether there was a file."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise McpdError(f"cannot delete {path}: {error.strerror}") from None
    return True


def _write_whole(path: Path, data: bytes, *, durable: bool, like: os.stat_result | None) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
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
