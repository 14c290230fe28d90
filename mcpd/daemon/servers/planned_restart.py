"""Restarts a process between two calls, for a changed file or for its size.

New calls wait for the new process, or else a busy server would never get its turn. What a call in
flight needs in order to end, such as the poll of a task or an answer to a question, still passes.
"""

import asyncio
from collections.abc import Callable
from math import inf

from mcpd.daemon import background
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.upstream.stdio import usage

_MEMORY_INTERVAL = 2.0
_READINGS_ABOVE = 3  # A peak that is over sooner than this causes no restart.


def plan_restart(
    instance: Instance, log: Log, why: str, forget_lists: Callable[[], None] | None = None
) -> None:
    """`forget_lists` is given if the new process may offer something else."""
    if instance.pending_restart:
        return
    instance.pending_restart = why
    log.note(f"restarting: {why}")
    instance.hold_new_calls(since=-inf)
    background.spawn(_restart(instance, forget_lists))


async def _restart(instance: Instance, forget_lists: Callable[[], None] | None) -> None:
    await instance.until(lambda: not _has_work(instance))
    is_wanted = bool(instance.clients or instance.lifecycle.reason) or not instance.is_resting
    instance.pending_restart = None
    instance.stop()
    instance.hold_new_calls(since=inf)
    if forget_lists:
        forget_lists()
        instance.replace_catalog()
    if is_wanted and not instance.refusal_reason:
        instance.start()


def _has_work(instance: Instance) -> bool:
    # A job is at work between its polls too, unless its own call is one of those that wait.
    return instance.lifecycle.is_running and any(
        client.has_call_at_server or (client.has_task and not client.queued)
        for client in instance.clients
    )


def watch_memory(instance: Instance, log: Log) -> None:
    """Called at each start. The watch ends with the process."""
    if instance.settings.max_memory and instance.description and instance.description.pid:
        background.spawn(_watch_memory(instance, instance.description.pid, log))


async def _watch_memory(instance: Instance, pid: int, log: Log) -> None:
    readings_above = 0
    while True:
        await asyncio.sleep(_MEMORY_INTERVAL)
        used = (await usage.measure([pid])).get(pid, usage.Usage()).memory_bytes
        if not instance.description or instance.description.pid != pid:
            return
        limit = instance.settings.max_memory
        readings_above = readings_above + 1 if used > limit else 0
        # A process that has done nothing yet would be followed by one of the same size.
        if readings_above >= _READINGS_ABOVE and instance.router.has_served:
            sizes = f"{used / 2**20:.0f} MiB, above its max_memory of {limit / 2**20:.0f} MiB"
            plan_restart(instance, log, f"it uses {sizes}")
