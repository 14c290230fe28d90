"""Spreads many starts over time, so that the servers which run keep their share of the machine."""

import asyncio
import os
from collections.abc import Callable

# A server that is slow to start gives up its place after this long, and holds up no other.
_PLACE_TIMEOUT = 0.2


class StartLimiter:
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
