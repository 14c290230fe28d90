"""The old daemon's part of an upgrade, from the request to the exec."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path
from typing import Annotated, NoReturn

from msgspec import Meta, Struct

from mcpd import paths
from mcpd.daemon import lock
from mcpd.daemon.clients.attachment import next_client_number
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.control.connection import Control, method
from mcpd.daemon.control.methods import logins
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.upgrade import snapshot
from mcpd.daemon.upgrade.examiner import Examiner, NewInstallation
from mcpd.daemon.upgrade.hold import HOLD
from mcpd.oauth import live
from mcpd.version import VERSION
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import encode

# Until the new daemon has its handlers, these would end it.
_DEFERRED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_FIRST_POLL = 0.001
_MAX_POLL = 0.02
_NEWS_INTERVAL = 1.0
_VERDICT_TIMEOUT = 15.0  # The loop stands still meanwhile, and a service has a watchdog.

_under_way: set["_Departure"] = set()


class Upgrade(Struct):
    timeout: Annotated[float, Meta(ge=0)] = 30
    python: str = sys.executable
    folder: str = str(Path(__file__).parents[3])


@method("daemon/upgrade", Upgrade)
async def upgrade(control: Control, params: Upgrade) -> object:
    """The new daemon gives the result, which is its `daemon/info`."""
    if HOLD.is_on and not _under_way:
        await HOLD.lifted()  # The last upgrade is about to end.
    if _under_way:
        raise McpdError("another upgrade is under way", "server_unavailable")
    departure = _Departure(control, params)
    _under_way.add(departure)
    control.repeat_after_upgrade("daemon/info", {})
    try:
        await departure.run()
    except (McpdError, OSError) as error:
        message = f"not upgraded, and the daemon goes on as it was: {error}"
        control.daemon.say(message)
        raise McpdError(message, "server_unavailable") from None
    finally:
        _under_way.clear()
        HOLD.lift()


class _Departure:
    def __init__(self, control: Control, params: Upgrade) -> None:
        self._control = control
        self._daemon = control.daemon
        self._registry = control.registry
        self._installation = NewInstallation(params.python, params.folder)
        self._timeout = params.timeout
        self._deadline = time.monotonic() + (params.timeout or inf)
        self._news = ""
        self._news_due = time.monotonic() + _NEWS_INTERVAL

    async def run(self) -> NoReturn:
        examiner = await Examiner.start(self._installation, self._features())
        try:
            await self._wait(lambda: self._obstacles_before_hold(examiner))
            HOLD.begin()
            await asyncio.sleep(0)  # What is due already must not be left behind.
            await self._wait(self._obstacles)
            record = self._record(examiner)
            deadline = min(self._deadline, time.monotonic() + _VERDICT_TIMEOUT)
            examiner.examine(snapshot.encode(record), deadline)
            self._check_still_wanted()
            self._exec(record, examiner.child.stdout)
        finally:
            examiner.child.discard()

    def _features(self) -> set[str]:
        features = set()
        for server in self._registry.all_servers():
            if server.settings.url:
                features.add("remote")
            if server.settings.sandbox:
                features.add("sandbox")
        return features

    # Waiting

    async def _wait(self, obstacles: Callable[[], Iterator[str]]) -> None:
        """Returns in the very turn of the loop in which there is no obstacle."""
        poll = _FIRST_POLL
        while obstacle := next(obstacles(), ""):
            self._check_still_wanted()
            now = time.monotonic()
            if now >= self._deadline:
                fault = f"after {self._timeout:g}s it still waited for {obstacle}"
                raise McpdError(f"{fault}; try again, or give a longer --timeout")
            if now >= self._news_due and obstacle != self._news:
                self._news, self._news_due = obstacle, now + _NEWS_INTERVAL
                news = jsonrpc.notification("daemon/waiting", encode({"for": obstacle}))
                self._control.peer.writer.write(news)
            await asyncio.sleep(poll)
            poll = min(poll * 1.1, _MAX_POLL)

    def _check_still_wanted(self) -> None:
        if self._control.peer.has_hung_up():
            raise McpdError("the command was interrupted")
        if self._daemon.stopping.is_set():
            raise McpdError("it has been told to stop")

    def _obstacles_before_hold(self, examiner: Examiner) -> Iterator[str]:
        """Yields what may last for long, and would end no sooner if other requests were held."""
        if not examiner.has_loaded():
            yield "the new version to load"
        if paths.lock_is_held(lock.HANDOVER):
            yield "a restart of the daemon"
        yield from logins.obstacles()
        yield from self._registry.jobs.obstacles()

    def _obstacles(self) -> Iterator[str]:
        yield from logins.obstacles()
        yield from self._registry.obstacles()
        for handler in _handlers():
            yield from handler.obstacles()
        yield from live.obstacles()

    # Leaving

    def _record(self, examiner: Examiner) -> snapshot.DaemonRecord:
        ledger = Ledger()
        return snapshot.DaemonRecord(
            version=VERSION,
            lock=self._daemon.lock.record(),
            listeners=Listener.descriptors(),
            registry=self._registry.record(ledger),
            connections=[handler.record(ledger) for handler in _handlers()],
            ledger=ledger,
            next_client=next_client_number(),
            helpers=[examiner.child.pid, *self._registry.groups.helper_pids()],
        )

    def _exec(self, record: snapshot.DaemonRecord, pipe: int) -> NoReturn:
        python, folder = self._installation
        argv = [python, "-m", "mcpd", "daemon", "run", "--resume", str(pipe)]
        kept = [pipe, *record.descriptors()]
        signal.pthread_sigmask(signal.SIG_BLOCK, _DEFERRED_SIGNALS)
        try:
            for descriptor in kept:
                os.set_inheritable(descriptor, True)
            os.chdir(folder)
            os.execve(python, argv, os.environ | self._daemon.service_variables)
        finally:
            os.chdir("/")
            for descriptor in kept:
                os.set_inheritable(descriptor, False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _DEFERRED_SIGNALS)


def _handlers() -> Iterator[Control | SocketClient]:
    for peer in Peer.open:
        assert isinstance(peer.handler, Control | SocketClient)
        yield peer.handler
