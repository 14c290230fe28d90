"""Checks the daemon, its service and its groups, and finds the variables that it has."""

import fnmatch
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import psutil

from mcpd.cli.doctor.findings import Finding, Report
from mcpd.client.connection import ask_if_running, update_command
from mcpd.client.dialing import ANSWER_TIMEOUT
from mcpd.config import loader
from mcpd.config.groups import ALL, GroupSettings
from mcpd.service import installed
from mcpd.service.manager import Manager, ManagerError
from mcpd.version import VERSION
from mcpd.wire.errors import McpdError


def ask(method: str, **params: object) -> Report | None:
    """The result of a control method, or None if no daemon runs."""
    report: Report | None = ask_if_running(ANSWER_TIMEOUT, method, **params)
    return report


def check_version(info: Report | None) -> Finding:
    if not info:
        return Finding("daemon", "not running; it starts on demand")
    if info["version"] != VERSION:
        text = f"it is version {info['version']}, and this command is {VERSION}"
        return Finding("daemon", text, update_command(info["api"]))
    return Finding("daemon", f"running, pid {info['pid']}")


def variables_of(info: Report | None, manager: Manager) -> dict[str, str]:
    """The environment of the daemon that runs, or else of the one that would be started.

    What the daemon lacks would come from the client that starts a server, such as this shell.
    """
    variables = dict(os.environ)
    if info:
        with suppress(psutil.Error, OSError, SystemError):
            variables |= psutil.Process(info["pid"]).environ()
        return variables | {"PATH": info["path"]}
    if manager.is_installed():
        variables |= manager.own_variables() | installed.variables()
    return variables


def check_service(manager: Manager, info: Report | None) -> Finding:
    def finding(text: str, cure: str | None = None) -> Finding:
        return Finding("service", text, cure)

    if not manager.is_installed():
        return finding("not installed; `mcpd service install` runs mcpd at login")
    try:
        program = next(iter(manager.read().command), "nothing")
    except McpdError as error:
        return finding(str(error), "mcpd service install")
    if not shutil.which(program):
        return finding(f"{manager.file} runs {program}, which is gone", "mcpd service install")
    if not manager.is_enabled():
        return finding("installed, not enabled; `mcpd service install` enables it")
    try:
        pid, has_failed = manager.pid(), manager.has_failed()
    except ManagerError as error:
        return finding(str(error), "log in, or: loginctl enable-linger; or: mcpd service uninstall")
    if info and info["pid"] != pid:
        return finding("the daemon that runs is not the service's", "mcpd service install")
    if has_failed:
        return finding("it has failed", f"see `{manager.logs}`, then: mcpd service install")
    return finding(f"enabled, {'running' if pid else 'stopped'}")


def check_groups(config: loader.Config, servers: list[str], has_daemon: bool) -> Iterator[Finding]:
    """A pattern that matches nothing is no fault, since an unsaved server may come later."""
    in_daemon: dict[str, GroupSettings] | None
    try:
        in_daemon = _groups_in_daemon() if has_daemon else config.groups
    except (McpdError, OSError):
        in_daemon = None
    for name in sorted((config.groups.keys() | (in_daemon or {}).keys()) - {ALL}):
        subject, group = f"group {name}", config.groups.get(name)
        if in_daemon is None:
            yield Finding(subject, "the daemon does not report on groups", "mcpd daemon restart")
        elif not group or in_daemon.get(name) != group:
            yield Finding(subject, "the daemon has an older config", "mcpd reload")
        else:
            text = ", ".join(group.members_among(set(servers))) or "no members"
            unmatched = [each for each in group.servers if not fnmatch.filter(servers, each)]
            if unmatched:
                text += f"; no server matches {', '.join(unmatched)}"
            yield Finding(subject, text)


def _groups_in_daemon() -> dict[str, GroupSettings]:
    reports = (ask("groups/list", cwd=None) or {}).get("groups", [])
    return {report["name"]: msgspec.convert(report, GroupSettings) for report in reports}
