"""Gathers what a start needs from outside the config: the env files and the env commands.

Either may wait for a person or a password manager, so neither may hold up the event loop.
"""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from mcpd.config import environment
from mcpd.config.environment import Launch
from mcpd.daemon import background
from mcpd.daemon.budget import Holder
from mcpd.daemon.upstream.base import Recipe
from mcpd.daemon.upstream.stdio.process import MAX_LOG_LINE, Process, describe_exit, start_child
from mcpd.daemon.upstream.stdio.tree import Tree
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Lines

_MAX_OUTPUT = 2 << 20  # No variable can be as long.


async def prepare_launch(recipe: Recipe) -> Launch:
    """The command and the environment, with the env files read and the env commands run."""
    settings, inherited, secrets = recipe.settings, recipe.inherited, recipe.secrets
    variables = environment.variables_from(inherited, recipe.variables)
    read = {path: await _read_env_file(path) for path in environment.env_files(settings, variables)}
    launch = environment.prepare(settings, inherited, secrets, recipe.variables, read.__getitem__)
    # A password manager needs more of the user's session than a server gets.
    session = recipe.command_variables if inherited is None else inherited
    env = dict(os.environ if session is None else session) | launch.env
    for name, command in settings.env_command.items():
        try:
            launch.env[name] = await _output_of(command, launch.cwd, env)
        except McpdError as error:
            raise McpdError(f"env_command.{name} {error}") from None
        secrets.add([launch.env[name]])
    return launch


async def _read_env_file(path: Path) -> dict[str, str]:
    """The file may be a pipe that a password manager fills, or that nobody ever does.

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


async def _output_of(command: str, cwd: str, env: Mapping[str, str]) -> str:
    """What a shell command prints, without the last newline."""
    output = bytearray()
    errors: Lines = []
    ended = asyncio.Event()

    def collect(lines: Lines) -> None:
        for line in lines:
            if isinstance(line, bytes) and len(output) < _MAX_OUTPUT:
                output.extend(line + b"\n")

    def keep_last(lines: Lines) -> None:
        errors[:] = lines[-1:]

    child = await start_child("/bin/sh", ["sh", "-c", command], cwd, env)
    process = Process(
        child,
        Holder("an env_command"),
        limit=MAX_LOG_LINE,
        on_stdout=collect,
        on_stderr=keep_last,
        on_drained=lambda: None,
        on_death=lambda how: ended.set(),
    )
    process.close_stdin()
    # The command gets no marker, since an agent that it starts, such as gpg's, is meant to stay.
    tree = Tree.of("unmarked", child.pid, [])
    tree.remember()
    try:
        await ended.wait()
        while (status := process.status) is None:  # The command closed its stdout first.
            await asyncio.sleep(0.05)
    finally:
        if process.status is None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        process.close()
        tree.forget()
    if status:
        cause = describe_exit(status)
        if errors and isinstance(errors[0], bytes):
            cause += f": {errors[0].decode('utf-8', 'replace')}"
        raise McpdError(cause)
    return os.fsdecode(bytes(output)).rstrip("\r\n")
