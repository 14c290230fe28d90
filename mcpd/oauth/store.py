"""The logins on disk: one file for each server name, written whole and for the owner alone.

A field with a default may be added within a version, since every release passes over unknown ones.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from mcpd.config import files
from mcpd.config.remote import AuthMethod
from mcpd.web import urls
from mcpd.web.endpoint import Endpoint
from mcpd.wire.errors import McpdError


class LoginOwner(msgspec.Struct, frozen=True):
    """The settings that a login was made with. The login serves no other settings."""

    url: str
    client_id: str
    grant: str

    @classmethod
    def of(cls, endpoint: Endpoint) -> "LoginOwner":
        return cls(urls.canonical(endpoint.url), endpoint.oauth.client_id, endpoint.oauth.grant)


class Registration(msgspec.Struct, frozen=True):
    """How the authorization server knows mcpd. A secret from the settings is never stored."""

    client_id: str
    client_secret: str = ""
    auth_method: AuthMethod = "none"
    redirect_uri: str = ""  # Only a client that mcpd has registered itself has one.


class Login(msgspec.Struct, frozen=True, kw_only=True):
    owner: LoginOwner
    issuer: str
    token_endpoint: str
    resource: str
    registration: Registration
    scopes: tuple[str, ...] = ()  # The login asked for these.
    configured_scopes: tuple[str, ...] = ()  # What `oauth.scopes` was at that time.
    granted_scopes: tuple[str, ...] = ()  # A provider need not say which it has granted.
    wanted_scopes: tuple[str, ...] = ()  # The server has asked for these since.
    access_token: str = ""  # The token is empty once the login has been revoked.
    refresh_token: str = ""
    renew_at: float | None = None  # Both times are in seconds since 1970.
    expires_at: float | None = None
    is_refused: bool = False  # The tokens did not work at the last try, though they may again.

    @property
    def ends_at(self) -> float | None:
        """When a person has to log in again, if that is known."""
        if self.refresh_token or self.owner.grant == "client_credentials":
            return None
        return self.expires_at

    @property
    def state(self) -> str:
        if not self.access_token:
            return "revoked"
        if self.ends_at and self.ends_at <= time.time():
            return "expired"
        if self.is_refused:
            return "refused"
        return "needs_scope" if self.wanted_scopes else "active"

    def without_tokens(self) -> "Login":
        return msgspec.structs.replace(
            self, access_token="", refresh_token="", renew_at=None, expires_at=None
        )


class Standing(NamedTuple):
    """What `status` and `doctor` say of a server's login."""

    state: str | None = None  # A local server has none.
    ends: str | None = None  # When a login that cannot be refreshed ends, in ISO 8601.


class _File(msgspec.Struct):
    version: Literal[1]
    logins: list[Login]


def login_file(state: Path, name: str) -> Path:
    return state / "logins" / f"{name}.json"


def load(path: Path) -> list[Login]:
    stored = files.read_record(path, _File, f"run: mcpd logout {path.stem}")
    return stored.logins if stored else []


def standing(state: Path, name: str, url: str) -> Standing:
    """`url` is the setting, and may be empty."""
    if not url:
        return Standing()
    try:
        logins = load(login_file(state, name))
    except McpdError:
        return Standing("unreadable")
    if "${" not in url:
        logins = [login for login in logins if login.owner.url == urls.canonical(url)]
    if not logins:
        return Standing("none")
    login, ends = logins[-1], None
    if login.ends_at:
        with suppress(OverflowError, OSError):
            ends = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(login.ends_at))
    return Standing(login.state, ends)


def find(path: Path, owner: LoginOwner) -> Login | None:
    return next((login for login in load(path) if login.owner == owner), None)


def save(path: Path, login: Login) -> None:
    others = [other for other in load(path) if other.owner != login.owner]
    files.write_private(path, msgspec.json.encode(_File(1, [*others, login])))
