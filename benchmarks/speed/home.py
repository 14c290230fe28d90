"""A contestant's own HOME, and the processes that run in it."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.sandbox import Sandbox

from .errors import PATIENCE, Failure, excerpt

Word = str | Path


class Finished(NamedTuple):
    output: bytes
    seconds: float


class Home(ExitStack, Sandbox):
    """On leaving, it ends whatever was started in it, daemons included."""

    def __init__(self, programs: Path | None = None) -> None:
        ExitStack.__init__(self)
        # Not in the checkout, whose path may be too long for a socket's address.
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
        Sandbox.__init__(self, Path(folder), programs)
        self.env |= {
            "TMPDIR": folder,
            # These two keep the peers away from the user's keychain.
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.folder}/no-bus",
            "MCP_INSPECTOR_SECRET_STORE": "file",
        }
        self.log = self.folder / "stderr.log"
        self.callback(self.kill_processes)

    def run(self, *command: Word, stdin: bytes = b"", cwd: Path | None = None) -> Finished:
        """Times a command from its start to its exit."""
        # Files, since a daemon that the command starts might hold a pipe open.
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryFile() as errors,
        ):
            os.pwrite(given.fileno(), stdin, 0)
            # `wait(timeout)` polls, and would round the time up.
            watchdog = threading.Timer(PATIENCE, lambda: process.kill())
            watchdog.start()
            try:
                start = time.perf_counter()
                process = subprocess.Popen(
                    command,
                    stdin=given,
                    stdout=output,
                    stderr=errors,
                    env=self.env,
                    cwd=cwd or self.folder,
                )
                status = process.wait()
                seconds = time.perf_counter() - start
            finally:
                watchdog.cancel()
            output.seek(0)
            errors.seek(0)
            if status:
                ending = f"took over {PATIENCE} s" if seconds > PATIENCE else f"exited {status}"
                said = excerpt(errors.read() or output.read())
                raise Failure(f"{Path(command[0]).name} {ending}: {said}")
            return Finished(output.read(), seconds)

    def spawn(
        self, *command: Word, piped: bool = False, pass_fds: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else subprocess.DEVNULL,
                stderr=log,
                env=self.env,
                cwd=self.folder,
                pass_fds=pass_fds,
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process


def cpu_seconds(process: psutil.Process) -> float:
    if sys.platform == "linux":
        # The id that clock_getcpuclockid(3) gives. psutil counts in ticks of 10 ms: too coarse.
        return time.clock_gettime(~process.pid << 3 | 2)
    times = process.cpu_times()
    return times.user + times.system
