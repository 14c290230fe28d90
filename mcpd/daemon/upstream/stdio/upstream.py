"""A server that is a child process, from its start to the end of its process tree.

A start yields a `Running`, which is plain data and descriptors. `_attach` puts that on the event
loop, and is all that is needed to take over a server that was started earlier.
"""

import itertools
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from mcpd import paths
from mcpd.config import folders
from mcpd.config.environment import NETWORK_VARIABLES, PROXY_VARIABLES, Launch
from mcpd.config.sandbox import Grants, allow_command
from mcpd.daemon import background
from mcpd.daemon.budget import Holder
from mcpd.daemon.upstream.base import Description, Recipe, UpstreamEvents, UpstreamRecord
from mcpd.daemon.upstream.launch import prepare_launch
from mcpd.daemon.upstream.stdio.process import (
    Child,
    PipesRecord,
    Process,
    check_directory,
    describe_exit,
    start_child,
)
from mcpd.daemon.upstream.stdio.tree import Tree, marker_prefix

if TYPE_CHECKING:
    from mcpd.daemon.sandbox.proxy import Proxy

_STDIN_GRACE = 2.0  # `docker run -i` needs this long to take its container along.
_CONGESTED = 256 << 10
_MAX_UNREAD = 32 << 20  # Requests wait for a server to read, but answers to it cannot.
_generations = itertools.count(time.monotonic_ns())  # An upgrade keeps the pid, and its markers.


class Running(msgspec.Struct, frozen=True):
    """A started server. The descriptors are the child's three and `proxy_listener`."""

    child: Child
    tree: Tree
    description: Description
    proxy_listener: int | None = None  # Only a sandboxed server has a proxy.
    proxy_variables: dict[str, str] = {}  # The user's own proxy, which may have a password.


class StdioRecord(UpstreamRecord, tag="stdio"):
    running: Running
    pipes: PipesRecord

    def descriptors(self) -> list[int]:
        child, proxy = self.running.child, self.running.proxy_listener
        return [child.stdin, child.stdout, child.stderr, *([] if proxy is None else [proxy])]


class StdioUpstream:
    _process: Process

    def __init__(self, recipe: Recipe, events: UpstreamEvents, state: Path) -> None:
        self.running: Running | None = None
        self._recipe = recipe
        self._events = events
        self._state = state
        self._proxy: Proxy | None = None
        self._max_unread = 0

    async def open(self) -> None:
        recipe = self._recipe
        launch = await prepare_launch(recipe)
        marker = f"{marker_prefix()}{os.getpid()}:{next(_generations)}:"
        launch.env[paths.MARKER_VARIABLE] = marker
        # A folder on PATH may be on a mount that does not answer.
        search = (launch.argv[0], launch.cwd, launch.env.get("PATH"))
        program = await background.in_one_thread(search, launch.program)
        launch.cwd = recipe.directory or launch.cwd
        listener, proxy_variables = None, {}
        if grants := recipe.settings.grants:
            child, listener = await self._start_in_sandbox(grants, launch, program)
            proxy_variables = _proxy_variables(launch)
        else:
            child = await start_child(program, launch.argv, launch.cwd, launch.env)
        tree = Tree.of(marker, child.pid, [child.stdout, child.stderr])
        tree.remember()
        description = Description(pid=child.pid, directory=launch.cwd, roots=tuple(launch.roots))
        self._attach(Running(child, tree, description, listener, proxy_variables))
        recipe.log.note(f"started{' in a sandbox' if grants else ''}, pid {child.pid}")

    async def _start_in_sandbox(
        self, grants: Grants, launch: Launch, program: str
    ) -> tuple[Child, int]:
        from mcpd.daemon.sandbox import bubblewrap

        await check_directory(launch.cwd)
        self._recipe.log.refused_hosts.clear()
        home = folders.sandbox_home(self._state, self._recipe.name)
        start = partial(bubblewrap.start, grants, launch, program, home, self._recipe.settings.env)
        return await background.in_thread(start, undo=bubblewrap.Sandboxed.discard)

    def _attach(self, running: Running) -> None:
        recipe, events = self._recipe, self._events
        self.running = running
        self._process = Process(
            running.child,
            Holder(f"server {recipe.name}", recipe.log.note),
            limit=recipe.settings.max_reply,
            on_stdout=events.on_lines,
            on_stderr=lambda lines: recipe.log.write("stderr", lines),
            on_drained=lambda: events.on_congested(False),
            on_death=events.on_lost,
        )
        grants = recipe.settings.grants
        if grants and running.proxy_listener is not None:
            from mcpd.daemon.sandbox.proxy import Proxy

            on_refused = partial(self._on_refused, grants)
            variables = running.proxy_variables
            self._proxy = Proxy(running.proxy_listener, grants.hosts, variables, on_refused)

    def obstacles(self) -> Iterator[str]:
        yield from ()

    def record(self) -> StdioRecord:
        assert self.running
        return StdioRecord(self.running, self._process.record())

    async def adopt(self, record: UpstreamRecord) -> None:
        assert isinstance(record, StdioRecord)
        self._attach(record.running)
        self._process.load(record.pipes)

    def _on_refused(self, grants: Grants, entry: str, what: str) -> None:
        log = self._recipe.log
        if entry not in log.refused_hosts:
            log.refused_hosts.append(entry)
            cure = allow_command(self._recipe.name, grants, [entry])
            log.note(f"the sandbox has refused {what}; to allow it: {cure}")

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
        if not self.running:
            return None
        process, child, tree = self._process, self.running.child, self.running.tree
        # The tree is looked up first, since an exit cuts the line from a child to its ancestors.
        known = await tree.find() if process.status is None else set()
        process.close_stdin()
        grace = _STDIN_GRACE if process.status is None else 0.1
        await tree.end(known, grace, spares_leader=child.is_wrapped)
        if self._proxy:
            await self._proxy.close()
        process.close()
        status = process.status
        outcome = "could not be ended" if status is None else describe_exit(status)
        self._recipe.log.note(f"pid {child.pid} {outcome}")
        return status

    def describe(self) -> Description:
        return self.running.description if self.running else Description()


def _proxy_variables(launch: Launch) -> dict[str, str]:
    """What the daemon needs to go through the user's own proxy. Without one, that is nothing."""
    if not any(launch.env.get(name) for name in PROXY_VARIABLES):
        return {}
    return {name: launch.env[name] for name in NETWORK_VARIABLES if name in launch.env}
