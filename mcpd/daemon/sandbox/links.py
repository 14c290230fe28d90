"""Resolves a path, and keeps the links on the way, which a sandbox must repeat or distrust."""

import errno
import os
from collections.abc import Iterable
from typing import NamedTuple

_MAX_LINKS = 40  # Linux follows no more.


class Resolved(NamedTuple):
    real: str
    links: dict[str, str]  # The target of each link, by the link's own real place.

    def touches(self, folders: Iterable[str]) -> bool:
        """Whether the path ends in one of the folders, or passes a link that lies in one."""
        return any(holds(folder, path) for folder in folders for path in (self.real, *self.links))


def follow(path: str) -> Resolved:
    """`path` is absolute, and need not exist."""
    real, links, followed = "/", {}, 0
    remaining = path.split("/")
    while remaining:
        step = os.path.normpath(os.path.join(real, remaining.pop(0)))
        if not os.path.islink(step):
            real = step
            continue
        followed += 1
        if followed > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        links[step] = target = os.readlink(step)
        remaining[:0] = target.split("/")
        if target.startswith("/"):
            real = "/"
    return Resolved(real, links)


def holds(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies in it. Both are real paths."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def enclosing(path: str, mounts: Iterable[str]) -> str:
    """The nearest of the mounts above `path`."""
    around = (mount for mount in mounts if mount != path and holds(mount, path))
    return max(around, key=len, default="/")
