"""A server that is a child process: from reading its secrets to the end of its process tree."""

import itertools
import os
from functools import partial
from pathlib import Path

from mcpd import paths
from mcpd.config import environment
from mcpd.config.environment import Launch
from mcpd.daemon import background
from mcpd.daemon.budget import Holder
from mcpd.daemon.upstream.base import Description, Recipe, UpstreamEvents
from mcpd.daemon.upstream.stdio.process import Process, describe_exit, output_of, start_child
from mcpd.daemon.upstream.stdio.tree import Tree, marker_prefix
from mcpd.wire.errors import McpdError

_STDIN_GRACE = 2.0  # `docker run -i` needs it to take its container along.
_CONGESTED = 256 << 10
_MAX_UNREAD = 32 << 20  # Requests wait for a server to read, but answers to it cannot.
_generations = itertools.count(1)


async def prepare(recipe: Recipe) -> Launch:
    """The command and the environment, with the env files read and the env commands run."""
    settings, inherited, secrets = recipe.settings, recipe.inherited, recipe.secrets
    variables = environment.variables_from(inherited, recipe.variables)
    read = {path: await _read_env_file(path) for path in environment.env_files(settings, variables)}
    launch = environment.prepare(settings, inherited, secrets, recipe.variables, read.__getitem__)
    # A password manager needs more of the user's session than a server gets.
    env = dict(os.environ if inherited is None else inherited) | launch.env
    for name, command in settings.env_command.items():
        try:
            launch.env[name] = await output_of(command, launch.cwd, env)
        except McpdError as error:
            raise McpdError(f"env_command.{name} {error}") from None
        secrets.add([launch.env[name]])
    return launch


async def _read_env_file(path: Path) -> dict[str, str]:
    """It may be a pipe that a password manager fills, or that nobody ever does.

    The next start then joins the read that still waits, unless the file has been replaced.
    """
    identity = await background.in_one_thread(path, partial(_identity, path))
    read = partial(environment.read_env_file, path)
    return await background.in_one_thread((path, identity), read)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None  # Reading it gives the error that names the cause.
    return status.st_dev, status.st_ino


class StdioUpstream:
    _process: Process

    def __init__(self, recipe: Recipe, events: UpstreamEvents) -> None:
        self._recipe = recipe
        self._events = events
        self._description = Description()
        self._tree: Tree | None = None
        self._max_unread = 0

    async def open(self) -> None:
        recipe, events = self._recipe, self._events
        launch = await prepare(recipe)
        directory = recipe.directory or launch.cwd
        marker = f"{marker_prefix()}{os.getpid()}:{next(_generations)}:"
        # A folder on PATH may be on a mount that does not answer.
        search = (launch.argv[0], launch.cwd, launch.env.get("PATH"))
        program = await background.in_one_thread(search, launch.program)
        env = launch.env | {paths.MARKER_VARIABLE: marker}
        self._process = process = Process(
            await start_child(program, launch.argv, directory, env),
            Holder(f"server {recipe.name}", recipe.log.note),
            limit=recipe.settings.max_reply,
            on_stdout=events.on_lines,
            on_stderr=lambda lines: recipe.log.write("stderr", lines),
            on_drained=lambda: events.on_congested(False),
            on_death=events.on_lost,
        )
        self._tree = Tree.of(marker, process.pid, process.outputs)
        self._tree.remember()
        self._description = Description(
            pid=process.pid, directory=directory, roots=tuple(launch.roots)
        )
        recipe.log.note(f"started, pid {process.pid}")

    def send(self, lines: list[bytes]) -> None:
        stdin = self._process.stdin
        was_congested = stdin.unsent > _CONGESTED
        if len(lines) > 1 and sum(map(len, lines)) > _CONGESTED:
            stdin.write_all(lines)
        else:
            stdin.write(b"".join(lines))
        if stdin.unsent <= _CONGESTED:
            return
        if not was_congested:
            # All the requests that have waited may come at once, and that is no fault.
            self._max_unread = stdin.unsent + self._recipe.settings.max_request + _MAX_UNREAD
            self._events.on_congested(True)
        elif stdin.unsent > self._max_unread:
            self._events.on_lost("keeps asking, and reads none of the answers")

    async def close(self) -> int | None:
        if not self._tree:
            return None
        process = self._process
        # The tree is looked up first, since an exit cuts the line from a child to its ancestors.
        known = await self._tree.find() if process.status is None else set()
        process.close_stdin()
        await self._tree.end(known, _STDIN_GRACE if process.status is None else 0.1)
        process.close()
        status = process.status
        outcome = "could not be ended" if status is None else describe_exit(status)
        self._recipe.log.note(f"pid {process.pid} {outcome}")
        return status

    def describe(self) -> Description:
        return self._description
