"""Finds the calls whose time is up, at no cost to a call that is answered in time.

A new deadline is only compared with `survey_at`. When that time comes, the deadlines of all calls
are sorted once, and then taken off that list in turn. Every deadline is set a fixed while ahead, so
surveys are at least that while apart, however many calls end in between.
"""

from collections.abc import Iterator
from math import inf
from operator import itemgetter

from mcpd.core.router.call_table import Exchange
from mcpd.core.state import Call


class Deadlines:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._latest_first: list[tuple[float, Call]] = []

    def take_expired(self) -> Iterator[Call]:
        exchange = self._exchange
        if exchange.survey_at <= exchange.now:
            self._survey()
        while self._latest_first:
            deadline, call = self._latest_first[-1]
            is_current = call.deadline == deadline and self._is_on_the_books(call)
            if is_current and deadline > exchange.now:
                exchange.wake_at(deadline)
                break
            self._latest_first.pop()
            if is_current:
                yield call
        exchange.wake_at(exchange.survey_at)

    def _survey(self) -> None:
        exchange = self._exchange
        exchange.survey_at = inf
        calls = dict.fromkeys(exchange.sent.values())
        for client in exchange.clients:
            calls.update(client.calls)
        timed = [(call.deadline, call) for call in calls if call.deadline < inf]
        self._latest_first = sorted(timed, key=itemgetter(0))[::-1]

    def _is_on_the_books(self, call: Call) -> bool:
        exchange = self._exchange
        if exchange.sent.get(call.upstream_id) is call:
            return True
        return call in call.client.calls and call.client in exchange.clients
