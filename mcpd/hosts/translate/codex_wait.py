"""The line that makes Codex wait longer for its servers before a first turn.

Codex waits one second, and goes on without the tools that it lacks by then. The start of the daemon
can use that up. No key of an entry helps: with `required`, one failed server ends the session.
"""

import re

from mcpd.hosts.formats import known
from mcpd.hosts.formats.sources import Source

KEY = "mcp_optional_startup_grace_ms"
_LINE = f"{KEY} = 3000  # Added by `mcpd import`, to leave time for mcpd's start."
# A directive such as `#:schema` counts only at the very top.
_DIRECTIVES = r"(?:#:.*\n)*"


def is_due(source: Source) -> bool:
    """In a project's file, the key would override what the user has chosen."""
    return source.host is known.CODEX and not source.project and KEY not in source.document.data


def added_to(text: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    return re.sub(_DIRECTIVES, lambda found: found[0] + _LINE + newline, text, count=1)


def removed_from(text: str) -> str:
    """A line that the user has changed is the user's."""
    return re.sub(rf"(?m)^{re.escape(_LINE)}\r?\n", "", text)
