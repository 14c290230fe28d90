"""All the jobs of a daemon. What they hold is bounded, since nobody need ever come back for one."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from mcpd.core.task_follower import Request
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.base import AttachAnywhere
from mcpd.daemon.clients.job import Job, JobRecord
from mcpd.wire.errors import McpdError

MAX_RUNNING = 200
MAX_RUNNING_SIZE = 128 << 20  # of their arguments, which a job keeps until it ends
MAX_ENDED = 1000
MAX_ENDED_SIZE = 128 << 20  # of their results and log messages
RESULT_TIMEOUT = 24 * 3600.0


class Jobs:
    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self._running: dict[Job, Account] = {}
        self._ended: dict[Job, Account] = {}  # in the order in which they ended
        self._expiries: dict[Job, asyncio.TimerHandle] = {}

    def start(
        self,
        server: str,
        attach: AttachAnywhere,
        request: Request,
        answers: list[str],
        wants_logs: bool,
    ) -> Job:
        size = len(request.params["arguments"]) + sum(map(len, answers))
        total = size + _size_of(self._running)
        if len(self._running) >= MAX_RUNNING or total > MAX_RUNNING_SIZE:
            fault = f"{len(self._running)} jobs are running, and there is no room for another"
            raise McpdError(f"{fault}; see: mcpd job ls", "overloaded")
        job = Job(JobRecord(self._new_id(), server, request.params["name"], answers), self._on_end)
        job.start(attach, request, wants_logs)
        self.by_id[job.record.id] = job
        self._running[job] = _account(job, "job {}", job.drop, size)
        return job

    def get(self, id: str) -> Job:
        if id not in self.by_id:
            raise McpdError(
                f"there is no job '{id}'; a result is kept for {RESULT_TIMEOUT / 3600:g} hours "
                "while there is room, and ends with the daemon"
            )
        return self.by_id[id]

    def _new_id(self) -> str:
        """Not a count, or an id from the last daemon would name another job of this one."""
        while True:
            id = f"j{os.urandom(3).hex()}"
            if id not in self.by_id:
                return id

    def _on_end(self, job: Job) -> None:
        self._running.pop(job).set(0)
        record = job.record
        size = sum(map(len, record.logs)) + (len(record.outcome[1]) if record.outcome else 0)
        self._ended[job] = _account(job, "the result of job {}", partial(self._forget, job), size)
        loop = asyncio.get_running_loop()
        self._expiries[job] = loop.call_later(RESULT_TIMEOUT, self._forget, job)
        while len(self._ended) > MAX_ENDED or _size_of(self._ended) > MAX_ENDED_SIZE:
            oldest = next(iter(self._ended))
            if oldest is job:  # A large `max_reply` allows it, so it is kept until the next.
                break
            self._forget(oldest)

    def _forget(self, job: Job) -> None:
        del self.by_id[job.record.id]
        self._ended.pop(job).set(0)
        self._expiries.pop(job).cancel()


def _account(job: Job, what: str, drop: Callable[[], None], size: int) -> Account:
    """Jobs have bounds of their own, and also share the memory budget of the whole daemon."""
    account = Account(Holder(job.record.id), what, drop, may_rest=True)
    account.set(size)
    return account


def _size_of(accounts: dict[Job, Account]) -> int:
    return sum(account.size for account in accounts.values())
