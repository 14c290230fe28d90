"""What is known of a server before it starts: its handshakes, its lists, and its lessons.

All of it is disposable. A file that cannot be read or written is as good as none.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from mcpd.config import files
from mcpd.config.settings import Settings
from mcpd.core.snapshot import Snapshot
from mcpd.daemon.sharing import differences, variables
from mcpd.daemon.sharing.lessons import Lessons
from mcpd.daemon.sharing.profile import Origin, Profile

_MAX_FILES = 32  # For each server.


class Cache:
    def __init__(self, state: Path, name: str) -> None:
        self._folder = state / "cache" / name
        self._lessons: dict[tuple[tuple[str, ...], str], Lessons] = {}

    def load(self, profile: Profile) -> Snapshot | None:
        if profile.definition.origin is not Origin.NEW:
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(self._lists_file(profile).read_bytes(), type=Snapshot)
        return None

    def store(self, profile: Profile, snapshot: Snapshot) -> None:
        if profile.definition.origin is not Origin.NEW:
            self._write(self._lists_file(profile), snapshot)

    def clear(self) -> None:
        """The lessons stay, since clients that are connected were placed by them."""
        with suppress(OSError):
            for path in self._folder.glob("lists-*"):
                path.unlink()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def lessons(self, settings: Settings) -> Lessons:
        """The one object for that command, which the caller may change and then store."""
        key = (settings.argv, settings.url)
        if key not in self._lessons:
            self._lessons[key] = Lessons()
            with suppress(OSError, msgspec.DecodeError):
                data = self._file("lessons", key).read_bytes()
                self._lessons[key] = msgspec.json.decode(data, type=Lessons)
        return self._lessons[key]

    def store_lessons(self, settings: Settings) -> None:
        self._write(self._file("lessons", (settings.argv, settings.url)), self.lessons(settings))

    def _lists_file(self, profile: Profile) -> Path:
        """Two profiles have the same file if they could share a process."""
        definition, settings = profile.definition, profile.settings
        if definition.origin is Origin.CONNECT and not differences.directory_counts(definition):
            settings = msgspec.structs.replace(settings, cwd="")
        inherited = {
            name: variables.value_of(name, definition.inherited)
            for name in sorted(variables.counted_names(definition))
        }
        own = variables.comparable(variables.without_whereabouts(profile.environment or {}))
        values = (inherited, variables.comparable(profile.variables), profile.entry_values, own)
        return self._file(
            "lists", (settings, profile.directory, values, profile.roots, profile.introduction)
        )

    def _file(self, kind: str, key: object) -> Path:
        # The key may hold secrets, so only its digest reaches the disk.
        return self._folder / f"{kind}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.json"

    def _write(self, path: Path, value: object) -> None:
        with suppress(OSError, UnicodeError):
            files.write_private(path, msgspec.json.encode(value), durable=False)
            by_age = sorted(self._folder.iterdir(), key=lambda each: each.stat().st_mtime)
            for oldest in by_age[:-_MAX_FILES]:
                oldest.unlink()
