"""One run of an instance: its upstream, from the wait for a start to the end of its last process.

A run opens and closes in the background. In between, it turns what the upstream reports into
events for the pump. Once it is ended it passes nothing on, so a late byte cannot reach the next.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec import Struct

from mcpd.core.router import events
from mcpd.core.session.record import SessionRecord
from mcpd.daemon import background
from mcpd.daemon.servers.pump import Pump
from mcpd.daemon.upstream.base import Description, Upstream, UpstreamEvents
from mcpd.daemon.upstream.http.upstream import RemoteRecord
from mcpd.daemon.upstream.stdio.upstream import StdioRecord
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Lines

# A server that is slow to start gives up its place after this long, and holds up no other.
_PLACE_TIMEOUT = 0.2


class RunRecord(Struct):
    upstream: StdioRecord | RemoteRecord
    session: SessionRecord


class RunOwner(Protocol):
    """What a run needs of its instance."""

    pump: Pump

    async def wait_for_turn(self) -> None: ...

    def make_upstream(self, reports: UpstreamEvents) -> Upstream: ...

    def on_opened(self, description: Description, session: SessionRecord | None) -> None:
        """With a `session`, the server has been greeted before an upgrade."""

    def on_crashed(self, cause: str, reason: str = "server_exited", hopeless: bool = False) -> None:
        """The owner then ends the run. `hopeless` says that a restart is no use."""

    def on_ended(self, status: int | None) -> None:
        """Nothing of the run is left."""


class Run:
    def __init__(self, owner: RunOwner, earlier: RunRecord | None = None) -> None:
        """With `earlier`, the run goes on from before an upgrade."""
        self._owner = owner
        self._pump = owner.pump
        self._upstream: Upstream | None = None
        self._is_heard = True
        self._opening = background.spawn(self._open(earlier))

    async def _open(self, earlier: RunRecord | None) -> None:
        owner = self._owner
        try:
            if earlier:
                self._upstream = upstream = owner.make_upstream(self)
                await upstream.adopt(earlier.upstream)
            else:
                await owner.wait_for_turn()
                self._upstream = upstream = owner.make_upstream(self)
                await upstream.open()
        except (McpdError, OSError) as error:
            if isinstance(error, McpdError) and error.reason == "login_required":
                owner.on_crashed(str(error), error.reason, hopeless=True)
            else:
                owner.on_crashed(f"cannot start: {error}", hopeless=True)
            return
        if self._is_heard:
            self._pump.send_to_server = upstream.send
            owner.on_opened(upstream.describe(), earlier.session if earlier else None)

    async def opened(self) -> None:
        if not self._opening.done():
            await asyncio.wait([self._opening])

    def obstacles(self) -> Iterator[str]:
        if self._upstream:
            yield from self._upstream.obstacles()

    def record(self, session: SessionRecord) -> RunRecord:
        upstream = self._upstream.record() if self._upstream else None
        assert isinstance(upstream, StdioRecord | RemoteRecord)
        return RunRecord(upstream, session)

    def end(self) -> None:
        self._is_heard = False
        self._pump.send_to_server = None
        self._opening.cancel()
        background.spawn(self._close())

    async def _close(self) -> None:
        await self.opened()
        self._owner.on_ended(await self._upstream.close() if self._upstream else None)

    # What the upstream reports

    def on_lines(self, lines: Lines, request: bytes = b"") -> None:
        if self._is_heard:
            self._pump.feed(events.UpstreamLines(lines, request))

    def on_request_failed(self, request: bytes, error: bytes) -> None:
        if self._is_heard:
            self._pump.feed(events.UpstreamRequestFailed(request, error))

    def on_congested(self, is_congested: bool) -> None:
        if self._is_heard:
            self._pump.feed(events.UpstreamCongested(is_congested))

    def on_renewed(self, version: str, result: bytes) -> None:
        if self._is_heard:
            self._pump.feed(events.UpstreamRenewed(version, result))

    def on_lost(self, cause: str, reason: str = "server_exited") -> None:
        if self._is_heard:
            self._owner.on_crashed(cause, reason, hopeless=reason != "server_exited")


class StartLimiter:
    """Spreads many starts over time, so that running servers keep their share of the machine."""

    def __init__(self) -> None:
        self._free = max(2, os.cpu_count() or 1)
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}

    async def turn(self, is_urgent: Callable[[], bool]) -> Callable[[], None]:
        """Waits for a place. Returns the function that gives it back when the start has ended.

        A start that a client waits for goes first, also if that client has come later.
        """
        loop = asyncio.get_running_loop()
        granted = loop.create_future()
        self._waiting[granted] = is_urgent
        self._grant()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self._give_back()
            raise

        def give_back_once() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._give_back()

        timer = loop.call_later(_PLACE_TIMEOUT, give_back_once)
        return give_back_once

    def _give_back(self) -> None:
        self._free += 1
        self._grant()

    def _grant(self) -> None:
        while self._free and self._waiting:
            urgent = (each for each, is_urgent in self._waiting.items() if is_urgent())
            granted = next(urgent, None) or next(iter(self._waiting))
            del self._waiting[granted]
            if not granted.done():
                self._free -= 1
                granted.set_result(None)
