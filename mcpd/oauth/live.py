"""The logins in the daemon's memory, which outlast any one session, and even their server.

A provider may take each refresh token only once, so the newest one must reach the disk. A save that
fails is tried again, and the daemon does not exit in the middle of a refresh.
"""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mcpd.config import files
from mcpd.oauth import store
from mcpd.oauth.store import Login, LoginOwner
from mcpd.wire.errors import McpdError

if TYPE_CHECKING:
    from mcpd.oauth.discovery import Challenge

_SAVE_INTERVAL = 1.0
_EXIT_TIMEOUT = 20.0  # A service manager kills a daemon that takes 30 seconds to stop.


class LiveLogin:
    def __init__(self, path: Path, owner: LoginOwner) -> None:
        self.login = store.find(path, owner)
        self.challenge: Challenge | None = None  # The server last refused a request with this.
        self.renewal: asyncio.Task[McpdError | None] | None = None
        self.failed_at = 0.0
        self.logouts = 0
        self.is_client_on_trial = False  # A login with the stored client has begun, and not ended.
        self._path = path
        self._next_save: asyncio.TimerHandle | None = None

    def keep(self, login: Login) -> McpdError | None:
        """Returns why the login is not on disk yet, if it is not."""
        self.login = login
        return self._save()

    @property
    def is_on_disk(self) -> bool:
        return not self._next_save and (not self.renewal or self.renewal.done())

    def save_if_due(self) -> None:
        if self._next_save:
            self._save()

    def _save(self) -> McpdError | None:
        if self._next_save:
            self._next_save.cancel()
            self._next_save = None
        try:
            if self.login:
                store.save(self._path, self.login)
        except McpdError as error:
            self._next_save = asyncio.get_running_loop().call_later(_SAVE_INTERVAL, self._save)
            return error
        return None


_logins: dict[tuple[Path, LoginOwner], LiveLogin] = {}


def shared(path: Path, owner: LoginOwner) -> LiveLogin:
    if (path, owner) not in _logins:
        _logins[path, owner] = LiveLogin(path, owner)
    return _logins[path, owner]


def has_login(path: Path) -> bool:
    """On a full disk a login is only here."""
    return any(entry.login for (file, _), entry in _logins.items() if file == path)


def forget(path: Path) -> bool:
    """Drops the tokens of that file, here and on disk. Returns whether there was a file."""
    for (file, _), entry in _logins.items():
        if file == path:
            entry.login = entry.challenge = None
            entry.logouts += 1
    return files.delete(path)


def obstacles() -> Iterator[str]:
    """After an upgrade, the logins are read from the disk."""
    for (path, _), entry in _logins.items():
        if not entry.is_on_disk:
            yield f"a new token to be saved in {path}"


async def save_all() -> None:
    """Waits for the refreshes that are under way, and saves what is not on disk yet."""
    if renewals := [entry.renewal for entry in _logins.values() if entry.renewal]:
        await asyncio.wait(renewals, timeout=_EXIT_TIMEOUT)
    for entry in _logins.values():
        entry.save_if_due()
