"""A host's remote entry, or an `mcp-remote` command, as `url`, `headers` and `oauth`."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from mcpd.config.remote import check_oauth
from mcpd.config.settings import Table
from mcpd.hosts.formats.document import dig
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.translate import entries
from mcpd.wire.errors import McpdError

# All that only a remote entry has. Hosts refuse some of these beside a command.
KEYS = (
    *entries.URL_KEYS,
    *("transport", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
    *("auth", "oauth", "scopes", "oauth_resource", "authProviderType", "oauthResource"),
    *("oauthClientId", "oauthClientSecret", "oauthScopes", "oauthPublicClient", "oauthGrantType"),
)
# Each key of mcpd's `oauth`, with the places where hosts have it.
_OAUTH = {
    "client_id": ("oauth.clientId", "oauth.client_id", "auth.CLIENT_ID", "oauthClientId"),
    "client_secret": (
        "oauth.clientSecret",
        "oauth.client_secret",
        "auth.CLIENT_SECRET",
        "oauthClientSecret",
    ),
    "scopes": ("oauth.scopes", "oauth.scope", "auth.scopes", "scopes", "oauthScopes"),
    "callback_port": ("oauth.callbackPort", "oauth.callback_port", "auth.redirectPort"),
    "grant": ("oauthGrantType",),
    "redirect_uri": ("oauth.redirectUri", "oauth.redirect_uri"),
    "issuer": ("oauth.issuer",),
    "resource": ("oauth.resource", "oauth_resource", "oauthResource"),
    "auth_method": ("oauth.tokenEndpointAuthMethod", "oauth.token_endpoint_auth_method"),
}
# Without these the server would not let mcpd in, and mcpd has nothing like them.
_UNSUPPORTED = (
    *("headersHelper", "http_headers_helper", "oauth.authorizationUrl", "oauth.tokenUrl"),
    *("oauth.authServerMetadataUrl", "oauth.audiences"),
)

_RUNNERS = ("npx", "bunx", "pnpx", "pnpm", "yarn", "npm")
_RUNNER_WORDS = ("dlx", "exec", "-y", "--yes", "-q", "--quiet", "--silent", "--")
_MCP_REMOTE = re.compile(r"mcp-remote(@[\w.^~-]+)?")
# Some options of mcp-remote choose what mcpd finds out by itself, or concern its own output.
_NEEDLESS_FLAGS = ("--allow-http", "--debug", "--silent", "--enable-proxy")
_NEEDLESS_OPTIONS = ("--transport", "--auth-timeout")


def from_entry(entry: Entry, setting: Callable[[str], str], need: Callable[[str], None]) -> Table:
    """`setting` translates the host's variables in a text. `need` is told of any others."""
    value = entry.value
    _check_supported(value)
    key = next((key for key in entries.URL_KEYS if value.get(key)), None)
    if not key:
        raise McpdError("it has no url")
    headers = {}
    for place in ("headers", "http_headers"):
        for header, text in entries.named_texts(value.get(place), place).items():
            headers[header] = setting(text)
    named = entries.named_texts(value.get("env_http_headers"), "env_http_headers")
    for header, variable in named.items():
        headers[header] = f"${{{variable}:-}}"
        need(variable)
    if value.get("bearer_token_env_var"):
        variable = entries.text(value["bearer_token_env_var"], "bearer_token_env_var")
        headers["Authorization"] = f"Bearer ${{{variable}}}"
        need(variable)
    return _table(setting(entries.text(value[key], key)), headers, _oauth(value, setting))


def _check_supported(value: dict[str, Any]) -> None:
    if value.get("type") == "ws":
        raise McpdError("it uses a WebSocket, and mcpd speaks HTTP")
    if value.get("authProviderType") not in (None, "dynamic_discovery"):
        raise McpdError("mcpd has nothing like its authProviderType")
    if value.get("auth") and not isinstance(value["auth"], dict) and value["auth"] != "oauth":
        raise McpdError("it signs in with the host's own account")
    for place in _UNSUPPORTED:
        if dig(value, *place.split(".")):
            raise McpdError(f"mcpd has nothing like its {place}")


