"""Work that must not hold up the loop: tasks that nobody awaits, and calls that may block."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

FIRST_ANSWERS = 0.25  # A new daemon puts off for this long what its first answers do not need.

_STUCK_TIMEOUT = 0.05  # After this long, a call no longer makes the next one wait.
_MAX_THREADS = 4096  # The limit is high, so that stuck calls keep no others waiting.

_running: set[asyncio.Task[Any]] = set()  # The loop itself keeps only weak references.
_shared: dict[Hashable, asyncio.Task[Any]] = {}
_turn = asyncio.Lock()
# The threads last as long as the daemon. A server may ask Linux to be ended with its parent,
# and Linux takes that to be the thread which started it.
THREADS = ThreadPoolExecutor(_MAX_THREADS, "blocking")


def spawn(work: Coroutine[object, None, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


async def in_thread(call: Callable[[], T], undo: Callable[[T], None] | None = None) -> T:
    """Calls take turns in one thread, and only a call that is stuck causes another thread.

    A thread cannot be cancelled. If nobody waits for its result any more, that goes to `undo`.
    """
    work: asyncio.Future[T] | None = None
    try:
        async with _turn:
            work = asyncio.get_running_loop().run_in_executor(THREADS, call)
            await asyncio.wait([work], timeout=_STUCK_TIMEOUT)
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        if work:
            await asyncio.wait([spawn(_abandon(work, undo))], timeout=1)
        raise


async def _abandon(work: asyncio.Future[T], undo: Callable[[T], None] | None) -> None:
    await asyncio.wait([work])
    if not work.exception() and undo:
        await asyncio.get_running_loop().run_in_executor(THREADS, undo, work.result())


async def in_one_thread(key: Hashable, call: Callable[[], T]) -> T:
    """Joins the call with that key if it still runs, so that retries pile up no threads."""
    if key not in _shared:
        _shared[key] = spawn(in_thread(call))
        _shared[key].add_done_callback(partial(_forget, key))
    result: T = await asyncio.shield(_shared[key])
    return result


def _forget(key: Hashable, task: asyncio.Task[Any]) -> None:
    del _shared[key]
    if not task.cancelled():
        task.exception()  # If all its callers have left, its failure is no fault to be logged.
