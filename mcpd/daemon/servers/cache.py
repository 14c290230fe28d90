"""What is known of a server before it starts: its lists, its era, and its last host's handshake.

All of it is disposable. A file that cannot be read or written is as good as none. A key may hold
secrets, so only digests of it reach the disk.
"""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from mcpd.config import files, references
from mcpd.config.variables import is_relative
from mcpd.core.session.snapshot import Handshake, Snapshot
from mcpd.core.state import Introduction
from mcpd.daemon.sharing.process_key import digest
from mcpd.daemon.sharing.profile import Origin, Profile
from mcpd.wire.errors import McpdError

T = TypeVar("T")

_MAX_FILES = 64  # Of each kind, for each server.
# A resource list is about a project's files, so it is never shown in another.
_LENT_LISTS = ("tools/list", "prompts/list")


class _OnlyEra(msgspec.Struct):
    era: str
    server: bytes  # What the server called itself then. Another version may have both eras.


class Cache:
    def __init__(self, state: Path, name: str) -> None:
        self._folder = state / "cache" / name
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
            _delete(self._by_age("lists-*")[:-_MAX_FILES])

    def clear(self) -> None:
        """The server may have been upgraded."""
        _delete(self._by_age("lists-*") + self._by_age("era-*"))

    def remove(self) -> None:
        _delete(self._by_age("*"))
        with suppress(OSError):
            self._folder.rmdir()

    def _lists_file(self, profile: Profile) -> Path:
        return self._folder / f"lists-{'-'.join(_name_parts(profile))}.json"

    def _by_age(self, pattern: str) -> list[Path]:
        with suppress(OSError):
            return sorted(self._folder.glob(pattern), key=lambda each: each.stat().st_mtime_ns)
        return []

    # The era

    def only_era(self, profile: Profile) -> str:
        """ "legacy" or "modern" if the server has been found to lack the other, or else empty."""
        known = _read(self._era_file(profile), _OnlyEra)
        return known.era if known else ""

    def note_era(
        self, profile: Profile, handshake: Handshake, opened_modern: bool, tried_era: str
    ) -> None:
        """Takes in the outcome of a handshake."""
        path = self._era_file(profile)
        found = _OnlyEra(
            "modern" if handshake.modern else "legacy", bytes(handshake.server_info(""))
        )
        if found.era == tried_era or (opened_modern and not handshake.modern):
            _write(path, found)
            _delete(self._by_age("era-*")[:-_MAX_FILES])
        elif _read(path, _OnlyEra) != found:
            _delete([path])

    def _era_file(self, profile: Profile) -> Path:
        """Any word but an absolute path may name another program in another directory."""
        settings, key = profile.settings, profile.key
        words = [*settings.argv[:1], *references.relative_words(settings), *settings.env_file]
        directory = key.cwd if any(map(is_relative, words)) else ""
        return self._folder / f"era-{digest((key.command, key.env, directory))}.json"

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
