"""A HOME of its own, for the tests, the benchmark, and the chaos and soak runs."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import tomli_w

MCPD = str(Path(sys.executable).with_name("mcpd"))

_KILL_TIMEOUT = 30


class Sandbox:
    """An environment that leads nowhere outside `folder`, and the processes that run in it."""

    def __init__(self, folder: Path, programs: Path | None = None) -> None:
        """`programs` comes first on PATH."""
        self.folder = folder
        self.home = folder / "mcpd"
        (folder / "home").mkdir()
        path = os.environ["PATH"]
        if programs:
            path = f"{programs}{os.pathsep}{path}"
        self.env = {
            "HOME": str(folder / "home"),
            "MCPD_HOME": str(self.home),
            "PATH": path,
            "LANG": "C.UTF-8",
        }

    def configure(self, **servers: Mapping[str, object]) -> None:
        self.home.mkdir(exist_ok=True)
        (self.home / "config.toml").write_text(tomli_w.dumps({"servers": servers}))

    def processes(self) -> list[psutil.Process]:
        """A daemon leaves its parent, but keeps this HOME, which nothing else has."""
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if pid != os.getpid() and _has_home(pid, self.env["HOME"]):
                    found.append(psutil.Process(pid))
        return found

    def daemons(self) -> list[psutil.Process]:
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if "daemon run" in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill_processes(self) -> None:
        deadline = time.monotonic() + _KILL_TIMEOUT
        while (left := self.processes()) and time.monotonic() < deadline:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)


def _has_home(pid: int, home: str) -> bool:
    if sys.platform == "linux":  # Every test asks this of every process, and psutil is slow at it.
        with open(f"/proc/{pid}/environ", "rb", 0) as file:
            return os.fsencode(f"\0HOME={home}\0") in b"\0" + file.read()
    return psutil.Process(pid).environ().get("HOME") == home


def peak_mebibytes(process: psutil.Process) -> float:
    """The most memory that it has had. Only Linux keeps that, so elsewhere it is the present."""
    if sys.platform == "linux":
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return process.memory_info().rss / (1 << 20)
