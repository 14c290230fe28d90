"""A child process and its three pipes."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, ClassVar

from mcpd.daemon import background
from mcpd.daemon.budget import Holder
from mcpd.daemon.io.pipes import Lines, Reader, Writer
from mcpd.daemon.upstream.stdio.tree import Tree
from mcpd.wire.errors import McpdError

_MAX_LOG_LINE = 1 << 20
_MAX_OUTPUT = 2 << 20  # No variable can be as long.
_EXIT_AFTER_PIPE = 0.25  # A closed pipe is mostly the first sign of an exit, which says more.


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"


async def start_child(
    program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """In a thread, since a start returns only when the system has loaded the program."""
    if not await background.in_one_thread(("is a folder", cwd), partial(os.path.isdir, cwd)):
        raise McpdError(f"its directory {cwd} does not exist")
    pipe = subprocess.PIPE

    def start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv, 0, program, pipe, pipe, pipe, cwd=cwd, env=env, start_new_session=True
        )

    try:
        return await background.in_thread(start, undo=_kill)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        # The system says the same of a missing interpreter as of a missing program.
        if isinstance(error, FileNotFoundError) and await background.in_thread(
            partial(os.path.exists, program)
        ):
            cause = "the interpreter that its first line names is missing"
        raise McpdError(f"cannot run {program}: {cause}") from None


def _kill(child: subprocess.Popen[bytes]) -> None:
    with child, suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)


class Process:
    _unreaped: ClassVar[set["Process"]] = set()

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        holder: Holder,
        *,
        limit: int,
        on_stdout: Callable[[Lines], None],
        on_stderr: Callable[[Lines], None],
        on_drained: Callable[[], None],
        on_death: Callable[[str], None],
    ) -> None:
        self._child = child
        self.pid = self._child.pid
        self._on_death: Callable[[str], None] | None = on_death
        self._files: list[IO[bytes]] = [
            f for f in (self._child.stdin, self._child.stdout, self._child.stderr) if f
        ]
        stdin, *self.outputs = (file.fileno() for file in self._files)
        self.stdin = Writer(
            stdin,
            holder,
            on_drained=on_drained,
            on_broken=partial(self._on_pipe_closed, "stdin"),
            on_dropped=partial(self._die, "reads too little of its input"),
        )
        self.stdout = Reader(
            self.outputs[0], limit, holder, on_stdout, partial(self._on_pipe_closed, "stdout")
        )
        self._stderr = Reader(self.outputs[1], _MAX_LOG_LINE, holder, on_stderr, lambda: None)
        self._unreaped.add(self)
        # It may have exited before the loop came to know of it.
        asyncio.get_running_loop().call_soon(self._check_for_exit)

    @classmethod
    def reap(cls) -> None:
        """For SIGCHLD: an exit counts at once, even if a grandchild keeps the pipes open."""
        for process in list(cls._unreaped):
            process._check_for_exit()

    def _check_for_exit(self) -> None:
        if (status := self.status) is not None:
            self._unreaped.discard(self)
            self._die(describe_exit(status))

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def _on_pipe_closed(self, pipe: str) -> None:
        asyncio.get_running_loop().call_later(_EXIT_AFTER_PIPE, self._die, f"closed its {pipe}")

    def _die(self, how: str) -> None:
        on_death, self._on_death = self._on_death, None
        if on_death:
            self._stderr.drain()
            self.stdout.drain()
            on_death(how if self.status is None else describe_exit(self.status))

    def close_stdin(self) -> None:
        self.stdin.close()
        self._files[0].close()

    def close(self) -> None:
        self._on_death = None
        self._stderr.drain()
        self.close_stdin()
        self.stdout.close()
        self._stderr.close()
        for file in self._files:
            file.close()


async def output_of(command: str, cwd: str, env: Mapping[str, str]) -> str:
    """What a shell command prints, without the last newline."""
    output = bytearray()
    errors: Lines = []
    ended = asyncio.Event()

    def collect(lines: Lines) -> None:
        for line in lines:
            if isinstance(line, bytes) and len(output) < _MAX_OUTPUT:
                output.extend(line + b"\n")

    def keep_last(lines: Lines) -> None:
        errors[:] = lines[-1:]

    process = Process(
        await start_child("/bin/sh", ["sh", "-c", command], cwd, env),
        Holder("an env_command"),
        limit=_MAX_LOG_LINE,
        on_stdout=collect,
        on_stderr=keep_last,
        on_drained=lambda: None,
        on_death=lambda how: ended.set(),
    )
    process.close_stdin()
    # It gets no marker: an agent that it starts, such as gpg's, is meant to stay.
    tree = Tree.of("unmarked", process.pid, [])
    tree.remember()
    try:
        await ended.wait()
        while (status := process.status) is None:  # it closed its stdout first
            await asyncio.sleep(0.05)
    finally:
        if process.status is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        process.close()
        tree.forget()
    if status:
        cause = describe_exit(status)
        if errors and isinstance(errors[0], bytes):
            cause += f": {errors[0].decode('utf-8', 'replace')}"
        raise McpdError(cause)
    return os.fsdecode(bytes(output)).rstrip("\r\n")
