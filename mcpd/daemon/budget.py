"""One memory budget for all that the daemon holds on behalf of others.

Whatever keeps bytes that are unread, unfinished or waiting has an `Account`, and says how much it
keeps. A message that passes straight through touches no account. When all the accounts together
are past the budget, the worst of them is dropped, and then the next, until the rest fit.

The worst is not simply the largest, or one legal reply would pay for thirty stalled clients that
each hold a little less. What has stopped moving goes first.
"""

import asyncio
import time
from collections.abc import Callable

MAX_HELD = 256 << 20

_STALL_TIMEOUT = 1.0  # What has not moved for this long is stalled.
_LEAST_WAIT = 0.01  # Among accounts that all move, the size decides.
_TRIFLE = 64 << 10  # Dropping less than this is no help, however long it has been there.
_MAX_TURN = 0.005  # The seconds that dropping may take before others have their turn.

# What Python spends on keeping a shared message, and on each place in a queue, rounded up.
_MESSAGE_OVERHEAD = 200
_REFERENCE_OVERHEAD = 64


class Holder:
    """Whose an account is, in the words of the log, and the server's log if there is one."""

    def __init__(self, name: str, note: Callable[[str], None] | None = None) -> None:
        self.name = name
        self.note = note


class Budget:
    def __init__(self, limit: int = MAX_HELD, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self.total = 0
        self.clock = clock
        self.note: Callable[[str], None] | None = None  # A note goes to the daemon's log.
        self.accounts: set[Account] = set()  # Only those that hold something.
        self._references: dict[int, int] = {}  # How many queues hold a message, by its identity.
        self._is_due = False

    def admit(self, size: int) -> None:
        """Makes room for a message that is legal only because its own limit was raised."""
        self.limit = max(self.limit, 2 * size)

    def add(self, size: int) -> None:
        self.total += size
        if self.total > self.limit:
            self._enforce_soon()

    def hold(self, message: bytes) -> None:
        """Counts a message once, however many queues it is in."""
        references = self._references.get(id(message), 0)
        self._references[id(message)] = references + 1
        if references:
            self.add(_REFERENCE_OVERHEAD)
        else:
            self.add(_REFERENCE_OVERHEAD + _MESSAGE_OVERHEAD + len(message))

    def release(self, message: bytes) -> None:
        self.total -= _REFERENCE_OVERHEAD
        references = self._references.pop(id(message)) - 1
        if references:
            self._references[id(message)] = references
        else:
            self.total -= _MESSAGE_OVERHEAD + len(message)

    def enforce(self) -> None:
        """Drops the worst offenders. It must not be called while a router's output is written."""
        if self.total <= self.limit:
            return
        for account in list(self.accounts):
            account.refresh()
        start = self.clock()
        for account in sorted(self.accounts, key=lambda each: each.offence(start), reverse=True):
            if self.total <= self.limit:
                return
            if account.size:
                self._drop(account)
            if self.clock() > start + _MAX_TURN:
                self._enforce_soon()
                return

    def _enforce_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._enforce_now)

    def _enforce_now(self) -> None:
        self._is_due = False
        self.enforce()

    def _drop(self, account: "Account") -> None:
        holder = account.holder
        text = (
            f"dropped {account.what.format(holder.name)}: it held {account.size:,} bytes, "
            f"and the daemon is past its memory budget of {self.limit >> 20} MiB"
        )
        account.drop()
        account.set(0)
        for note in (self.note, holder.note):
            if note:
                note(text)


BUDGET = Budget()


class Account:
    """Bytes that are kept for one holder. Its owner calls `set`, and `set(0)` at the end."""

    def __init__(
        self,
        holder: Holder,
        what: str,
        drop: Callable[[], None],
        *,
        measure: Callable[[], int] | None = None,
        may_rest: bool = False,
        budget: Budget = BUDGET,
    ) -> None:
        """`drop` frees the bytes. `what` follows "dropped" in the log, with {} for the holder.

        With `measure`, the owner need only report growth: the budget asks again before it drops.
        What `may_rest`, such as a result that waits to be fetched, never counts as stalled.
        """
        self.holder = holder
        self.what = what
        self.drop = drop
        self.size = 0
        self._measure = measure
        self._may_rest = may_rest
        self._budget = budget
        self._counted = 0
        self._moved_at = 0.0

    def set(self, size: int) -> None:
        """For bytes that are this account's alone. Any change counts as movement."""
        if size != self.size:
            self._budget.add(size - self._counted)
            self._counted = size
            self.set_shared(size, has_moved=True)

    def set_shared(self, size: int, *, has_moved: bool) -> None:
        """For messages that the budget has counted through `hold`."""
        if has_moved or not self.size:
            self.moved()
        self.size = size
        if size:
            self._budget.accounts.add(self)
        else:
            self._budget.accounts.discard(self)

    def moved(self) -> None:
        self._moved_at = self._budget.clock()

    def refresh(self) -> None:
        if self._measure:
            self.set(self._measure())

    def offence(self, now: float) -> tuple[bool, float]:
        """Whether it is stalled, and its size weighted by how long it has not moved."""
        wait = 0.0 if self._may_rest else min(now - self._moved_at, _STALL_TIMEOUT)
        is_stalled = wait >= _STALL_TIMEOUT and self.size >= _TRIFLE
        return is_stalled, self.size * (wait + _LEAST_WAIT)
