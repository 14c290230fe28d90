"""Takes mcpd out of the hosts' configs, and finds and deletes the files that mcpd has written."""

import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from mcpd import paths
from mcpd.cli import output
from mcpd.cli.ui import overflow
from mcpd.config import files, folders, loader
from mcpd.hosts.importer import rewrites
from mcpd.wire.errors import McpdError

_HEADINGS = ("# Saved by `mcpd add`", "# Written by `mcpd import`", "# Imported from a host's")

# MCPD_HOME may be a folder that holds other things, and on macOS the config is in the state folder.
# So a purge goes by the names that this release and the earlier ones write. Where a user's file may
# have such a name too, it must also begin as mcpd's do. `_ANY` is for the names that tell.
_ANY = b""
_LOG = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \w+: "
_HEX = "[0-9a-f]"
_DRAFTS = (files.DRAFTS, ".draft-????????")  # The second is the form of 0.1.0 and 0.2.0.
_IN_STATE = {
    **dict.fromkeys(("daemon.log", "daemon.log.[1-9]", "logs/*.log", "logs/*.log.[1-9]"), _LOG),
    **dict.fromkeys(("recordings/*.jsonl", "recordings/*.jsonl.[1-9]"), rb'\{"seq":\d+,"time":'),
    **{place + draft: _ANY for place in ("", "*/", "cache/*/") for draft in _DRAFTS},
    **{f"output/{pattern}": _ANY for pattern in overflow.FILE_PATTERNS},
    **{f"cache/*/{kind}-{_HEX * 24}*.json": _ANY for kind in ("lists", "era", "lessons")},
    "cache/*/handshake.json": rb'\{"modern":',
    "cache/*.json": rb'\{"fingerprint":\d+,"snapshot":',
    **dict.fromkeys(("serve-token", ".serve-token.*"), rb"[\w-]{43}\n\Z"),
    "logins/*.json": rb'\{"version": ?\d+, ?"logins":',
    "accepted/*.json": rb'\{"version": ?\d+, ?"accepted":',
    "history/*": rb"\n# \d{4}-\d\d-\d\d .*\n\+",
    "search/model.json": rb'\{"version":\d+,"folder":',
    "search/vectors.npz": rb"(?s)PK.*keys\.npy",
    f"projects/{_HEX * 24}": _ANY,
}
_IN_RUN = {
    **dict.fromkeys(("daemon.lock", "handover.lock", "control.sock", "servers/*.sock"), rb"\Z"),
    "processes/*.json": rb'\{"marker":',
    **{f"*/{draft}": _ANY for draft in _DRAFTS},
}
_HEAD_SIZE = 100


def undo_rewrites(records: list[Path]) -> bool:
    """Returns whether all files could be read and written. A fault holds up no other file."""
    has_worked = True
    for record in records:
        try:
            _undo(record)
        except McpdError as error:
            output.complain(f"{error}\nThat file is not restored. Its backup is in {record.parent}")
            has_worked = False
    return has_worked


def _undo(record: Path) -> None:
    file = rewrites.file_of(record)
    if not os.path.lexists(file):
        output.note(f"{file} is gone. In case it comes back, its backup stays in {record.parent}")
        return
    undone = rewrites.undo(record)
    if undone.restored:
        output.note(f"Restored {', '.join(dict.fromkeys(undone.restored))} in {file}.")
    for name, backup in undone.left.items():
        output.note(f"{name} was changed or removed since, and stays so; see {backup}")
    for name in undone.still_connected:
        output.note(f"A remote entry has no place for a variable; take that of {name} out first.")


def warn_of_entries(removed: Collection[str]) -> None:
    """A host whose entry needs a removed server would only say that it has failed to start."""
    for name, entries in rewrites.rewritten_entries(folders.state_folder()).items():
        for entry in entries if name in removed else ():
            output.complain(
                f"the entry {entry.name} in {entry.file} still needs {name}; delete that entry, "
                f"or give it its command back: {rewrites.import_command(entry)} --undo"
            )


