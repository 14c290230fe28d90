"""The daemon as a launchd agent, on macOS."""

import os
import plistlib
import re
import time
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from mcpd.service.manager import Manager, ManagerError, Program, run_tool
from mcpd.wire.errors import McpdError

_EXIT_TIMEOUT = 30
_LOAD_TIMEOUT = 5.0
_POLL = 0.1


class Launchd(Manager):
    # launchd can only tell success from failure, and would retry a bad config for ever.
    no_retry_status = 0

    def __init__(self, name: str) -> None:
        self._label = name
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{name}"
        self.file = Path.home() / "Library/LaunchAgents" / f"{name}.plist"
        self.logs = f"launchctl print {self._target}"

    def render(self, program: Program) -> bytes:
        agent = {
            "Label": self._label,
            "ProgramArguments": [*program.command, "daemon", "run"],
            "EnvironmentVariables": program.environment,
            "WorkingDirectory": "/",
            "RunAtLoad": True,
            # `Crashed` would miss an exit with an error status, and SIGKILL.
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _EXIT_TIMEOUT,
            "ProcessType": "Interactive",  # Otherwise its CPU and I/O are throttled.
        }
        try:
            return plistlib.dumps(agent)
        except ValueError:
            raise McpdError("a launchd agent cannot hold a path that is not printable") from None

    def read(self) -> Program:
        try:
            agent = plistlib.loads(self.file.read_bytes())
            return Program(agent["ProgramArguments"][:-2], agent.get("EnvironmentVariables", {}))
        except (OSError, ValueError, ExpatError, KeyError, TypeError):
            raise McpdError(f"{self.file} cannot be read as a launchd agent") from None

    def is_enabled(self) -> bool:
        with suppress(ManagerError):
            disabled = rf'"{re.escape(self._label)}" => (disabled|true)'
            return not re.search(disabled, _launchctl("print-disabled", self._domain))
        return self.is_installed()

    def pid(self) -> int | None:
        _launchctl("print", self._domain)  # There is no domain without a graphical login.
        found = re.search(r"^\s*pid = (\d+)", self._report() or "", re.MULTILINE)
        return int(found[1]) if found else None

    def has_failed(self) -> bool:
        return not self.pid() and bool(re.search(r"last exit code = [1-9]", self._report() or ""))

    def enable(self) -> None:
        _launchctl("enable", self._target)

    def start(self) -> None:
        if self._report() is None:
            self._load()
        else:
            _launchctl("kickstart", self._target)

    def restart(self) -> None:
        self._unload()  # launchd reads the file only when it loads it.
        self._load()

    def remove(self) -> None:
        self._unload()
        self.file.unlink(missing_ok=True)

    def _load(self) -> None:
        """For a moment after an agent was unloaded, launchd refuses it with an I/O error."""
        deadline = time.monotonic() + _LOAD_TIMEOUT
        while True:
            try:
                _launchctl("bootstrap", self._domain, str(self.file))
                return
            except ManagerError:
                if self._report() is not None:
                    return  # Another command has loaded it.
                _launchctl("print", self._domain)  # Without a graphical login, waiting is no use.
                if time.monotonic() > deadline:
                    raise
            time.sleep(_POLL)

    def _unload(self) -> None:
        """`bootout` returns while the agent is still on its way out, so this waits for it."""
        with suppress(ManagerError):
            _launchctl("bootout", self._target)
        deadline = time.monotonic() + _EXIT_TIMEOUT + _LOAD_TIMEOUT
        while self._report() is not None and time.monotonic() < deadline:
            time.sleep(_POLL)

    def _report(self) -> str | None:
        """None if the agent is not loaded."""
        with suppress(ManagerError):
            return _launchctl("print", self._target)
        return None


def _launchctl(*words: str) -> str:
    return run_tool(["launchctl", *words])
