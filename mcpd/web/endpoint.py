"""How to reach a remote server: its settings with the variables expanded."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes, urlsplit

import msgspec

from mcpd.config import remote
from mcpd.config.environment import CERTIFICATE_VARIABLES, Launch
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.config.variables import expand, names_in
from mcpd.wire.errors import McpdError

T = TypeVar("T")

# The parts of an address that hold data: a value in the query, and the user with the password.
_DATA_IN_URL = re.compile(r"[?&][^=&]*=([^&]*)|://([^/?]*)@")


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    url: str
    headers: dict[str, str]
    oauth: remote.OAuth
    variables: Mapping[str, str]  # The proxy and certificate variables are among them.

    @property
    def has_own_authorization(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    def cure(self, *assignments: str) -> str:
        """The command that makes these settings."""
        return remote.set_command(self.name, *assignments)


def variables_of(launch: Launch) -> dict[str, str]:
    """A relative path to a certificate starts at the server's directory, as a process's would."""
    variables = launch.variables | launch.env
    for name in CERTIFICATE_VARIABLES:
        if variables.get(name):
            variables[name] = os.path.join(launch.cwd, variables[name])
    return variables


def resolve(
    settings: Settings, variables: Mapping[str, str], secrets: Secrets, name: str = "NAME"
) -> Endpoint:
    url = _expand_url(settings.url, variables, secrets)
    headers = {
        header: expand(value, variables, f"headers.{header}").strip()
        for header, value in settings.headers.items()
    }
    keys = dict(settings.oauth)
    for key, value in keys.items():
        if isinstance(value, str):
            keys[key] = expand(value, variables, f"oauth.{key}")
    keys["scopes"] = tuple(
        " ".join(expand(text, variables, "oauth.scopes") for text in keys.get("scopes", ())).split()
    )
    keys["params"] = {
        param: expand(value, variables, f"oauth.params.{param}")
        for param, value in keys.get("params", {}).items()
    }
    oauth = remote.OAuth(**keys)
    secrets.add_remote(url, headers, oauth.client_secret)
    _check("url", remote.check_url, url)
    _check("headers", remote.check_headers, headers)
    if oauth.redirect_uri:
        _check("oauth", remote.check_redirect_uri, oauth.redirect_uri)

    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    if user and "authorization" not in map(str.lower, headers):
        pair = user if ":" in user else f"{user}:"
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(pair)).decode()}"
        secrets.add_remote("", headers, "")
    url = parts._replace(netloc=host, fragment="").geturl()
    return Endpoint(name=name, url=url, headers=headers, oauth=oauth, variables=variables)


def _expand_url(url: str, variables: Mapping[str, str], secrets: Secrets) -> str:
    """A `+` or `#` in a key must arrive as it is, and a password must not change the host."""
    escaped = {}
    for query_value, user in _DATA_IN_URL.findall(url):
        for name in names_in(query_value, user).intersection(variables):
            escaped[name] = _escape(variables[name])
            if secrets.are_in(variables[name]):
                secrets.add([escaped[name]])
    return expand(url, {**variables, **escaped}, "url")


def _escape(value: str) -> str:
    """A value that was copied from an address has its escapes already, and keeps them."""
    value = re.sub("%(?![0-9A-Fa-f]{2})", "%25", value)
    return quote(value, safe="%:", errors="surrogateescape")


def _check(key: str, check: Callable[[T], None], value: T) -> None:
    try:
        check(value)
    except McpdError as error:
        raise McpdError(f"{key}, with its variables expanded: {error}") from None
