"""Who waits for something to happen at an instance: a task, or a client that is paused."""

import asyncio
from collections.abc import Callable

_LOOK_INTERVAL = 0.005


class Watchers(set[Callable[[], None]]):
    """Each is called after every event of the instance."""

    async def until(self, condition: Callable[[], bool]) -> None:
        if condition():
            return
        is_met = asyncio.Event()

        def watch() -> None:
            if condition():
                is_met.set()

        self.add(watch)
        try:
            await is_met.wait()
        finally:
            self.discard(watch)


class PausedClients:
    """The clients that are not read, since too much of what they sent still waits.

    Any event may make room for one. A look at all of them serves for many events together.
    """

    def __init__(self, watchers: Watchers) -> None:
        self._watchers = watchers
        self._checks: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __contains__(self, check: Callable[[], None]) -> bool:
        return check in self._checks

    def add(self, check: Callable[[], None]) -> None:
        """`check` resumes its client if there is room, and then discards itself."""
        self._checks[check] = None
        self._look_soon()

    def discard(self, check: Callable[[], None]) -> None:
        self._checks.pop(check, None)

    def _look_soon(self) -> None:
        self._watchers.discard(self._look_soon)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_INTERVAL, self._look)

    def _look(self) -> None:
        self._timer = None
        # This comes first, since a client that resumes may cause the event that frees another.
        if self._checks:
            self._watchers.add(self._look_soon)
        for check in list(self._checks):
            if check in self._checks:
                check()
