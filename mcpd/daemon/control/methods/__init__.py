"""The control methods. Importing a module registers those in it."""

from mcpd.daemon.control.methods import (
    capture,
    daemon,
    definitions,
    groups,
    jobs,
    logins,
    panes,
    servers,
    settings,
    tools,
)

__all__ = [
    "capture",
    "daemon",
    "definitions",
    "groups",
    "jobs",
    "logins",
    "panes",
    "servers",
    "settings",
    "tools",
]
