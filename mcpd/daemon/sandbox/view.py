"""Decides which files a sandboxed server sees, and refuses grants that would undo the sandbox.

Everything is mounted at its real path, and the links that lead there are repeated. A link inside a
mounted folder is resolved inside the sandbox, so it leads only to what is visible anyway.
"""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd import paths
from mcpd.config import environment, folders
from mcpd.config.environment import Launch
from mcpd.config.sandbox import Grants
from mcpd.config.variables import expand_path
from mcpd.daemon.sandbox.installation import Installation
from mcpd.daemon.sandbox.links import Resolved, enclosing, follow, holds
from mcpd.wire.errors import McpdError

# Of /etc, only what programs need is shown, since the rest may hold passwords.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store"),
    *("/etc/alternatives", "/etc/ld.so.*", "/etc/os-release", "/etc/passwd", "/etc/group"),
    *("/etc/nsswitch.conf", "/etc/hosts", "/etc/protocols", "/etc/services", "/etc/mime.types"),
    *("/etc/localtime", "/etc/timezone", "/etc/fonts", "/var/cache/fontconfig"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/crypto-policies"),
    *("/etc/chromium*", "/etc/java*", "/etc/python3*"),
)


class FileView(NamedTuple):
    """All paths are real ones."""

    readable: set[str]
    writable: set[str]
    links: dict[str, str]  # The links to repeat, each with its target.

    def shows(self, path: str) -> bool:
        return any(holds(mount, path) for mount in self.readable | self.writable)

    def add_readable(self, routes: Iterable[Resolved]) -> None:
        for route in sorted(routes, key=lambda route: route.real):
            self.links.update(route.links)
            if not self.shows(route.real):
                self.readable.add(route.real)


def system_view() -> FileView:
    view = FileView(set(), set(), {})
    found = (path for pattern in _SYSTEM for path in glob.glob(pattern))
    view.add_readable(follow(path) for path in found if os.path.exists(path))
    return view


def plan_view(grants: Grants, launch: Launch, program: str) -> FileView:
    """Raises McpdError for a grant that is missing or unsafe."""
    read = _granted("read", grants.read, launch)
    write = _granted("write", grants.write, launch)
    writable = [route.real for route in write.values()]
    own = _own_paths()
    for label, route in (read | write).items():
        _check_links(label, route, writable)
        _check_apart(label, route.real, own)
    for label, route in write.items():
        _check_steers_nothing(label, route.real, launch)

    view = system_view()
    view.writable.update(writable)
    view.readable.update(route.real for route in read.values())
    for route in (read | write).values():
        view.writable.update(_writable_parents(route.real, view))
    home = follow(os.path.join("/", launch.env["HOME"]))
    for route in (*read.values(), *write.values(), home, follow(launch.cwd)):
        view.links.update(route.links)

    installation = Installation(launch.cwd, launch.env["PATH"], home.real, writable)
    installation.add_command(program, launch.argv[1:])
    view.add_readable(map(follow, installation.paths))
    view.add_readable(route for route in _certificates(launch) if not route.touches(writable))
    for path in view.readable:
        _check_apart(f"{path}, which the server needs,", path, own)
    return view


def _granted(key: str, entries: Sequence[str], launch: Launch) -> dict[str, Resolved]:
    """The routes of the entries, by the words that lead an error message."""
    routes = {}
    cwd = follow(launch.cwd).real
    for entry in entries:
        label = f"'{entry}' in sandbox.{key}"
        path = expand_path(entry, launch.variables, f"sandbox.{key}")
        if not path:
            raise McpdError(f"{label} is empty once its variables are expanded")
        routes[label] = route = follow(os.path.join(cwd, path))
        if not os.path.exists(route.real):
            raise McpdError(f"{label} is {route.real}, which does not exist")
        if not os.path.isabs(path):
            # A checkout may come with links, and other servers may write in it.
            _check_links(label, route, [cwd])
    return routes


def _writable_parents(path: str, view: FileView) -> list[str]:
    """The server could rename these folders, and put something else in the place of a grant.

    Linux renames no mount point, so each becomes one.
    """
    mounts = view.readable | view.writable
    parents = map(str, Path(path).parents)
    return [
        parent
        for parent in parents
        if parent not in mounts and enclosing(parent, mounts) in view.writable
    ]


def _check_links(label: str, route: Resolved, untrusted: Sequence[str]) -> None:
    for folder in untrusted:
        for link in route.links:
            if holds(folder, link) and not holds(folder, route.real):
                raise McpdError(
                    f"{label} leads out of {folder} through the link {link}; "
                    f"if that is meant, grant {route.real} itself"
                )


def _check_apart(label: str, path: str, own_paths: list[tuple[str, Resolved]]) -> None:
    for what, own in own_paths:
        if own.touches([path]) or holds(own.real, path):
            raise McpdError(f"{label} would show {what}, {own.real}; grant a narrower folder")


def _own_paths() -> list[tuple[str, Resolved]]:
    config = folders.config_folder()
    named: dict[str, list[str | Path]] = {
        "mcpd's sockets": [
            paths.run_folder(),
            os.path.expanduser("~/.mcpd"),  # The usual daemon may run beside this one.
            paths.spare_socket_folder(),
        ],
        "mcpd's config": [config / "config.toml", config / "servers.d"],
        "mcpd's state": [folders.state_folder()],
        "other processes": ["/proc"],
    }
    # A config file may be a link into a folder of dotfiles.
    named["mcpd's config"] += [
        path for path in config.glob("servers.d/*.toml") if path.is_symlink()
    ]
    return [(what, follow(str(path))) for what, found in named.items() for path in found]


def _check_steers_nothing(label: str, folder: str, launch: Launch) -> None:
    """A server may not write the files that mcpd reads or runs outside for its next start."""
    for path in map(str, launch.env_files):
        if follow(path).touches([folder]):
            raise McpdError(f"{label} would let the server change its env_file; move {path} out")
    package = os.path.dirname(paths.__file__)
    for path in filter(None, [sys.executable, package, *map(shutil.which, ("bwrap", "git"))]):
        route = follow(path)
        if route.touches([folder]) or holds(route.real, folder):
            raise McpdError(f"{label} would let the server change {path}, which mcpd runs")


def _certificates(launch: Launch) -> Iterator[Resolved]:
    for name in environment.CERTIFICATE_VARIABLES:
        path = os.path.join(launch.cwd, launch.env.get(name, ""))
        if launch.env.get(name) and os.path.exists(path):
            yield follow(path)
