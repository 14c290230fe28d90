"""The daemon's life: from the lock to the end of its last server."""

import asyncio
import gc
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from importlib import import_module

from mcpd import paths
from mcpd.daemon import background
from mcpd.daemon.budget import BUDGET
from mcpd.daemon.control.connection import MAX_REQUEST, Control
from mcpd.daemon.io.loop import new_loop
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.lock import Lock
from mcpd.daemon.logs import daemon_log
from mcpd.daemon.registry import Registry
from mcpd.daemon.upgrade import arrival
from mcpd.daemon.upgrade.snapshot import DaemonRecord
from mcpd.daemon.upstream.stdio.process import Process
from mcpd.oauth import live
from mcpd.version import VERSION
from mcpd.wire.errors import McpdError

_UPKEEP_INTERVAL = 2.0
_DESCRIPTORS = 16384

_METHODS = "mcpd.daemon.control.methods"
# A host that waits for a new daemon needs only these methods. The rest loads right after the first
# answers, or at its first use, and so before an upgrade could replace the files.
_FIRST_MODULES = (f"{_METHODS}.daemon", f"{_METHODS}.servers")
_OTHER_MODULES = (
    *(f"{_METHODS}.{name}" for name in ("capture", "definitions", "groups", "jobs")),
    *(f"{_METHODS}.{name}" for name in ("logins", "panes", "settings", "tools")),
    "mcpd.daemon.upgrade.departure",
    "psutil",
)


def load(modules: Iterable[str] = _FIRST_MODULES + _OTHER_MODULES) -> None:
    for module in modules:
        import_module(module)


class Notifier:
    """systemd's readiness and watchdog protocol."""

    def __init__(self) -> None:
        """Takes the variables out of the environment, so that no child can speak for the daemon."""
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid()))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_interval = 0.0
        if address and microseconds.isdecimal() and watched == str(os.getpid()):
            self.watchdog_interval = int(microseconds) / 1e6 / 2  # systemd advises half its limit.
        # Opened now: the watchdog must be fed even when descriptors have run out.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None

    def send(self, state: str) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.sendto(
                    state.encode("utf-8", "replace"), socket.MSG_DONTWAIT, self._address
                )


class Daemon:
    def __init__(self, lock: Lock, earlier: DaemonRecord | None) -> None:
        self.stopping = asyncio.Event()
        self.lock = lock
        names = os.environ.keys() & paths.SERVICE_VARIABLES
        self.service_variables = {name: os.environ[name] for name in names}
        self._notifier = Notifier()
        self.registry = Registry((earlier.registry, earlier.ledger) if earlier else None)
        self._log = self.registry.log
        BUDGET.note = self._log.note
        self._listener = Listener(
            paths.control_socket(),
            lambda connection: Control(self, Peer(connection, MAX_REQUEST)),
        )

    def start(self) -> None:
        """Nothing of the daemon runs before this, since the loop has had no turn yet."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_fault)
        # asyncio's own pool is so small that a few stuck name lookups would hold up all others.
        loop.set_default_executor(background.THREADS)
        loop.add_signal_handler(signal.SIGCHLD, Process.reap)
        loop.add_signal_handler(signal.SIGHUP, lambda: background.spawn(self._reload()))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # An upgrade has kept the signals waiting.
        if self.lock.beacon:
            loop.add_reader(self.lock.beacon, self._on_rival, self.lock.beacon)
        background.spawn(_repeat(_UPKEEP_INTERVAL, self._keep_files))
        background.spawn(_repeat(_UPKEEP_INTERVAL, self.registry.follow_projects))
        if interval := self._notifier.watchdog_interval:
            background.spawn(_repeat(interval, lambda: self._notifier.send("WATCHDOG=1")))

    async def serve(self, on_ready: Callable[[], None]) -> None:
        gc.freeze()  # What is loaded by now stays, so collections need not walk it.
        gc.enable()
        self._notifier.send("READY=1")
        on_ready()
        background.spawn(_load_the_rest())
        self.say(f"mcpd {VERSION} is listening on {self._listener.path}, pid {os.getpid()}")
        await self.stopping.wait()
        self._notifier.send("STOPPING=1")
        # First: a socket file that is gone tells `connect` that this is no crash.
        self._listener.close()
        await self.registry.shut_down()
        await live.save_all()
        self.say("stopped")

    def load_methods(self) -> None:
        load()

    def say(self, text: str) -> None:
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
            self.say(f"reloaded: {await self.registry.reload()}")
        except McpdError as error:
            self.say(f"not reloaded: {error}")

    def _on_rival(self, beacon: socket.socket) -> None:
        """Somebody could not find the socket, and tried to start a daemon."""
        try:
            beacon.accept()[0].close()
        except OSError:  # Descriptors have run out, and the loop must not spin on that.
            loop = asyncio.get_running_loop()
            loop.remove_reader(beacon)
            loop.call_later(_UPKEEP_INTERVAL, loop.add_reader, beacon, self._on_rival, beacon)
        self._keep_files()

    def _keep_files(self) -> None:
        """Puts back the lock and the sockets, if a cleaner has deleted them."""
        if self.stopping.is_set():
            return
        with suppress(OSError, McpdError):
            if not self.lock.keep():
                self.say("the lock was deleted, and another daemon has taken over")
                self.stopping.set()
                return
            self._listener.keep()
            for server in self.registry.all_servers():
                server.listener.keep()
            self.registry.groups.keep_sockets()


async def _load_the_rest() -> None:
    while True:
        await asyncio.sleep(background.FIRST_ANSWERS)
        with suppress(OSError):  # Descriptors may have run out, for now.
            return load()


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
    # Popen resets the two that Python ignores for itself.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
    for limit in (wanted, 10240):  # The second is the most that macOS grants.
        with suppress(ValueError, OSError):
            if soft < limit <= wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                break


def resume(pipe: int) -> None:
    """Runs the daemon that an upgrade has put in the place of another."""
    earlier, lock = arrival.receive(pipe), Lock()
    lock.load(earlier.lock)
    life = _live(lock, lambda: None, earlier)
    del earlier  # The record may be large, and is to last only until it is restored.
    try:
        _run(life)
    except Exception:  # No command reads this process's stderr.
        daemon_log().note(f"internal error after an upgrade\n{traceback.format_exc().rstrip()}")
        raise


def run(lock: Lock, on_ready: Callable[[], None]) -> None:
    _run(_live(lock, on_ready, None))


async def _live(lock: Lock, on_ready: Callable[[], None], earlier: DaemonRecord | None) -> None:
    daemon = Daemon(lock, earlier)
    daemon.start()
    if earlier:
        await arrival.Arrival(daemon, earlier).run()
        daemon.say(f"upgraded from {earlier.version}")
    del earlier
    await daemon.serve(on_ready)


def _run(life: Coroutine[object, None, None]) -> None:
    load(_FIRST_MODULES)
    _shed_inheritance()
    # Not `asyncio.run`: it would wait for a thread that is stuck reading a server's env file.
    new_loop().run_until_complete(life)