def _table(url: str, headers: dict[str, str], oauth: Table) -> Table:
    table: Table = {"url": url}
    if headers:
        table["headers"] = headers
    if oauth:
        table["oauth"] = oauth
    return table


def _oauth(value: dict[str, Any], setting: Callable[[str], str]) -> Table:
    oauth: Table = {}
    for key, places in _OAUTH.items():
        for place in places:
            found = dig(value, *place.split("."))
            if not found:
                continue
            if key == "scopes":
                oauth[key] = _scopes(found, place)
            elif key == "callback_port":
                oauth[key] = _port(entries.text(found, place), place)
            else:
                oauth[key] = setting(entries.text(found, place))
    if oauth.get("grant") == "authorization_code":  # The default grant need not be saved.
        del oauth["grant"]
    return oauth


def _scopes(value: object, place: str) -> list[str]:
    if isinstance(value, str):
        return entries.text(value, place).split()
    return entries.texts(value, place)


def _port(text: str, place: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text):
        raise McpdError(f"{place} must be a port number")
    return int(text)


def mcp_remote_arguments(command: list[str]) -> list[str] | None:
    """What follows `mcp-remote`, or None if the command runs something else."""
    words = [os.path.basename(command[0]), *command[1:]]
    if words[0] in _RUNNERS:
        del words[0]
        while words and words[0] in _RUNNER_WORDS:
            del words[0]
    if words and _MCP_REMOTE.fullmatch(words[0]):
        return words[1:]
    return None


def from_mcp_remote(arguments: list[str]) -> Table:
    """`arguments` have their variables in the form of mcpd's config already."""
    plain: list[str] = []
    headers: dict[str, str] = {}
    oauth: Table = {}
    words = iter(arguments)
    for word in words:
        if word == "--header":
            name, colon, text = next(words, "").partition(":")
            if not colon:
                raise McpdError("a --header is not Name:value")
            headers[name.strip()] = _with_own_variables(text.strip())
        elif word in ("--static-oauth-client-info", "--static-oauth-client-metadata"):
            oauth |= _static_client(_with_own_variables(next(words, "")), word)
        elif word == "--client-metadata-url":
            oauth["client_metadata_url"] = next(words, "")
        elif word == "--resource":
            oauth["resource"] = next(words, "")
        elif word == "--disable-resource-parameter":
            oauth["resource"] = False
        elif word == "--authorize-param":
            name, _, text = next(words, "").partition("=")
            oauth.setdefault("params", {})[name] = text
        elif word == "--client-credentials":
            oauth["grant"] = "client_credentials"
        elif word in _NEEDLESS_OPTIONS:
            next(words, "")
        elif not word.startswith("-"):
            plain.append(word)
        elif word not in _NEEDLESS_FLAGS:
            raise McpdError(f"mcpd has nothing like mcp-remote's {word.partition('=')[0]}")
    if len(plain) not in (1, 2):
        raise McpdError("mcp-remote is not given one URL")
    if len(plain) == 2:
        oauth["callback_port"] = _port(plain[1], "the word after the URL")
    check_oauth(oauth)
    return _table(plain[0], headers, oauth)


def _with_own_variables(setting: str) -> str:
    """mcp-remote fills in each `${NAME}` that the host has left, also from the entry's `env`."""
    # A host that leaves an unset variable as written gives mcp-remote the chance to do that.
    setting = re.sub(r"\$\{(\w+):-\$\$\{\1\}\}", r"${\1}", setting)
    return re.sub(r"\$\$\{(\w+)\}", r"${\1}", setting)


def _static_client(text: str, option: str) -> Table:
    try:
        client = json.loads(text)
    except (ValueError, RecursionError):
        client = None
    if not isinstance(client, dict):
        raise McpdError(f"{option} is not followed by a JSON object")
    oauth: Table = {}
    for key, value in client.items():
        if key == "scope":
            oauth["scopes"] = _scopes(value, key)
        elif key in ("client_id", "client_secret"):
            oauth[key] = entries.text(value, key)
        elif key == "token_endpoint_auth_method":
            oauth["auth_method"] = entries.text(value, key)
        else:
            raise McpdError(f"mcpd has nothing like one of the keys in {option}")
    return oauth