class OwnFiles:
    """What mcpd has written. The folders are looked up once, since deleting changes the answer."""

    def __init__(self) -> None:
        self.config, self.state = folders.config_folder(), folders.state_folder()
        self.backups = rewrites.backup_folder(self.state)
        self._run = Path(paths.run_folder())

    def listing(self) -> list[Path]:
        """All but the backups, which each undo deletes once it no longer needs them."""
        saved = filter(_is_saved_by_mcpd, sorted(self.config.glob("servers.d/*.toml")))
        drafts = [path for draft in _DRAFTS for path in self.config.glob(f"servers.d/{draft}")]
        own = {*_matching(self.state, _IN_STATE), *_matching(self._run, _IN_RUN)}
        # A server writes what it likes into its home, so its log must vouch for that folder.
        homes = _matching(self.state, {"homes/*": _ANY})
        own.update(home for home in homes if folders.log_file(self.state, home.name) in own)
        marks = _matching(self.state, {"search/model/.cache/huggingface": _ANY})
        own.update(mark.parents[1] for mark in marks)  # `find --setup` has downloaded that model.
        found = [*saved, *drafts, *_gathered(self.state, own), *_gathered(self._run, own)]
        return found + list(filter(os.path.lexists, self.folder_memory))

    @property
    def folder_memory(self) -> list[Path]:
        """The file that says where the folders are. With MCPD_HOME there is none."""
        return [] if paths.custom_home() else [Path(paths.base_folder(), "folders.json")]

    def strangers(self) -> list[Path]:
        """After a purge, what is in the state folder that mcpd did not write."""
        known = (self.backups, self.config / "servers.d", self.config / "config.toml")
        return [path for path in sorted(self.state.glob("*")) if path not in known]

    def delete_empty_folders(self) -> None:
        base, of_hosts = Path(paths.base_folder()), self.backups.glob("*")
        in_state = [*_IN_STATE, "homes/*", "search/model/*"]
        emptied = [*_subfolders(self.state, in_state), *_subfolders(self._run, _IN_RUN)]
        for folder in (
            *emptied,
            *of_hosts,
            self.backups,
            self.state,
            self._run,
            self.config / "servers.d",
            self.config,
            base,
        ):
            with suppress(OSError):
                folder.rmdir()


def _matching(folder: Path, beginnings: dict[str, bytes]) -> Iterator[Path]:
    """A link is the user's, and leads away."""
    real = Path(os.path.realpath(folder))
    for pattern, beginning in beginnings.items():
        for path in folder.glob(pattern):
            is_linked = os.path.realpath(path) != str(real / path.relative_to(folder))
            if not is_linked and _begins_with(path, beginning):
                yield path


def _subfolders(folder: Path, patterns: Collection[str]) -> list[Path]:
    """Those in which mcpd keeps files, the innermost first."""
    names = {os.path.dirname(pattern) for pattern in patterns} - {"", "*"}
    return sorted(_matching(folder, dict.fromkeys(names, _ANY)), reverse=True)


def _begins_with(path: Path, beginning: bytes) -> bool:
    """A socket has no content. Nor has a file that mcpd has made on a disk that was full."""
    if beginning == _ANY or path.is_socket():
        return True
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
        return not head or bool(re.match(beginning, head))
    return False


def _gathered(folder: Path, own: set[Path]) -> Iterator[Path]:
    """The own paths in a folder, in order. A subfolder that holds nothing else is given whole."""
    for path in sorted(folder.glob("*")):
        if path in own:
            yield path
        elif any(path in each.parents for each in own):
            inside = list(_gathered(path, own))
            yield from [path] if inside == sorted(path.glob("*")) else inside


def _is_saved_by_mcpd(path: Path) -> bool:
    """A file to which the user has added another server is the user's."""
    if path.is_symlink() or not path.is_file():
        return False
    with suppress(McpdError, ValueError):
        text = files.read_text(path)
        servers = tomllib.loads(text).get("servers")
        if not isinstance(servers, dict) or list(servers) != [path.stem]:
            return False
        has_heading = any(line.startswith(_HEADINGS) for line in text.splitlines())
        return has_heading or loader.is_added_by_first_release(text, path.stem)
    return False


def delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    # A server's own home may hold folders that are closed to writing, as Go's cache does.
    for parent, names, _ in os.walk(path):
        for folder in (Path(parent, name) for name in names):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
