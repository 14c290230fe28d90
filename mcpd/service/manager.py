"""What mcpd needs of a service manager, be it systemd or launchd."""

import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.wire.errors import McpdError

_TOOL_TIMEOUT = 45.0  # A manager allows the daemon less than that for stopping.


class ManagerError(McpdError):
    """The manager is missing or refuses. Unlike a `--timeout`, this may be worked around."""


class Program(NamedTuple):
    """What a service runs: `command` is mcpd's own, without `daemon run`."""

    command: list[str]
    environment: dict[str, str]


class Manager(ABC):
    """One service, as its manager sees it. A step that fails raises ManagerError."""

    file: Path
    logs: str  # The command that shows why it failed.
    no_retry_status: int  # The exit status after which the manager does not start it again.

    @abstractmethod
    def render(self, program: Program) -> bytes:
        """The file's content."""

    @abstractmethod
    def read(self) -> Program:
        """What the file says."""

    def variables(self) -> dict[str, str]:
        """What the service's files put into the daemon's environment. It needs no manager."""
        return self.read().environment

    def own_variables(self) -> dict[str, str]:
        """What the manager gives to every service, as far as it tells."""
        return {}

    def is_installed(self) -> bool:
        return os.path.exists(self.file)

    @abstractmethod
    def is_enabled(self) -> bool:
        """Whether it starts at login."""

    @abstractmethod
    def pid(self) -> int | None:
        """The service's daemon, if it runs. This fails if the manager cannot be reached."""

    @abstractmethod
    def has_failed(self) -> bool: ...

    @abstractmethod
    def enable(self) -> None:
        """Starts nothing yet."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def restart(self) -> None:
        """With the file as it is now."""

    @abstractmethod
    def remove(self) -> None:
        """Stops the service and deletes its files. The manager need not be reachable."""

    def advice(self) -> str | None:
        """What the user may still want to do after an install."""
        return None


def run_tool(words: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    """What `systemctl` or `launchctl` prints. It is found under any PATH."""
    import shutil  # A daemon that only looks whether a service is installed does without.

    program = shutil.which(words[0]) or shutil.which(words[0], path=os.defpath)
    if not program:
        raise ManagerError(f"this machine has no {words[0]}")
    try:
        done = subprocess.run(
            [program, *words[1:]],
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TOOL_TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_TOOL_TIMEOUT:g}s"
    except OSError as error:
        cause = str(error.strerror)
    else:
        if not done.returncode:
            return done.stdout
        cause = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
    raise ManagerError(f"`{shlex.join(words)}` failed: {cause}")
