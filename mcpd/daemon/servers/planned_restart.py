"""Restarts a process between two calls, for its size or for a file that `restart_on` names.

New calls wait for the new process, or else a busy server would never get its turn. What a call in
flight needs in order to end, such as the poll of a task or an answer to a question, still passes.

A thread waits for the system's events about files, which come late, since saves are gathered into
one change. A call that follows a save at once must still reach the new code. So every new call of
a watched process is held until a scan that began after its arrival has found no change.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from mcpd.daemon import background
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.upstream.stdio import usage

if TYPE_CHECKING:
    from mcpd.daemon.servers.file_changes import WatchedFiles

_MEMORY_INTERVAL = 2.0
_READINGS_ABOVE = 3  # A peak that is over sooner than this causes no restart.

_watchers: dict[Instance, "_FileWatcher"] = {}


def _plan_restart(
    instance: Instance, log: Log, why: str, forget_lists: Callable[[], None] | None = None
) -> None:
    """`forget_lists` is given if the new process may offer something else."""
    if instance.pending_restart:
        return
    instance.pending_restart = why
    log.note(f"restarting: {why}")
    instance.hold_new_calls(since=-inf)
    background.spawn(_restart(instance, forget_lists))


async def _restart(instance: Instance, forget_lists: Callable[[], None] | None) -> None:
    await instance.watchers.until(lambda: not _has_work(instance))
    is_wanted = bool(instance.clients or instance.lifecycle.reason) or not instance.is_resting
    instance.pending_restart = None
    instance.stop()
    instance.hold_new_calls(since=inf)
    if forget_lists:
        forget_lists()
        instance.replace_catalog()
    if is_wanted and not instance.refusal_reason:
        instance.start()


def _has_work(instance: Instance) -> bool:
    # A job is at work between its polls too, unless its own call is one of those that wait.
    return instance.lifecycle.is_running and any(
        client.has_call_at_server or (client.has_task and not client.queued)
        for client in instance.clients
    )


def watch_memory(instance: Instance, log: Log) -> None:
    """Called at each start. The watch ends with the process."""
    if instance.settings.max_memory and instance.description and instance.description.pid:
        background.spawn(_watch_memory(instance, instance.description.pid, log))


async def _watch_memory(instance: Instance, pid: int, log: Log) -> None:
    readings_above = 0
    while True:
        await asyncio.sleep(_MEMORY_INTERVAL)
        used = (await usage.measure([pid])).get(pid, usage.Usage()).memory_bytes
        if not instance.description or instance.description.pid != pid:
            return
        limit = instance.settings.max_memory
        readings_above = readings_above + 1 if used > limit else 0
        # A process that has done nothing yet would be followed by one of the same size.
        if readings_above >= _READINGS_ABOVE and instance.router.has_served:
            sizes = f"{used / 2**20:.0f} MiB, above its max_memory of {limit / 2**20:.0f} MiB"
            _plan_restart(instance, log, f"it uses {sizes}")


def watch_files(instance: Instance, log: Log, forget_lists: Callable[[], None]) -> None:
    """Called at each start, when the directory is known. The watch outlasts a start that fails."""
    directory = instance.description.directory if instance.description else None
    patterns = instance.settings.restart_on
    watcher = _watchers.get(instance)
    is_the_same = watcher and (watcher.directory, watcher.patterns) == (directory, patterns)
    if not (watcher and is_the_same and watcher.thread.is_alive()):
        _stop_watching(instance)
        if directory and patterns:
            _watchers[instance] = _FileWatcher(instance, directory, log, forget_lists)
            instance.on_disposed = _stop_watching
    if watcher or instance in _watchers:
        _hold(instance, instance.lifecycle.started_at if instance in _watchers else inf)


async def up_to_date(instance: Instance) -> None:
    """Returns when no process of the instance runs code that was older at the time of the call."""
    if watcher := _watchers.get(instance):
        await watcher.scan()
        await instance.watchers.until(lambda: not instance.pending_restart)


def _stop_watching(instance: Instance) -> None:
    if watcher := _watchers.pop(instance, None):
        watcher.stop()


def _hold(instance: Instance, since: float) -> None:
    if not instance.pending_restart:  # A pending restart holds every call.
        instance.hold_new_calls(since)


class _FileWatcher:
    def __init__(
        self, instance: Instance, directory: str, log: Log, forget_lists: Callable[[], None]
    ) -> None:
        self.directory = directory
        self.patterns = instance.settings.restart_on
        self._instance = instance
        self._log = log
        self._forget_lists = forget_lists
        self._loop = asyncio.get_running_loop()
        self._files: asyncio.Future[WatchedFiles | None] = self._loop.create_future()
        self._is_releasing = False
        self._stopping = threading.Event()
        instance.watchers.add(self._on_event)
        # The process runs already, so a save since its start began counts too.
        began_ns = time.time_ns() - int((time.monotonic() - instance.lifecycle.started_at) * 1e9)
        self.thread = threading.Thread(target=self._run, args=[began_ns], daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self._instance.watchers.discard(self._on_event)
        self._stopping.set()

    async def scan(self) -> None:
        """A change that is found has had its restart planned by the time that this returns."""
        if files := await asyncio.shield(self._files):
            await asyncio.to_thread(files.look)

    def _on_event(self) -> None:
        instance = self._instance
        if not self._is_releasing and not instance.pending_restart and instance.router.holds_calls:
            self._is_releasing = True
            background.spawn(self._release())

    async def _release(self) -> None:
        began = time.monotonic()
        try:
            await self.scan()
        finally:
            self._is_releasing = False
            if not self._stopping.is_set():
                _hold(self._instance, began)

    def _on_change(self, path: str) -> None:
        if not self._stopping.is_set():
            _plan_restart(self._instance, self._log, f"{path} has changed", self._forget_lists)

    # What runs in the thread

    def _run(self, since_ns: int) -> None:
        from mcpd.daemon.servers.file_changes import WatchedFiles  # The module is slow to load.

        def on_change(path: str) -> None:
            self._on_the_loop(lambda: self._on_change(path))

        files = None
        try:
            try:
                files = WatchedFiles(self.directory, self.patterns, since_ns, on_change)
            finally:
                self._on_the_loop(lambda: self._files.set_result(files))
            files.watch(self._stopping)
        except (OSError, ValueError, RuntimeError) as error:
            note = f"restart_on cannot watch {self.directory}: {error}"
            self._on_the_loop(lambda: self._log.note(note))

    def _on_the_loop(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop is closed when the daemon has stopped.
            self._loop.call_soon_threadsafe(action)
