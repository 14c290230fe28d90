"""Restarts a process when the files that `restart_on` names have changed."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcpd.daemon import background
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.instance import Instance

_watchers: dict[Instance, "_FileWatcher"] = {}
_restarting: set[Instance] = set()


def watch_files(instance: Instance, log: Log, forget_lists: Callable[[], None]) -> None:
    """Called at each start, when the directory is known. The watch outlasts a start that fails."""
    directory = instance.description.directory if instance.description else None
    patterns = instance.settings.restart_on
    watcher = _watchers.get(instance)
    is_the_same = watcher and (watcher.directory, watcher.patterns) == (directory, patterns)
    if watcher and is_the_same and watcher.thread.is_alive():
        return
    _stop_watching(instance)

    def on_change(path: str) -> None:
        if instance not in _restarting:
            _restarting.add(instance)
            log.note(f"restarting: {path} has changed")
            background.spawn(_restart(instance, forget_lists))

    if directory and patterns:
        # The process runs already, so a save since its start began counts too.
        began_ns = time.time_ns() - int((time.monotonic() - instance.lifecycle.started_at) * 1e9)
        _watchers[instance] = _FileWatcher(directory, patterns, began_ns, log, on_change)
        instance.on_disposed = _stop_watching


def _stop_watching(instance: Instance) -> None:
    if watcher := _watchers.pop(instance, None):
        watcher.stop()


async def _restart(instance: Instance, forget_lists: Callable[[], None]) -> None:
    try:
        await _calls_ended(instance)
    finally:
        _restarting.discard(instance)
    is_wanted = bool(instance.clients or instance.lifecycle.reason) or not instance.is_resting
    forget_lists()
    instance.stop()
    instance.replace_catalog()
    if is_wanted and not instance.refusal_reason:
        instance.start()


async def _calls_ended(instance: Instance) -> None:
    """New calls wait for the new process, or else a busy server would never get its turn."""
    clients = instance.clients

    def needs_more_requests() -> bool:
        """A task ends only through its polls, and a question may be answered by a retry."""
        return any(client.has_task or client.is_asked for client in clients)

    def has_calls() -> bool:
        return any(client.has_call_at_server for client in clients)

    while True:
        await instance.until(lambda: not needs_more_requests())
        instance.pause_calls(True)
        await instance.until(lambda: needs_more_requests() or not has_calls())
        if not needs_more_requests() and not has_calls():
            return
        instance.pause_calls(False)


class _FileWatcher:
    def __init__(
        self,
        directory: str,
        patterns: Sequence[str],
        since_ns: int,
        log: Log,
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` is called on the event loop, with one of the files that have changed."""
        self.directory = directory
        self.patterns = patterns
        self._log = log
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, args=[since_ns], daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, since_ns: int) -> None:
        from mcpd.daemon.servers.file_changes import WatchedFiles  # It is large, and slow to load.

        try:
            files = WatchedFiles(self.directory, self.patterns)
            for path in files.changes(since_ns, self._stopping):
                self._tell(self._on_change, path)
        except (OSError, ValueError, RuntimeError) as error:
            self._tell(self._log.note, f"restart_on cannot watch {self.directory}: {error}")

    def _tell(self, listener: Callable[[str], None], text: str) -> None:
        def unless_stopped() -> None:
            if not self._stopping.is_set():
                listener(text)

        with suppress(RuntimeError):  # The loop is closed when the daemon has stopped.
            self._loop.call_soon_threadsafe(unless_stopped)
