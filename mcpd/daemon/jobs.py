"""All the jobs of a daemon. What they hold is bounded, since nobody need ever come back for one."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from mcpd.core.task_follower import Request
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.base import AttachAnywhere
from mcpd.daemon.clients.job import Job, JobRecord, RunningJobRecord
from mcpd.daemon.clients.records import PlaceRecord
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.wire.errors import McpdError

MAX_RUNNING = 200
MAX_RUNNING_SIZE = 128 << 20  # A job keeps its arguments until it ends.
MAX_ENDED = 1000
MAX_ENDED_SIZE = 128 << 20  # An ended job keeps its result and its log messages.
RESULT_TIMEOUT = 24 * 3600.0


class JobsRecord(Struct):
    all: list[JobRecord]
    running: dict[str, tuple[RunningJobRecord, int]]  # By id, each with the size of its arguments.


class Jobs:
    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self._running: dict[Job, Account] = {}
        self._ended: dict[Job, Account] = {}  # The first has ended first.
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

    def obstacles(self) -> Iterator[str]:
        for job in self._running:
            yield from job.obstacles()

    def record(self, ledger: Ledger) -> JobsRecord:
        running = {
            job.record.id: (job.record_running(ledger), account.size)
            for job, account in self._running.items()
        }
        return JobsRecord([job.record for job in self.by_id.values()], running)

    def load(self, record: JobsRecord, attacher: Callable[[PlaceRecord], AttachAnywhere]) -> None:
        self.by_id = {each.id: Job(each, self._on_end) for each in record.all}
        for job in sorted(self.by_id.values(), key=lambda each: each.record.ended or 0):
            if job.record.id in record.running:
                running, size = record.running[job.record.id]
                job.go_on(attacher(running.place), running)
                self._running[job] = _account(job, "job {}", job.drop, size)
            else:
                self._keep_result(job)

    def _new_id(self) -> str:
        """Not a count, or an id from the last daemon would name another job of this one."""
        while True:
            id = f"j{os.urandom(3).hex()}"
            if id not in self.by_id:
                return id

    def _on_end(self, job: Job) -> None:
        self._running.pop(job).set(0)
        self._keep_result(job)

    def _keep_result(self, job: Job) -> None:
        record = job.record
        size = sum(map(len, record.logs)) + (len(record.outcome[1]) if record.outcome else 0)
        self._ended[job] = _account(job, "the result of job {}", partial(self._forget, job), size)
        left = RESULT_TIMEOUT - (time.time() - (record.ended or 0))
        self._expiries[job] = asyncio.get_running_loop().call_later(left, self._forget, job)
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
