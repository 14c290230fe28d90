"""All that one set of rules has put off until later, in one heap.

The rules read no clock. Their output names `due`, and their caller sends a tick at that time.
"""

import heapq
import itertools
from collections.abc import Callable
from math import inf

Action = Callable[[], None]
# A plan is known by its action, or by its time if it asks only for a tick.
_Plan = Action | float


class Timers:
    def __init__(self) -> None:
        self.due = inf
        self._heap: list[tuple[float, int, _Plan]] = []
        self._numbers = itertools.count()  # The numbers keep equal times in their order.
        self._plans: dict[_Plan, tuple[float, object]] = {}  # Each plan has a time and an owner.

    def at(self, time: float, action: Action, owner: object = None) -> None:
        """Plans an action. One that is planned already runs once, at the earlier of its times."""
        self._add(time, action, owner)

    def wake_at(self, time: float) -> None:
        """Asks for a tick, after which whatever waits for that time is looked at again."""
        self._add(time, time, None)

    def _add(self, time: float, plan: _Plan, owner: object) -> None:
        planned_time, _ = self._plans.get(plan, (inf, None))
        if time < planned_time:
            self._plans[plan] = (time, owner)
            heapq.heappush(self._heap, (time, next(self._numbers), plan))
            self.due = self._heap[0][0]

    def cancel(self, action: Action) -> None:
        self._plans.pop(action, None)

    def cancel_all(self, owner: object) -> None:
        self._plans = {plan: entry for plan, entry in self._plans.items() if entry[1] is not owner}
        self._heap = sorted(entry for entry in self._heap if entry[2] in self._plans)

    def run(self, now: float) -> None:
        """What an action plans waits for the next tick, so that no action can keep this running."""
        ripe = []
        while self._heap and self._heap[0][0] <= now:
            ripe.append(heapq.heappop(self._heap))
        self.due = self._heap[0][0] if self._heap else inf
        for time, _, plan in ripe:
            if plan in self._plans and self._plans[plan][0] == time:
                del self._plans[plan]
                if callable(plan):
                    plan()
