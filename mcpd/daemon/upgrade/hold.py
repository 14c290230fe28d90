"""While an upgrade waits for the calls in flight, new requests wait for the upgrade."""

import asyncio
from collections.abc import Callable


class Hold:
    def __init__(self) -> None:
        self.is_on = False
        self._waiting: dict[Callable[[], None], None] = {}

    def begin(self) -> None:
        self.is_on = True

    def afterwards(self, action: Callable[[], None]) -> None:
        """An action that is named twice runs once."""
        self._waiting[action] = None

    async def lifted(self) -> None:
        while self.is_on:
            is_lifted = asyncio.Event()
            self.afterwards(is_lifted.set)
            await is_lifted.wait()

    def lift(self) -> None:
        self.is_on = False
        waiting, self._waiting = self._waiting, {}
        for action in waiting:
            action()


HOLD = Hold()
