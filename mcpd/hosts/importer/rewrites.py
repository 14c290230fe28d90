"""Points a host's entries at `mcpd connect`, and back.

Each rewrite leaves a backup and a record under the state folder. The record has the pieces of text
that changed. An undo puts those back where it still finds them, which restores the very bytes, and
edits the entries' values where it does not.
"""

import hashlib
import os
import shlex
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from mcpd import paths
from mcpd.config import files
from mcpd.config.toml_editor import Keys, with_value
from mcpd.hosts.formats import sources
from mcpd.hosts.formats.document import Document, dig
from mcpd.hosts.formats.sources import Entry, Source
from mcpd.hosts.translate.connect_entry import Target, connected, disconnected
from mcpd.hosts.translate.entries import connected_to
from mcpd.wire.errors import McpdError

Entries = dict[Keys, dict[str, Any]]


class _Rewrite(Struct):
    backup: str
    env_key: str
    servers: list[tuple[Keys, str]]
    pieces: list[tuple[str, str]]  # Each is a stretch of text, before and after.
    passed: dict[str, dict[str, str]] = {}  # For each server, the variables that its entry gained.


class _Record(Struct):
    version: Literal[1]
    file: str
    rewrites: list[_Rewrite]


class Undone(Struct):
    restored: list[str]
    left: dict[str, Path]  # The entries that were changed or removed since, with their backups.
    still_connected: list[str]  # Those of them that still run `mcpd connect`.


def backup_folder(state: Path) -> Path:
    return state / "imports"


def record_of(host_file: Path, state: Path) -> Path:
    return backup_folder(state) / paths.digest(str(host_file)) / "rewrites.json"


def records(state: Path) -> list[Path]:
    """One record for each rewritten file. The file's backups lie beside it."""
    return sorted(backup_folder(state).glob("*/rewrites.json"))


def file_of(record_file: Path) -> Path:
    return Path(_read_record(record_file).file)


def unfinished(state: Path) -> list[Path]:
    """The records that an undo has left, but for those whose file is gone."""
    found = records(state)
    for record_file in records(state):
        with suppress(McpdError):
            if not os.path.lexists(file_of(record_file)):
                found.remove(record_file)
    return found


def rewritten_entries(state: Path) -> dict[str, list[Entry]]:
    """The entries that a rewrite has pointed at a server, and that still use it, by its name."""
    found: dict[str, list[Entry]] = {}
    for record_file in records(state):
        with suppress(McpdError):
            steps = _read_record(record_file).rewrites
            names = [name for step in steps for _, name in step.servers]
            for entry in sources.identify(Document(file_of(record_file))).entries():
                name = connected_to(entry.value)
                if name and name in names:
                    found.setdefault(name, []).append(entry)
    return found


def import_command(entry: Entry) -> str:
    """The `mcpd import` that reads this entry's file, from any directory."""
    is_users_file = entry.file in entry.host.user_paths()
    return shlex.join(["mcpd", "import", entry.host.name if is_users_file else str(entry.file)])


def is_committed(source: Source) -> bool:
    """Whether git tracks this project's file, so that a rewrite would reach other machines."""
    return bool(source.project) and files.is_in_git(source.document.path)


def _read_record(file: Path, host_file: Path | None = None) -> _Record:
    cure = "restore the host's file from a backup in the same folder"
    return files.read_record(file, _Record, cure) or _Record(1, str(host_file), [])


def rewrite(source: Source, targets: Mapping[Keys, Target], state: Path) -> Path | None:
    """Returns the backup, or None if every entry is as it should be already."""
    document = source.document
    wanted: Entries = {}
    for keys, target in targets.items():
        entry = dig(document.data, *keys)
        changed = connected(entry, target, source.host)
        if changed != entry:
            wanted[keys] = changed
    if not wanted:
        return None
    if not document.path.is_file():
        raise McpdError(f"{document.path} is no regular file, so it cannot be rewritten")
    text, pieces = document.text, []
    for edited in document.edit(text, wanted):
        pieces.append(_changed_piece(text, edited))
        text = edited
    _check(document, text, document.data, wanted)
    record_file = record_of(document.path, state)
    record = _read_record(record_file, document.path)
    digest = hashlib.sha256(document.content).hexdigest()[:12]
    backup = record_file.with_name(f"{digest}-{document.path.name}")
    servers = [(keys, targets[keys].name) for keys in wanted]
    passed = {targets[keys].name: targets[keys].passed_env() for keys in wanted}
    step = _Rewrite(backup.name, source.host.env_key, servers, pieces, passed)
    files.write_private(backup, document.content)
    files.write_record(record_file, replace(record, rewrites=[*record.rewrites, step]))
    try:
        document.write(text)
    except McpdError:
        if record.rewrites:
            files.write_record(record_file, record)
        else:
            files.delete(record_file)
        raise
    return backup


