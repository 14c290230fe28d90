"""Says how an imported server is shared, and where an earlier import falls short."""

import os
from collections.abc import Iterable
from contextlib import suppress

from mcpd.config import environment, loader, sharing
from mcpd.config.settings import Settings
from mcpd.hosts.formats import known
from mcpd.hosts.importer.saved import SavedFile
from mcpd.wire.errors import McpdError


def describe_sharing(settings: Settings, variables: Iterable[str]) -> str:
    """`variables` are those that the server takes from its host."""
    if settings.share == "none":
        how = "one process for each client"
    elif settings.share == "cwd" or (settings.share == "auto" and _follows_client(settings)):
        how = "one process for each directory"
    else:
        how = "shared"
    names = ", ".join(variables)
    if names and settings.share == "auto":
        how += f" while clients agree on {names}"
    return f"{how}, {_where(settings)}"


def _follows_client(settings: Settings) -> bool:
    return not settings.url and sharing.directory_is_clients(settings)


def _where(settings: Settings) -> str:
    if settings.url:
        return "runs remotely"
    if settings.share == "cwd":
        return "runs in its host's directory"
    if settings.cwd:
        return f"runs in {settings.cwd}"
    if settings.share == "none" or (settings.share == "auto" and _follows_client(settings)):
        return "runs in its host's directory"
    if settings.share == "auto" and any(sharing.relative_words(settings)):
        return "runs in your home directory, or in its host's if an argument is a path there"
    return "runs in your home directory"


def is_earlier_import(name: str, server: loader.Saved) -> bool:
    """Whether the first release imported it, and nobody has chosen its `share` since."""
    with suppress(McpdError):
        file = SavedFile(server.file, name)
        is_unchosen = "share" not in file.table and server.settings.share == "all"
        return bool(file.version1_checksum) and is_unchosen
    return False


def difference_under_auto(settings: Settings) -> str | None:
    """What an import of today would do differently, as far as the settings show it."""
    if sharing.directory_is_clients(settings):
        return "its relative path starts in your home directory, not in the host's project"
    for host in (known.COPILOT, known.QWEN):
        folder = os.path.realpath(host.user_paths()[0].parent)
        if settings.cwd and os.path.realpath(settings.cwd) == folder:
            return f"it runs in the settings folder of {host.title}, not in the host's project"
    names = [
        name
        for name in sorted(sharing.variables_used(settings))
        if name not in environment.BASE_VARIABLES
    ]
    if names:
        return f"it takes {', '.join(names)} from the daemon, not from the host"
    return None
