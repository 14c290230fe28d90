"""Checks that mcpd's files can be written, and are closed to other users."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcpd import paths
from mcpd.cli.doctor.findings import Finding
from mcpd.config import environment, files, folders, loader
from mcpd.config.secrets import Secrets
from mcpd.wire.errors import McpdError

_PROBE_SIZE = 64 << 10  # A few bytes may still fit into a file system that is full.


def check_disk() -> Finding:
    """The check writes, since a quota or a read-only mount does not show in the free space."""
    for folder in (folders.state_folder(), Path(paths.run_folder())):
        existing = next(path for path in (folder, *folder.parents) if os.path.isdir(path))
        try:
            with tempfile.TemporaryFile(dir=existing) as probe:
                probe.write(os.urandom(_PROBE_SIZE))
                probe.flush()
                os.fsync(probe.fileno())
        except OSError as error:
            cure = "make room there, or make it writable; until then logs and recordings are lost"
            return Finding("disk", f"cannot write in {existing}: {error.strerror}", cure)
    return Finding("disk", "logs can be written")


def check_socket_folders() -> Iterator[Finding]:
    addresses = (paths.control_socket(), paths.server_socket("any"))
    for folder in sorted({paths.run_folder(), *map(os.path.dirname, addresses)}):
        try:
            paths.check_private(folder)
        except (McpdError, OSError) as error:
            text, _, cure = str(error).partition("; ")
            yield Finding("permissions", text, cure or "remove it, or set another MCPD_HOME")


def check_permissions(
    folder: Path, saved: dict[str, loader.Saved], variables: dict[str, str]
) -> Iterator[Finding]:
    with_secrets: set[Path] = set()
    for server in saved.values():
        if _holds_a_secret(server):
            with_secrets.add(server.file)
        with suppress(McpdError):  # The check of the server reports that.
            with_secrets.update(environment.env_files(server.settings, variables))
    with_secrets.update((folders.state_folder() / "logins").glob("*.json"))
    for path in sorted(with_secrets):
        if path.is_file():
            yield from _mode(path, 0o077, "holds secrets, and is open to others", "600")
    config_paths = {folder, folder / "config.toml", folder / "servers.d"}
    for path in sorted(config_paths.union(server.file for server in saved.values()) - with_secrets):
        yield from _mode(path, 0o002, "can be changed by anybody", "o-w")
    yield from _mode(folders.state_folder(), 0o077, "holds logs, and is open to others", "700")


def _holds_a_secret(server: loader.Saved) -> bool:
    secrets = Secrets()
    secrets.add_settings(server.settings)
    with suppress(McpdError):
        return secrets.are_in(files.read_text(server.file))
    return False


def _mode(path: Path, forbidden: int, text: str, mode: str) -> Iterator[Finding]:
    if os.path.exists(path) and path.stat().st_mode & forbidden:
        yield Finding("permissions", f"{path} {text}", shlex.join(["chmod", mode, str(path)]))
