"""Finds the changes to the files that some patterns name. All of it blocks, and runs in threads.

The system's events only say when to look. What has changed is told by comparing two scans, so
nothing is missed while a watch is being set up.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import watchfiles
from pathspec import GitIgnoreSpec

_QUIET_MS = 200  # Saves that lie closer together than this count as one change.
_MAX_BURST_MS = 5000
# Linux needs a watch for each folder, and watchfiles holds up every thread while it adds them. So
# it is given only the folders that matter. macOS watches a whole tree at no cost.
_WATCHES_WHOLE_TREES = sys.platform == "darwin"


class _Scan(NamedTuple):
    """All paths are relative to the directory, which itself is "."."""

    folders: set[str]
    files: dict[str, tuple[int, int]]  # When each has last changed, and its size.


class WatchedFiles:
    def __init__(
        self,
        directory: str,
        patterns: Sequence[str],
        since_ns: int,
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` gets one of the files of each change after that time.

        Raises ValueError for a pattern that cannot be read.
        """
        self._on_change = on_change
        self._directory = os.path.realpath(directory)
        patterns = [each.removeprefix("./") for each in patterns]
        # A leading slash ties a pattern to the directory, so `*.py` reaches into no folder.
        self._wanted = GitIgnoreSpec.from_lines(f"/{each}" for each in patterns)
        self._pattern_parts = [each.rstrip("/").split("/") for each in patterns]
        # The filter leaves out .git, .venv, __pycache__, node_modules and editors' temporary files.
        self._filter = watchfiles.DefaultFilter()
        self._lock = threading.Lock()
        self._folders, files = self._scan()
        self._known = {path: stamp for path, stamp in files.items() if stamp[0] < since_ns}

    def watch(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            watched = self._folders
            for _ in self._occasions(watched, stopping):
                self.look()
                if self._folders != watched:
                    break

    def look(self) -> None:
        """Any thread may look. A change is reported once, and before any later look returns."""
        with self._lock:
            self._folders, files = self._scan()
            if changed := self._known.items() ^ files.items():
                self._on_change(min(path for path, _ in changed))
            self._known = files

    def _occasions(self, folders: set[str], stopping: threading.Event) -> Iterator[None]:
        """Yields once the watch stands, and at each event that may matter, until it is lost."""
        watched = folders & {"."} if _WATCHES_WHOLE_TREES else folders
        is_first = True
        with suppress(FileNotFoundError):  # A folder has gone since the scan.
            for events in watchfiles.watch(
                *(os.path.normpath(os.path.join(self._directory, each)) for each in watched),
                recursive=_WATCHES_WHOLE_TREES,
                watch_filter=None,
                step=_QUIET_MS,
                debounce=_MAX_BURST_MS,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                stop_event=stopping,
            ):
                paths = {os.path.relpath(path, self._directory) for _, path in events}
                # While the directory itself is missing, nothing can report its return.
                if is_first or not folders or any(map(self._may_matter, paths)):
                    yield
                if paths & watched:
                    return  # A folder that was made anew has the old name, but not the old watch.
                is_first = False
        if not stopping.wait(_QUIET_MS / 1000):
            yield

    def _may_matter(self, path: str) -> bool:
        if not self._is_source(path):
            return False
        if path == "." or self._wanted.match_file(path):
            return True
        return self._is_reached(path) and not os.path.isfile(os.path.join(self._directory, path))

    def _is_source(self, path: str) -> bool:
        return self._filter(watchfiles.Change.modified, path)

    def _is_reached(self, folder: str) -> bool:
        """Whether a pattern could match anything in it."""
        names = folder.split("/")
        return any(_leads_into(parts, names) for parts in self._pattern_parts)

    def _scan(self) -> _Scan:
        scan = _Scan(set(), {})
        # Each folder comes with those that lead to it, since a link may point back at one of them.
        unvisited: list[tuple[str, tuple[tuple[int, int], ...]]] = [(".", ())]
        while unvisited:
            folder, above = unvisited.pop()
            # One that is gone, closed to this user or not named in UTF-8 cannot be watched.
            with suppress(OSError, UnicodeEncodeError):
                status = os.stat(os.path.join(self._directory, folder).encode())
                if (identity := (status.st_dev, status.st_ino)) not in above:
                    unvisited += ((each, (*above, identity)) for each in self._read(folder, scan))
        return scan

    def _read(self, folder: str, scan: _Scan) -> list[str]:
        """Adds a folder and its files to the scan. Returns the folders in it that matter."""
        inner = []
        with os.scandir(os.path.join(self._directory, folder)) as entries:
            scan.folders.add(folder)
            for entry in entries:
                path = entry.name if folder == "." else f"{folder}/{entry.name}"
                with suppress(OSError):
                    if entry.is_dir():
                        if self._is_source(path) and self._is_reached(path):
                            inner.append(path)
                    elif self._wanted.match_file(path) and self._is_source(path):
                        status = entry.stat()
                        scan.files[path] = (status.st_ctime_ns, status.st_size)
        return inner


def _leads_into(parts: list[str], names: list[str]) -> bool:
    """A pattern that names a folder stands for all that is in it."""
    for part, name in zip(parts, names, strict=False):
        # `fnmatch` knows neither a backslash nor `[^a]`, so it does not get to rule those out.
        if part == "**" or "\\" in part or "[" in part:
            return True
        if not fnmatchcase(name, part):
            return False
    return True
