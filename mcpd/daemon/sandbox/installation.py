"""Finds the files that a command needs in order to run, through links and `#!` lines.

Only programs and the folders of code around them are found. A prefix is never taken whole, since
one such as `~/.local` also holds its user's data.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence

from mcpd.daemon.sandbox.links import follow

_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|bun|deno|ruby|perl|php|java|bash|sh)[\d.]*t?")
_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".jar")
_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_MAX_FIRST_LINE = 256  # Linux reads no more of a `#!` line.


class Installation:
    def __init__(self, cwd: str, search_path: str, home: str, writable: Sequence[str]) -> None:
        """`writable` are the folders in which the server may have forged a link or a `#!` line."""
        self.paths: list[str] = []
        self._cwd = cwd
        self._search_path = search_path
        self._home = home
        self._writable = writable
        self._seen: set[str] = set()

    def add_command(self, program: str, arguments: Sequence[str]) -> None:
        self._add_program(program, may_be_forged=False)
        if not _INTERPRETER.fullmatch(os.path.basename(program)):
            return
        # In `python server.py`, the script is the server's program too.
        script = next((word for word in arguments if not word.startswith("-")), "")
        script = os.path.join(self._cwd, script)
        if script.endswith(_SCRIPT_ENDINGS) and os.path.isfile(script):
            route = follow(script)
            # A link that is named like a script may lead to a key.
            if route.real.endswith(_SCRIPT_ENDINGS) and not route.touches(self._writable):
                self.paths += [script, *_packages_around(route.real)]

    def _add_program(self, path: str, may_be_forged: bool) -> None:
        if path in self._seen or not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return
        self._seen.add(path)
        route = follow(path)
        may_be_forged = may_be_forged or route.touches(self._writable)
        # A virtual environment's `python` is a link, and needs the prefix at each end.
        named = os.path.join(follow(os.path.dirname(path)).real, os.path.basename(path))
        if not may_be_forged or _is_installed_interpreter(route.real):
            self.paths += [path, *_packages_around(route.real), *self._prefix_of(route.real)]
        if not may_be_forged:
            self.paths += self._prefix_of(named)
        for interpreter in [*self._named_in_first_line(route.real), *_pythons_of(route.real)]:
            self._add_program(interpreter, may_be_forged)

    def _prefix_of(self, program: str) -> Iterator[str]:
        folder = os.path.dirname(program)
        prefix = os.path.dirname(folder)
        if os.path.basename(folder) != "bin" or prefix == self._home:
            return
        for name in _PARTS_OF_A_PREFIX:
            part = os.path.join(prefix, name)
            # `lib64` is often a link to `lib`. A link that leads anywhere else is not code of ours.
            if os.path.exists(part) and os.path.dirname(follow(part).real) == prefix:
                yield part

    def _named_in_first_line(self, program: str) -> Iterator[str]:
        line = _head(program).partition("\n")[0]
        words = line[2:].split()
        if not line.startswith("#!") or not words:
            return
        yield os.path.join(self._cwd, words[0])
        if os.path.basename(words[0]) == "env":
            names = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
            if names and (found := shutil.which(names[0], path=self._search_path)):
                yield os.path.join(self._cwd, found)


def _is_installed_interpreter(program: str) -> bool:
    folder, name = os.path.split(program)
    return os.path.basename(folder) == "bin" and bool(_INTERPRETER.fullmatch(name))


def _packages_around(program: str) -> list[str]:
    """A package of npm finds its dependencies in the outermost `node_modules`."""
    before, found, _ = program.partition("/node_modules/")
    return [f"{before}/node_modules"] if found else []


def _pythons_of(program: str) -> list[str]:
    """The interpreter of the program's virtual environment, and the one that it was made from."""
    folder = os.path.dirname(program)
    config = os.path.join(os.path.dirname(folder), "pyvenv.cfg")
    if not os.path.isfile(config):
        return []
    homes = re.findall(r"^home *= *(/[^\0\n]*)", _head(config, 4096), re.MULTILINE)
    return [os.path.join(each, "python3") for each in (folder, *homes)]


def _head(path: str, size: int = _MAX_FIRST_LINE) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(size).partition(b"\0")[0])
    except OSError:
        return ""  # A program may be executable without being readable.
