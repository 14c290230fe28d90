"""What has been put off until later."""

import heapq
import itertools
from collections.abc import Callable

from mcpd.core.router.call_table import Exchange


class Timers:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._heap: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()  # They keep equal times from comparing their actions.

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        due = self._exchange.now + seconds
        heapq.heappush(self._heap, (due, next(self._numbers), action))
        self._exchange.wake_at(due)

    def tick(self) -> None:
        while self._heap and self._heap[0][0] <= self._exchange.now:
            _, _, action = heapq.heappop(self._heap)
            action()
        if self._heap:
            self._exchange.wake_at(self._heap[0][0])
