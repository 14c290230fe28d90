"""Turns a view into bubblewrap's options, with a lasting home of the server's own beneath it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from mcpd import paths
from mcpd.config.environment import Launch
from mcpd.daemon.sandbox.links import enclosing, follow
from mcpd.daemon.sandbox.view import FileView, system_view
from mcpd.wire.errors import McpdError


def for_system() -> list[str]:
    return _options(system_view(), {})


def for_server(view: FileView, launch: Launch, own_home: Path, git_config: int) -> list[str]:
    """`git_config` is the descriptor from which bubblewrap reads that file."""
    home = follow(os.path.join("/", launch.env["HOME"])).real
    cwd = follow(launch.cwd).real
    if home == "/":
        raise McpdError("a sandbox needs a HOME other than /")
    fresh = {}
    if not view.shows(home):
        fresh[home] = ["--bind", str(own_home)]
    # A directory that is not granted is empty. A write there must fail, and not seem to work.
    sealed = ["/"]
    if not view.shows(cwd) and cwd not in (home, "/", "/tmp"):
        fresh[cwd] = ["--tmpfs"]
        sealed.append(cwd)
    # Of git's config files, the system's is the one that every other overrides.
    place = "/tmp/.gitconfig" if view.shows("/etc/gitconfig") else "/etc/gitconfig"
    fresh[place] = ["--ro-bind-data", str(git_config)]

    mounts = [*view.readable, *view.writable, *fresh]
    links = dict(view.links)
    if not view.shows(home):
        # bubblewrap would make these in the lasting home, where the server has had its say.
        in_home = [path for path in (*mounts, *links) if enclosing(path, mounts) == home]
        own_links = {os.path.relpath(path, home): links.pop(path, None) for path in in_home}
        _prepare_home(own_home, own_links)
    options = _options(view._replace(links=links), fresh)
    for path in sealed:
        options += ["--remount-ro", path]
    return [*options, "--chdir", cwd]


def _options(view: FileView, fresh: Mapping[str, list[str]]) -> list[str]:
    """`fresh` has the options for the places that do not show the machine's own files."""
    by_place = {"/proc": ["--proc"], "/dev": ["--dev"], "/tmp": ["--tmpfs"]}
    by_place |= {path: ["--ro-bind", path] for path in view.readable}
    by_place |= {path: ["--bind", path] for path in view.writable}
    by_place |= fresh
    for path, target in view.links.items():
        if not view.shows(path):
            by_place[path] = ["--symlink", target]
    # In this order a folder is mounted before what lies in it.
    return [word for path in sorted(by_place) for word in (*by_place[path], path)]


def _prepare_home(own_home: Path, places: Mapping[str, str | None]) -> None:
    """Makes the links among `places`, and clears the way to the others, which are mount points.

    A link that the server has left on that way would lead bubblewrap out of the home.
    """
    paths.make_folder(str(own_home))
    for place, target in places.items():
        *parents, name = place.split("/")
        try:
            with ExitStack() as opened:
                folder = os.open(own_home, os.O_DIRECTORY)
                opened.callback(os.close, folder)
                for parent in parents:
                    _set_link(folder, parent, None)
                    with suppress(FileExistsError):
                        os.mkdir(parent, dir_fd=folder)
                    folder = os.open(parent, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                    opened.callback(os.close, folder)
                _set_link(folder, name, target)
        except OSError as error:
            raise McpdError(f"cannot prepare {own_home / place}: {error.strerror}") from None


def _set_link(folder: int, name: str, target: str | None) -> None:
    """Afterwards `name` is a link to `target`, or no link if that is None."""
    try:
        present = os.readlink(name, dir_fd=folder)
    except OSError:
        present = None
    if present == target:
        return
    if present is not None:
        os.unlink(name, dir_fd=folder)
    if target is not None:
        with suppress(OSError):
            os.rmdir(name, dir_fd=folder)  # An earlier start may have had a mount point here.
        os.symlink(target, name, dir_fd=folder)
