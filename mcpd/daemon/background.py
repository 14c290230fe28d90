"""Tasks that nobody awaits."""

import asyncio
from collections.abc import Coroutine

_running: set[asyncio.Task[None]] = set()  # the loop itself keeps only weak references


def spawn(work: Coroutine[object, None, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task
