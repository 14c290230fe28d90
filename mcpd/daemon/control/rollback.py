"""Gives a name a definition in such a way that a start which fails can be taken back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcpd.config import environment
from mcpd.config.secrets import Secrets
from mcpd.daemon.registry import Registry
from mcpd.daemon.servers.server import Server, Undo
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.profile import Caller, Definition
from mcpd.wire.errors import McpdError


def nothing() -> None:
    """The way back from no change."""


def check_can_start(name: str, definition: Definition, caller: Caller) -> None:
    """Finds a mistyped command or directory before the process that works is stopped for it."""
    setup = modes.setup_for(modes.profile_for(definition, caller), caller)
    settings = setup.settings
    if settings.url or settings.env_file or "PATH" in settings.env_command:
        return  # Those take time to read, so the start itself has to show.
    try:
        launch = environment.prepare(settings, setup.inherited, Secrets(), setup.variables)
        if not os.path.isdir(directory := setup.directory or launch.cwd):
            raise McpdError(f"its directory {directory} does not exist")
        launch.program()
    except McpdError as error:
        raise McpdError(f"{name} cannot start: {error}", "server_unavailable") from None


async def try_beside_hosts(server: Server, definition: Definition, caller: Caller) -> None:
    """Raises McpdError if the definition does not start. The hosts' processes notice nothing.

    Those run side by side anyway. The one process of any other server may hold a port or a file
    that its replacement needs, so that process is stopped first, and brought back after a failure.
    """
    pool = server.pool
    if not pool.definitions.are_of_hosts:
        return
    trial = pool.create_apart(definition, caller)
    try:
        trial.start()
        await trial.started()
    except McpdError as error:
        if error.reason != "login_required":
            raise
    finally:
        pool.release(trial)
        pool.failure = ""
    if server.is_gone:
        raise McpdError(f"{server.name} was removed meanwhile", "server_unavailable")


def has_something_to_lose(server: Server) -> bool:
    return bool(server.has_been_ready or server.file or _unfinished_change(server))


def define(
    registry: Registry,
    name: str,
    definition: Definition,
    file: Path | None = None,
    restore_file: Undo = nothing,
) -> Undo:
    """Returns what puts back the server that had the name, or else frees the name."""
    known, put_back = registry.servers.get(name), None
    if known and has_something_to_lose(known):
        put_back = _unfinished_change(known) or _way_back(registry, known)
    try:
        server = registry.define(name, definition, file)
    except McpdError:
        restore_file()
        raise

    def undo() -> None:
        restore_file()
        if put_back:
            put_back()
        else:
            _withdraw(registry, server, definition)

    if put_back:
        server.undo_change = undo
    return undo


@contextmanager
def awaiting(registry: Registry, undo: Undo) -> Iterator[None]:
    """A command waits for the start. If the daemon stops meanwhile, it takes the change back."""
    registry.awaited_changes.add(undo)
    try:
        yield
    finally:
        registry.awaited_changes.discard(undo)


async def take_back(server: Server, undo: Undo) -> None:
    """If the earlier command is back, waits for its start."""
    generation = server.generation
    undo()
    if server.generation != generation:
        for restored in server.instances:
            await restored.tried()


def _unfinished_change(server: Server) -> Undo | None:
    """A definition that is still starting has proved nothing, so the way back leads past it."""
    if server.has_been_ready or all(instance.is_resting for instance in server.instances):
        return None
    return server.undo_change


def _withdraw(registry: Registry, server: Server, definition: Definition) -> None:
    # Meanwhile another host may have brought a command of its own, which works.
    is_in_use = any(instance.lifecycle.is_running for instance in server.instances)
    if server.has_been_ready or is_in_use:
        server.pool.definitions.drop(definition)
    else:
        registry.remove(server, f"{server.name} did not start")


def _way_back(registry: Registry, server: Server) -> Undo:
    """Returns what makes the server as it is now."""
    definitions, file = server.pool.definitions.all, server.file
    earlier_refusal, had_been_ready = server.refusal_reason, server.has_been_ready
    was_running = any(not instance.is_resting for instance in server.instances)
    starters = {instance: instance.starter for instance in server.instances}

    def put_back() -> None:
        server.log.note("the replacement did not start, so the earlier command is back")
        registry.define(server.name, definitions[-1], file)
        server.pool.definitions.all = definitions
        server.has_been_ready = had_been_ready
        for instance, starter in starters.items():
            instance.starter = starter
        # The server may have been stopped by hand before the replacement, or during its start.
        if refusal := server.refusal_reason or earlier_refusal:
            server.stop(refusal)
        elif was_running:
            for instance in server.instances:
                instance.start()
            server.autostart()

    return put_back
