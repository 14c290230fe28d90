"""What is known of a server before it starts: its lists, its era, and its last host's handshake.

All of it is disposable. A file that cannot be read or written is as good as none. A key may hold
secrets, so only digests of it reach the disk.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from mcpd.config import files, references
from mcpd.config.settings import Settings
from mcpd.core.session.snapshot import Handshake, Snapshot
from mcpd.core.state import Introduction
from mcpd.daemon.sharing.process_key import digest
from mcpd.daemon.sharing.profile import Origin, Profile
from mcpd.wire.errors import McpdError

T = TypeVar("T")

_MAX_LISTS = 64  # For each server.
# A resource list is about a project's files, so it is never shown in another.
_LENT_LISTS = ("tools/list", "prompts/list")


class _OnlyEra(msgspec.Struct):
    era: str = ""
    server: bytes = b""  # What the server called itself then. Another version may have both eras.


class Cache:
    def __init__(self, state: Path, name: str) -> None:
        self._folder = state / "cache" / name
        self._eras: dict[Path, _OnlyEra] = {}
        self._last_handshake: Introduction | None = None

    # Lists

    def load(self, profile: Profile) -> Snapshot | None:
        if profile.definition.origin is Origin.NEW:
            return None
        return _read(self._lists_file(profile), Snapshot)

    def stand_in(self, profile: Profile) -> Snapshot | None:
        """The tools of another process of the same definition, by preference one greeted alike."""
        command, handshake, _ = _name_parts(profile)
        for pattern in (f"lists-{command}-{handshake}-*", f"lists-{command}-*"):
            for path in reversed(self._by_age(pattern)):
                snapshot = _read(path, Snapshot)
                if snapshot and snapshot.lists:
                    lent = {
                        key: snapshot.lists[key] for key in _LENT_LISTS if key in snapshot.lists
                    }
                    return Snapshot(snapshot.handshake, lent)
        return None

    def store(self, profile: Profile, snapshot: Snapshot) -> None:
        if profile.definition.origin is not Origin.NEW:
            _write(self._lists_file(profile), snapshot)
            _delete(self._by_age("lists-*")[:-_MAX_LISTS])

    def clear(self) -> None:
        """The server may have been upgraded."""
        self._eras.clear()
        _delete(self._by_age("lists-*") + self._by_age("era-*"))

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _lists_file(self, profile: Profile) -> Path:
        return self._folder / f"lists-{'-'.join(_name_parts(profile))}.json"

    def _by_age(self, pattern: str) -> list[Path]:
        with suppress(OSError):
            return sorted(self._folder.glob(pattern), key=lambda each: each.stat().st_mtime_ns)
        return []

    # The era

    def only_era(self, settings: Settings) -> str:
        """ "legacy" or "modern" if the server has been found to lack the other, or else empty."""
        return self._era_of(settings).era

    def try_era(self, settings: Settings, era: str) -> None:
        """Has the next start open in that era. It is kept only if that start succeeds."""
        self._eras[self._era_file(settings)] = _OnlyEra(era)

    def note_era(self, settings: Settings, handshake: Handshake, opened_modern: bool) -> None:
        """Takes in the outcome of a handshake."""
        known, path = self._era_of(settings), self._era_file(settings)
        found = _OnlyEra(
            "modern" if handshake.modern else "legacy", bytes(handshake.server_info(""))
        )
        is_confirmed = known.era == found.era and not known.server
        if is_confirmed or (opened_modern and not handshake.modern):
            self._eras[path] = found
            _write(path, found)
        elif known.era and known != found:
            self._eras[path] = _OnlyEra()
            _delete([path])

    def forget_tried_era(self, settings: Settings) -> None:
        if not self._era_of(settings).server:
            self._eras[self._era_file(settings)] = _OnlyEra()

    def _era_of(self, settings: Settings) -> _OnlyEra:
        path = self._era_file(settings)
        if path not in self._eras:
            self._eras[path] = _read(path, _OnlyEra) or _OnlyEra()
        return self._eras[path]

    def _era_file(self, settings: Settings) -> Path:
        """The same words name another program in each checkout if they hold a relative path."""
        directory = settings.cwd if references.names_relative_path(settings) else ""
        return self._folder / f"era-{digest((settings.argv, settings.url, directory))}.json"

    # The last host

    def last_handshake(self) -> Introduction | None:
        return _read(self._folder / "handshake.json", Introduction)

    def note_handshake(self, introduction: Introduction) -> None:
        if introduction != self._last_handshake:
            self._last_handshake = introduction
            _write(self._folder / "handshake.json", introduction)


def _name_parts(profile: Profile) -> tuple[str, str, str]:
    """Labels and connections part processes that would list the same, so they are left out."""
    key = profile.key
    return key.command, digest(key.handshake)[:8], key.place


def _read(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


def _write(path: Path, value: object) -> None:
    with suppress(McpdError, UnicodeError):
        files.write_private(path, msgspec.json.encode(value), durable=False)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
