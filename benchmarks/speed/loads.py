"""Ways to call a server. Each returns seconds per call.

Requests are encoded before the clock starts and replies are checked after it stops, so the
client's own work does not hide a difference between contestants.
"""

from collections.abc import Callable, Sequence
from itertools import cycle
from time import perf_counter

from .calls import Call, check_replies
from .channels import Channel


def _timed(count: int, size: int, exchange: Callable[[list[bytes]], list[bytes]]) -> float:
    calls = [Call(size) for _ in range(count)]
    requests = [call.request() for call in calls]
    start = perf_counter()
    replies = exchange(requests)
    seconds = perf_counter() - start
    check_replies(calls, replies)
    return seconds / count


def one_at_a_time(channels: Sequence[Channel], count: int, size: int = 0) -> float:
    """The channels take turns."""

    def exchange(requests: list[bytes]) -> list[bytes]:
        replies = []
        for request, channel in zip(requests, cycle(channels)):
            channel.send([request])
            replies += channel.receive()
        return replies

    return _timed(count, size, exchange)


def in_flight(channel: Channel, count: int, window: int) -> float:
    """Each reply makes room for one more request."""

    def exchange(requests: list[bytes]) -> list[bytes]:
        replies: list[bytes] = []
        sent = 0
        while len(replies) < count:
            channel.send(requests[sent : len(replies) + window])
            sent = len(replies) + window
            replies += channel.receive()
        return replies

    return _timed(count, 0, exchange)


def all_at_once(channels: Sequence[Channel], count: int) -> float:
    """Every channel has one call in flight."""

    def exchange(requests: list[bytes]) -> list[bytes]:
        replies = []
        for turn, channel in zip(range(count + len(channels)), cycle(channels)):
            if turn >= len(channels):
                replies += channel.receive()
            if turn < count:
                channel.send([requests[turn]])
        return replies

    return _timed(count, 0, exchange)
