"""A child process and its three pipes.

A `Child` is only a pid and descriptors, so it stays good if the daemon replaces its own program. A
`Process` puts a child on the event loop, and reports its death once, after its last output. A child
is dead when it has exited, or when it has closed its stdin or stdout and so cannot serve any more.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import ClassVar

import msgspec

from mcpd.daemon import background
from mcpd.daemon.budget import Holder
from mcpd.daemon.io.pipes import Reader, Writer
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Lines, Unfinished

MAX_LOG_LINE = 1 << 20
_EXIT_AFTER_PIPE = 0.25  # A closed pipe is mostly the first sign of an exit, which says more.
_SIGNAL_OFFSET = 128  # A wrapper exits with this plus the signal that has killed its command.


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"


class Child(msgspec.Struct, frozen=True):
    """A process that leads a session of its own, and the daemon's ends of its pipes."""

    pid: int
    stdin: int
    stdout: int
    stderr: int
    is_wrapped: bool = False  # The pid is that of a sandbox, which exits when its server does.

    def discard(self) -> None:
        """Ends a child that never became a `Process`. The call blocks."""
        for descriptor in (self.stdin, self.stdout, self.stderr):
            os.close(descriptor)
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):
            os.waitpid(self.pid, 0)


class PipesRecord(msgspec.Struct):
    """What is on its way through a child's pipes, and no longer or not yet in them."""

    stdin: list[bytes]
    stdout: Unfinished
    stderr: Unfinished


def with_pipes(spawn: Callable[[Sequence[int]], int], is_wrapped: bool = False) -> Child:
    """`spawn` gets the child's ends of stdin, stdout and stderr, and returns its pid."""
    ours, theirs = [], []
    with ExitStack() as always, ExitStack() as on_failure:
        for is_input in (True, False, False):
            reading, writing = os.pipe()
            ours.append(writing if is_input else reading)
            theirs.append(reading if is_input else writing)
            on_failure.callback(os.close, ours[-1])
            always.callback(os.close, theirs[-1])
        pid = spawn(theirs)
        on_failure.pop_all()
    stdin, stdout, stderr = ours
    return Child(pid, stdin, stdout, stderr, is_wrapped)


async def check_directory(cwd: str) -> None:
    if not await background.in_one_thread(("is a folder", cwd), partial(os.path.isdir, cwd)):
        raise McpdError(f"its directory {cwd} does not exist")


async def start_child(program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> Child:
    """Works in a thread, since a start returns only when the system has loaded the program."""
    await check_directory(cwd)

    def spawn(pipes: Sequence[int]) -> int:
        stdin, stdout, stderr = pipes
        started = subprocess.Popen(
            argv, 0, program, stdin, stdout, stderr, cwd=cwd, env=env, start_new_session=True
        )
        started.returncode = 0  # Otherwise `subprocess` would collect the child's status itself.
        return started.pid

    try:
        return await background.in_thread(partial(with_pipes, spawn), undo=Child.discard)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        # The system says the same of a missing interpreter as of a missing program.
        if isinstance(error, FileNotFoundError) and await background.in_thread(
            partial(os.path.exists, program)
        ):
            cause = "the interpreter that its first line names is missing"
        raise McpdError(f"cannot run {program}: {cause}") from None


class Process:
    _unreaped: ClassVar[set["Process"]] = set()

    def __init__(
        self,
        child: Child,
        holder: Holder,
        *,
        limit: int,
        on_stdout: Callable[[Lines], None],
        on_stderr: Callable[[Lines], None],
        on_drained: Callable[[], None],
        on_death: Callable[[str], None],
    ) -> None:
        self.child = child
        self._status: int | None = None
        self._on_death: Callable[[str], None] | None = on_death
        self._open = {child.stdin, child.stdout, child.stderr}
        self.stdin = Writer(
            child.stdin,
            holder,
            on_drained=on_drained,
            on_broken=partial(self._on_pipe_closed, "stdin"),
            on_dropped=partial(self._die, "reads too little of its input"),
        )
        self.stdout = Reader(
            child.stdout, limit, holder, on_stdout, partial(self._on_pipe_closed, "stdout")
        )
        self.stderr = Reader(child.stderr, MAX_LOG_LINE, holder, on_stderr, lambda: None)
        self._unreaped.add(self)
        # The child may have exited before the loop came to know of it.
        asyncio.get_running_loop().call_soon(self._check_for_exit)

    def record(self) -> PipesRecord:
        stdout, stderr = self.stdout.framer, self.stderr.framer
        return PipesRecord(self.stdin.record(), stdout.record(), stderr.record())

    def load(self, record: PipesRecord) -> None:
        self.stdin.write_all(record.stdin)
        self.stdout.load(record.stdout)
        self.stderr.load(record.stderr)

    @classmethod
    def reap(cls) -> None:
        """Handles SIGCHLD. An exit counts at once, even if a grandchild keeps the pipes open."""
        for process in list(cls._unreaped):
            process._check_for_exit()

    def _check_for_exit(self) -> None:
        if (status := self.status) is not None:
            self._unreaped.discard(self)
            self._die(describe_exit(status))

    @property
    def status(self) -> int | None:
        """None while the child runs, and negative if a signal has killed it."""
        if self._status is None:
            pid, outcome = os.waitpid(self.child.pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(outcome)
                if self.child.is_wrapped and 0 < self._status - _SIGNAL_OFFSET < signal.NSIG:
                    self._status = _SIGNAL_OFFSET - self._status
        return self._status

    def _on_pipe_closed(self, pipe: str) -> None:
        asyncio.get_running_loop().call_later(_EXIT_AFTER_PIPE, self._die, f"closed its {pipe}")

    def _die(self, how: str) -> None:
        on_death, self._on_death = self._on_death, None
        if on_death:
            self.stderr.drain()
            self.stdout.drain()
            on_death(how if self.status is None else describe_exit(self.status))

    def close_stdin(self) -> None:
        self.stdin.close()
        self._close_pipes({self.child.stdin})

    def close(self) -> None:
        self._on_death = None
        self.stderr.drain()
        self.stdin.close()
        self.stdout.close()
        self.stderr.close()
        self._close_pipes(self._open)

    def _close_pipes(self, descriptors: set[int]) -> None:
        for descriptor in self._open & descriptors:
            self._open.remove(descriptor)
            os.close(descriptor)
