"""Checks that the daemon has the groups of the config, and names their members."""

import fnmatch
from collections.abc import Iterator

import msgspec

from mcpd.cli.doctor.findings import Finding
from mcpd.client.connection import Connection
from mcpd.client.dialing import ANSWER_TIMEOUT
from mcpd.config import loader
from mcpd.config.groups import ALL, GroupSettings
from mcpd.wire.errors import McpdError


def check_groups(config: loader.Config, servers: list[str], has_daemon: bool) -> Iterator[Finding]:
    """A pattern that matches nothing is no fault, since an unsaved server may come later."""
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


def _groups_in_daemon() -> dict[str, GroupSettings] | None:
    if not (connection := Connection.existing()):
        return None
    with connection:
        connection.socket.settimeout(ANSWER_TIMEOUT)
        reports = connection.ask("groups/list")["groups"]
    return {report["name"]: msgspec.convert(report, GroupSettings) for report in reports}
