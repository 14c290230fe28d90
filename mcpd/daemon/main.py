"""The daemon's life: from the lock to the end of its last server."""

import asyncio
import gc
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from mcpd import paths
from mcpd.config.secrets import Secrets
from mcpd.daemon import background
from mcpd.daemon.budget import BUDGET
from mcpd.daemon.control import methods
from mcpd.daemon.control.connection import Control
from mcpd.daemon.io.loop import new_loop
from mcpd.daemon.io.sockets import Listener
from mcpd.daemon.lock import Lock
from mcpd.daemon.logs import Log
from mcpd.daemon.notify import Notifier
from mcpd.daemon.registry import Registry
from mcpd.daemon.upstream.stdio.process import Process
from mcpd.oauth import live
from mcpd.version import VERSION
from mcpd.wire.errors import McpdError

__all__ = ["methods", "run"]

_UPKEEP_INTERVAL = 2.0
_DESCRIPTORS = 16384


class Daemon:
    def __init__(self, lock: Lock) -> None:
        self.stopping = asyncio.Event()
        self._lock = lock
        self._notifier = Notifier()
        self.registry = Registry()
        self._log = Log(self.registry.state_folder / "daemon.log", Secrets())
        BUDGET.note = self._log.note
        self._listener = Listener(
            paths.control_socket(),
            lambda connection: Control(self.registry, self.stopping, connection),
        )

    async def serve(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_fault)
        # asyncio's own pool is so small that a few stuck name lookups would hold up all others.
        loop.set_default_executor(background.THREADS)
        loop.add_signal_handler(signal.SIGCHLD, Process.reap)
        loop.add_signal_handler(signal.SIGHUP, lambda: background.spawn(self._reload()))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)
        if self._lock.beacon:
            loop.add_reader(self._lock.beacon, self._on_rival, self._lock.beacon)
        background.spawn(_repeat(_UPKEEP_INTERVAL, self._keep_files))
        background.spawn(_repeat(_UPKEEP_INTERVAL, self.registry.follow_projects))
        if interval := self._notifier.watchdog_interval:
            background.spawn(_repeat(interval, lambda: self._notifier.send("WATCHDOG=1")))
        gc.freeze()  # what is loaded by now stays, so collections need not walk it
        gc.enable()
        self._notifier.send("READY=1")
        on_ready()
        self._say(f"mcpd {VERSION} is listening on {self._listener.path}, pid {os.getpid()}")
        await self.stopping.wait()
        self._notifier.send("STOPPING=1")
        # First: a socket file that is gone tells `connect` that this is no crash.
        self._listener.close()
        await self.registry.shut_down()
        await live.save_all()
        self._say("stopped")

    def _say(self, text: str) -> None:
        self._log.note(text)
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)

    def _on_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        error = context.get("exception")
        trace = traceback.format_exception(error) if isinstance(error, BaseException) else []
        self._log.note("".join([f"internal error: {context['message']}\n", *trace]).rstrip())

    async def _reload(self) -> None:
        if self.stopping.is_set():
            return
        try:
            self._say(f"reloaded: {await self.registry.reload()}")
        except McpdError as error:
            self._say(f"not reloaded: {error}")

    def _on_rival(self, beacon: socket.socket) -> None:
        """Somebody could not find the socket, and tried to start a daemon."""
        try:
            beacon.accept()[0].close()
        except OSError:  # out of descriptors: do not spin on it
            loop = asyncio.get_running_loop()
            loop.remove_reader(beacon)
            loop.call_later(_UPKEEP_INTERVAL, loop.add_reader, beacon, self._on_rival, beacon)
        self._keep_files()

    def _keep_files(self) -> None:
        """Puts back the lock and the sockets, if a cleaner has deleted them."""
        if self.stopping.is_set():
            return
        with suppress(OSError, McpdError):
            if not self._lock.keep():
                self._say("the lock was deleted, and another daemon has taken over")
                self.stopping.set()
                return
            self._listener.keep()
            for server in self.registry.all_servers():
                server.listener.keep()
            self.registry.groups.keep_sockets()


async def _repeat(interval: float, action: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(interval)
        action()


def _shed_inheritance() -> None:
    """Neither the daemon nor its servers should depend on what happened to start it."""
    if home := paths.custom_home():
        os.environ["MCPD_HOME"] = home
    os.environ.pop(paths.MARKER_VARIABLE, None)
    os.chdir("/")
    os.umask(os.umask(0o022) | 0o022)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {
        signal.SIGPIPE,
        signal.SIGXFSZ,
    }:  # Popen resets those two
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
    for limit in (wanted, 10240):  # the second is the most that macOS grants
        with suppress(ValueError, OSError):
            if soft < limit <= wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                break


def run(lock: Lock, on_ready: Callable[[], None]) -> None:
    async def main() -> None:
        await Daemon(lock).serve(on_ready)

    _shed_inheritance()
    # Not `asyncio.run`: it would wait for a thread that is stuck reading a server's env file.
    new_loop().run_until_complete(main())
