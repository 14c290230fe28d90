"""Finds the project that a directory belongs to."""

import os
import stat
from collections.abc import Iterator

OWN_FILE = "mcpd.toml"
HOSTS_FILE = ".mcp.json"
FILE_NAMES = (HOSTS_FILE, OWN_FILE)  # The later one wins a name.


def project_of(directory: str) -> str:
    """The nearest folder, from there upward, that marks a project. Outside any, the home folder."""
    for folder in _upward(directory):
        if _has_git(folder) or "" in _files_in(folder).values():
            return os.path.realpath(folder)
    return home_project()


def home_project() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def declaring_project(directory: str) -> str:
    """The project's folder if it has a project file, and otherwise an empty text."""
    folder = project_of(directory)
    return folder if "" in _files_in(folder).values() else ""


def ignored_files(directory: str) -> Iterator[str]:
    """A warning for each project file that was passed over on the way to the project."""
    for folder in _upward(directory):
        reasons = _files_in(folder).values()
        yield from filter(None, reasons)
        if _has_git(folder) or "" in reasons:
            return


def why_ignored(path: str, status: os.stat_result) -> str:
    """Empty for a file that only this user, or the user's group, can have written."""
    if status.st_uid != os.geteuid():
        return f"{path} is ignored, since it belongs to another user (uid {status.st_uid})"
    if status.st_mode & stat.S_IWOTH and not stat.S_ISLNK(status.st_mode):
        return f"{path} is ignored, since anybody may write it; chmod o-w it"
    return ""


def top_of_checkout(folder: str) -> str:
    """The nearest folder with a `.git`, from there upward, or else an empty text."""
    return next(filter(_has_git, _upward(folder)), "")


def _has_git(folder: str) -> bool:
    return os.access(f"{folder}/.git", os.F_OK)


def _upward(folder: str) -> Iterator[str]:
    yield folder
    while folder.strip("/"):
        folder = folder.rpartition("/")[0]
        yield folder or "/"


def _files_in(folder: str) -> dict[str, str]:
    """The project files that are there, each with the reason to ignore it, if there is one."""
    found = {}
    for name in FILE_NAMES:
        path = f"{folder}/{name}"
        if os.access(path, os.F_OK):
            try:
                found[name] = why_ignored(path, os.lstat(path)) or why_ignored(path, os.stat(path))
            except OSError:
                continue  # The file has just been deleted.
    return found
