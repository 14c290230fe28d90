"""Reads a log or a recording while it grows and rotates."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcpd.config import folders


class Tail:
    """The lines of a rotated file: those that it has, then those that it gains."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode = 0  # of the file that was read last
        self._offset = 0  # of its first unread line

    def read(self) -> Iterator[str]:
        parts = folders.with_rotated(self._path)
        inodes = [_inode(part) for part in parts]
        if self._inode in inodes:
            parts = parts[inodes.index(self._inode) :]
        for part in parts:
            with suppress(FileNotFoundError), part.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._inode, self._offset = status.st_ino, 0
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break  # Its rest is still to be written.
                    self._offset += len(line)
                    yield line.decode("utf-8", "replace")


def _inode(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return -1
