"""The daemon as a systemd user service."""

import os
import pwd
import re
import shlex
from contextlib import suppress
from pathlib import Path

from mcpd.service.manager import Manager, ManagerError, Program, run_tool
from mcpd.wire.errors import EXIT_USAGE, McpdError

_UNIT = """\
[Unit]
Description=mcpd, which keeps MCP servers running

[Service]
# Not notify-reload, which needs systemd 253.
Type=notify
# The colon keeps a $ in a path as it is.
ExecStart=:{command} daemon run
ExecReload=:{command} reload
WorkingDirectory=/
{environment}Restart=on-failure
RestartSec=1
# After a bad config, trying again would not help.
RestartPreventExitStatus=2
WatchdogSec=60
# SIGTERM goes to the daemon alone, which stops its servers in order.
KillMode=mixed
TimeoutStopSec=30
# A server that runs out of memory does not take the others with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""
# systemd takes no quote or backslash in a program's path, but any in an argument.
_THROUGH_SHELL = ["/bin/sh", "-c", 'exec "$0" "$@"']
# Where else drop-ins may be. Of two with the same name, the later folder's counts.
_SYSTEM_FOLDERS = ("/usr/lib/systemd/user", "/usr/local/lib/systemd/user", "/etc/systemd/user")


def _quote(word: str) -> str:
    if not word.isprintable():
        raise McpdError(f"a systemd unit cannot hold {word!r}: it is not printable UTF-8")
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=+-]+", word, re.ASCII):
        return word
    return '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"'))


def _values(unit: str, key: str) -> list[str]:
    """A setting may be given many times, and an empty value discards those before it."""
    runtime = _runtime_folder()
    specifiers = {"%%": "%", "%h": str(Path.home()), "%t": runtime, "%U": str(os.getuid())}
    joined = unit.replace("\\\n", " ")
    values: list[str] = []
    for value in re.findall(rf"^[ \t]*{key}[ \t]*=(.*)", joined, re.MULTILINE):
        if value.strip():
            values.append(re.sub("%.", lambda found: specifiers.get(found[0], ""), value.strip()))
        else:
            values.clear()
    return values


def _assignments(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words if "=" in word)


class Systemd(Manager):
    no_retry_status = EXIT_USAGE

    def __init__(self, name: str) -> None:
        self._unit = f"{name}.service"
        # Not under XDG_CONFIG_HOME: a shell's value is seldom the manager's, and cron has none.
        self.file = Path.home() / ".config/systemd/user" / self._unit
        self._link = self.file.parent / "default.target.wants" / self._unit
        self.logs = f"journalctl --user -u {self._unit}"

    def render(self, program: Program) -> bytes:
        command = program.command
        if re.search(r"""["'\\]""", command[0]):
            command = _THROUGH_SHELL + command
        lines = [f"Environment={_quote('='.join(pair))}\n" for pair in program.environment.items()]
        return _UNIT.format(
            command=" ".join(map(_quote, command)), environment="".join(lines)
        ).encode()

    def read(self) -> Program:
        unit = self._text()
        try:
            command = shlex.split(" ".join(_values(unit, "ExecStart")).removeprefix(":"))[:-2]
            pairs = shlex.split(" ".join(_values(unit, "Environment")))
        except ValueError as error:
            raise McpdError(f"{self.file} or a drop-in: {str(error).lower()}") from None
        if command[:3] == _THROUGH_SHELL:
            command = command[3:]
        return Program(command, _assignments(pairs))

    def variables(self) -> dict[str, str]:
        from mcpd.config.environment import read_env_file  # The module is slow to load.

        variables = self.read().environment
        for value in _values(self._text(), "EnvironmentFile"):
            path = Path(value.removeprefix("-"))  # The dash makes the file optional.
            if path.is_file():
                with suppress(McpdError):  # systemd is more lenient, and so it is no fault.
                    variables |= read_env_file(path)
        return variables

    def own_variables(self) -> dict[str, str]:
        with suppress(ManagerError):
            lines = _systemctl("show-environment").splitlines()
            # systemctl writes a value with special characters as $'...'.
            return _assignments([re.sub(r"=\$'(.*)'$", r"=\1", line) for line in lines])
        return {}

    def _text(self) -> str:
        """The unit, followed by its drop-ins, such as the one that `systemctl edit` writes."""
        from mcpd.config import files  # A start of the daemon does without this slow import.

        drop_ins = {}
        for folder in (*_SYSTEM_FOLDERS, self.file.parent):
            for path in Path(folder, f"{self._unit}.d").glob("*.conf"):
                drop_ins[path.name] = path
        unit = self.file if self.file.exists() else self._link
        parts = [unit, *(drop_ins[name] for name in sorted(drop_ins))]
        return "\n".join(map(files.read_text, parts))

    def is_installed(self) -> bool:
        """A packager's unit counts once the user has enabled it."""
        return super().is_installed() or os.path.exists(self._link)

    def is_enabled(self) -> bool:
        with suppress(ManagerError):
            return _systemctl("is-enabled", self._unit).startswith("enabled")
        return os.path.exists(self._link)

    def pid(self) -> int | None:
        return int(self._show("MainPID") or 0) or None

    def has_failed(self) -> bool:
        return self._show("ActiveState") == "failed"

    def enable(self) -> None:
        # By path, so that a manager whose own folder is elsewhere links to the file.
        _systemctl("enable", str(self.file))
        _systemctl("daemon-reload")

    def start(self) -> None:
        try:
            _systemctl("start", self._unit)
        except ManagerError:
            if not self.has_failed():
                raise
            # systemd allows five starts in ten seconds, and counts those that were asked for too.
            _systemctl("reset-failed", self._unit)
            _systemctl("start", self._unit)

    def restart(self) -> None:
        self._try("reset-failed", self._unit)
        _systemctl("restart", self._unit)

    def remove(self) -> None:
        self._try("stop", self._unit)
        self._try("disable", self._unit)
        self._link.unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)
        self._try("daemon-reload")
        self._try("reset-failed", self._unit)

    def advice(self) -> str | None:
        with suppress(KeyError):
            if os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.getuid()).pw_name}"):
                return None
        return "it ends at your last logout; `loginctl enable-linger` runs it from boot instead"

    def _show(self, name: str) -> str:
        return _systemctl("show", "--value", f"--property={name}", self._unit).strip()

    def _try(self, *words: str) -> None:
        with suppress(ManagerError):
            _systemctl(*words)


def _runtime_folder() -> str:
    return os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"


def _systemctl(*words: str) -> str:
    # systemctl finds the manager by this variable, which cron and MCP hosts do not pass on.
    return run_tool(["systemctl", "--user", *words], {"XDG_RUNTIME_DIR": _runtime_folder()})
