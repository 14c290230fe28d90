"""The daemon's event loop: asyncio's own, with a selector that calls the readers itself.

A turn of asyncio's loop costs about a third as much as relaying a message, and a round trip takes
two. So while asyncio has nothing else to do, the selector stays in `epoll` and calls each `Reader`
that has something to read. It returns to asyncio as soon as a callback or a timer is added, a timer
is due, or any other descriptor is ready. Callbacks keep the order that asyncio gives them.
"""

import asyncio
import os
import select
import selectors
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

_MAX_EVENTS = 32  # With more descriptors ready, epoll takes them in turns.
_LONG_WAIT = 3600.0  # With no timer set, the selector returns after this, and is called again.

_readers: dict[int, Callable[[], object]] = {}


def add_reader(fd: int, read: Callable[[], object]) -> None:
    """`read` must not mind being called when there is nothing to read."""
    asyncio.get_running_loop().add_reader(fd, read)
    _readers[fd] = read


def remove_reader(fd: int) -> None:
    asyncio.get_running_loop().remove_reader(fd)
    _readers.pop(fd, None)


def new_loop() -> asyncio.AbstractEventLoop:
    return _EpollLoop() if sys.platform == "linux" else asyncio.new_event_loop()


class _ReadingSelector(selectors.DefaultSelector):
    def __init__(self, on_fault: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self.is_loop_wanted = False
        self._on_fault = on_fault
        self._epoll = select.epoll.fromfd(os.dup(self.fileno()))

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0 and not self._read_until(monotonic() + (timeout or _LONG_WAIT)):
            return []
        return super().select(0)

    def _read_until(self, deadline: float) -> bool:
        """Returns whether a descriptor is ready that is not a reader's."""
        poll, readable = self._epoll.poll, select.EPOLLIN
        self.is_loop_wanted = has_others = False
        while not (self.is_loop_wanted or has_others) and (left := deadline - monotonic()) > 0:
            for fd, events in poll(left, _MAX_EVENTS):
                if events != readable or fd not in _readers:
                    has_others = True
                    continue
                try:
                    _readers[fd]()
                except Exception as fault:
                    self._on_fault({"message": "a reader has failed", "exception": fault})
        return has_others

    def close(self) -> None:
        self._epoll.close()
        super().close()


class _EpollLoop(asyncio.SelectorEventLoop):
    """Another thread's callback needs no mark, since it wakes the loop through a descriptor."""

    def __init__(self) -> None:
        self._reading = _ReadingSelector(self.call_exception_handler)
        super().__init__(self._reading)

    def call_soon(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        self._reading.is_loop_wanted = True
        return super().call_soon(*arguments, **options)

    def call_at(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self._reading.is_loop_wanted = True
        return super().call_at(*arguments, **options)