def originals(source: Source, state: Path) -> dict[Keys, Entry]:
    """Each rewritten entry as it was before, where a backup has it."""
    document = source.document
    record_file = record_of(document.path, state)
    before: dict[tuple[Keys, str | None], Any] = {}
    with suppress(McpdError):  # Without the backups an import can mend less, and no more is lost.
        for step in _read_record(record_file).rewrites:
            backup = Document(record_file.with_name(step.backup), is_toml=document.is_toml)
            for keys, name in step.servers:
                value = dig(backup.data, *keys)
                if not connected_to(value):
                    before[keys, name] = value
    found = {}
    for entry in source.entries():
        value = before.get((entry.keys, connected_to(entry.value)))
        if value:
            found[entry.keys] = replace(entry, value=value)
    return found


def _changed_piece(before: str, after: str) -> tuple[str, str]:
    """The stretch that differs, with enough around it to be found just once."""
    lengths = range(1, min(len(before), len(after)) + 1)
    head = bisect_left(lengths, True, key=lambda n: before[:n] != after[:n])
    tail = bisect_left(
        lengths[: len(lengths) - head], True, key=lambda n: before[-n:] != after[-n:]
    )
    while True:
        old, new = before[head : len(before) - tail], after[head : len(after) - tail]
        if after.find(new) == after.rfind(new):
            return old, new
        head, tail = max(head - 16, 0), max(tail - 16, 0)


def _check(document: Document, text: str, data: Any, wanted: Entries) -> None:
    """No text is written unless it says what `data` does, but for the `wanted` entries."""
    for keys, entry in wanted.items():
        data = with_value(data, keys, entry)
    if document.parse(text) != data:
        raise McpdError(f"{document.path}: cannot edit it safely, so it is unchanged")


def undo(record_file: Path) -> Undone:
    """Takes back every rewrite of the file that this record is about."""
    record = _read_record(record_file)
    document, rewrites = Document(Path(record.file)), record.rewrites
    text, undone = document.text, Undone([], {}, [])
    for step in reversed(rewrites):
        backup_file, data = record_file.with_name(step.backup), document.parse(text)
        is_done = all(connected_to(dig(data, *keys)) != name for keys, name in step.servers)
        if is_done and not backup_file.exists():
            continue  # An earlier undo was interrupted while it tidied up.
        backup = Document(backup_file, is_toml=document.is_toml)
        wanted = _restored_entries(step, backup, data, undone)
        try:
            text = _restore(document, _with_old_pieces(text, step), data, wanted)
        except McpdError:  # A piece was found where it no longer belongs.
            text = _restore(document, text, data, wanted)
    if text != document.text:
        document.write(text)
    if undone.still_connected:
        return undone  # The record stays, for another try.
    for backup_file in {record_file.with_name(step.backup) for step in rewrites}:
        if backup_file not in undone.left.values():
            files.delete(backup_file)
    files.delete(record_file)
    with suppress(OSError):
        record_file.parent.rmdir()
    return undone


def _restored_entries(step: _Rewrite, backup: Document, data: Any, undone: Undone) -> Entries:
    wanted: Entries = {}
    for keys, name in step.servers:
        section, original = dig(data, *keys[:-1]), dig(backup.data, *keys)
        if not isinstance(original, dict):
            raise McpdError(f"the backup {backup.path} has lost the entry '{keys[-1]}'")
        # Under its own key or, if the user has renamed it, under a new one.
        known = dig(backup.data, *keys[:-1])
        new_keys = [key for key in section if key not in known] if isinstance(section, dict) else []
        for key in [keys[-1], *new_keys]:
            entry, place = dig(section, key), (*keys[:-1], key)
            if connected_to(entry) != name or place in wanted:
                continue
            if restored := disconnected(entry, original, step.env_key, step.passed.get(name, {})):
                wanted[place] = restored
                undone.restored.append(key)
                break
        else:
            if dig(section, keys[-1]) != original and keys[-1] not in undone.restored:
                undone.left[keys[-1]] = backup.path
                if connected_to(dig(section, keys[-1])) == name:
                    undone.still_connected.append(keys[-1])
    return wanted


def _with_old_pieces(text: str, step: _Rewrite) -> str:
    for old, new in reversed(step.pieces):
        if text.count(new) == 1:
            text = text.replace(new, old)
    return text


def _restore(document: Document, text: str, data: Any, wanted: Entries) -> str:
    current = document.parse(text)
    differing = {}
    for keys, entry in wanted.items():
        found = dig(current, *keys)
        if isinstance(found, dict) and found != entry:
            differing[keys] = entry
    for edited in document.edit(text, differing) if differing else ():
        text = edited
    _check(document, text, data, wanted)
    return text
