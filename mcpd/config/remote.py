"""The keys of a remote server, `url`, `headers` and `oauth`, and what makes them valid."""

import ipaddress
import re
import shlex
from typing import Literal, get_args
from urllib.parse import urlsplit

import msgspec

from mcpd.config.variables import literal
from mcpd.wire.errors import McpdError, suggest
from mcpd.wire.http_headers import HTTP_TOKEN

# Each of these headers describes one message, so a fixed value would break the others.
_OWN_HEADERS = (
    *("content-length", "content-type", "transfer-encoding", "last-event-id"),
    *("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name"),
)
# mcpd sends these parameters itself. Some have a key of their own under `oauth`.
_OWN_PARAMS = {
    **dict.fromkeys(("response_type", "state", "code_challenge", "code_challenge_method"), ""),
    **{key: key for key in ("client_id", "redirect_uri", "resource")},
    "scope": "scopes",
}

AuthMethod = Literal["none", "client_secret_basic", "client_secret_post"]
Grant = Literal["authorization_code", "client_credentials"]


class OAuth(msgspec.Struct, frozen=True, kw_only=True):
    """How mcpd logs in. With no key set, it registers by itself and keeps to the specification."""

    client_id: str = ""
    client_secret: str = ""
    client_metadata_url: str = ""
    scopes: tuple[str, ...] = ()
    callback_port: int = 0
    grant: Grant = "authorization_code"
    # The remaining keys are for providers that depart from the specification.
    issuer: str = ""
    redirect_uri: str = ""  # Without a port, it gets `callback_port` or a free one.
    auth_method: AuthMethod | None = None
    params: dict[str, str] = {}
    resource: str | bool = True  # True stands for the value in the server's metadata.
    assume_pkce: bool = False

    @property
    def redirect_port(self) -> int:
        """The port that the settings fix for the redirect, or 0."""
        return urlsplit(self.redirect_uri).port or self.callback_port

    def redirect_to(self, free_port: int) -> str:
        parts = urlsplit(self.redirect_uri or "http://127.0.0.1/callback")
        if parts.port:
            return self.redirect_uri
        host = re.sub(r":0*$", "", parts.netloc)
        return parts._replace(netloc=f"{host}:{self.callback_port or free_port}").geturl()

    def resource_for(self, advertised: str) -> str:
        """The value of the `resource` parameter. An empty one is not sent."""
        if self.resource is True:
            return advertised
        return self.resource or ""


def set_command(name: str, *assignments: str) -> str:
    """A value may come from a server, so it must stay text in a shell and in the settings."""
    words = [literal(re.sub(r"[\x00-\x1f\x7f]", "", word)) for word in assignments]
    return shlex.join(["mcpd", "set", name, *words])


def check_url(url: str) -> None:
    """The message never quotes the address, since that may hold a secret."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (reading the port is what checks it)
    except ValueError:
        raise McpdError("has an invalid host or port") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise McpdError("must start with https:// or http://, and name a host")
    if re.search(r"[\x00-\x20\x7f]", url):
        raise McpdError("holds a space or a control character")


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if not HTTP_TOKEN.fullmatch(name):
            raise McpdError(f"'{re.split('[: ]', name)[0]}...' is no header name")
        if name.lower() in _OWN_HEADERS:
            raise McpdError(f"mcpd sets {name} itself")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise McpdError(f"the value of {name} holds a line break or a control character")


def check_redirect_uri(uri: str) -> None:
    """mcpd listens there itself, so the address must be plain HTTP on this machine."""
    try:
        check_url(uri)
        parts = urlsplit(uri)
        is_plain = parts.scheme == "http" and not parts.fragment and "@" not in parts.netloc
    except McpdError:
        is_plain = False
    if not is_plain or not is_loopback(uri):
        raise McpdError(
            "redirect_uri must be an http address on localhost or a loopback IP, "
            "like http://localhost:8976/callback"
        )


def check_oauth(table: dict[str, object]) -> dict[str, object]:
    known = list(OAuth.__struct_fields__)
    for key in table:
        if key not in known:
            raise McpdError(f"unknown key '{key}'{suggest(key, known)}")
    scopes = table.get("scopes")
    if isinstance(scopes, str):
        table = table | {"scopes": scopes.split()}
    for key, choices in (("grant", get_args(Grant)), ("auth_method", get_args(AuthMethod))):
        if table.get(key, choices[0]) not in choices:
            raise McpdError(f"{key} must be {', '.join(choices[:-1])} or {choices[-1]}")
    oauth = msgspec.convert(table, OAuth)
    if oauth.redirect_uri and "${" not in oauth.redirect_uri:
        check_redirect_uri(oauth.redirect_uri)
    for name in oauth.params.keys() & _OWN_PARAMS.keys():
        instead = f"; its value comes from oauth.{_OWN_PARAMS[name]}" if _OWN_PARAMS[name] else ""
        raise McpdError(f"params cannot hold {name}, which mcpd sends itself{instead}")
    if not 0 <= oauth.callback_port <= 65535:
        raise McpdError("callback_port must be from 0 to 65535")
    if oauth.client_secret and not oauth.client_id:
        raise McpdError("client_secret needs a client_id")
    if oauth.client_id and not oauth.client_secret and oauth.auth_method not in (None, "none"):
        raise McpdError(f"the auth_method {oauth.auth_method} needs a client_secret")
    if oauth.grant == "client_credentials" and not oauth.client_secret:
        raise McpdError("the grant client_credentials needs a client_id and a client_secret")
    return {key: getattr(oauth, key) for key in table}
