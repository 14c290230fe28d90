"""The keys of a remote server."""

import base64

import pytest

from mcpd.config.secrets import Secrets
from mcpd.config.settings import assign, settle
from mcpd.web.endpoint import resolve
from mcpd.wire.errors import McpdError

URL = "https://mcp.example.com/mcp"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"url": URL, "command": "x"}, "url: a server has a command or a url, never both"),
        ({"command": "x", "headers": {"A": "b"}}, "headers: is for a server with a url"),
        ({"url": "example.com/mcp"}, "url: must start with https://"),
        ({"url": "http://host:port/"}, "url: has an invalid host or port"),
        ({"url": URL, "headers": {"A: hidden": ""}}, "headers: 'A...' is no header name"),
        ({"url": URL, "headers": {"A": "b\r\nC: d"}}, "headers: the value of A holds a line break"),
        ({"url": URL, "headers": {"Mcp-Session-Id": "1"}}, "headers: mcpd sets Mcp-Session-Id"),
        ({"url": URL, "oauth": {"scope": "a"}}, "oauth: unknown key 'scope'; did you mean"),
        ({"url": URL, "oauth": {"grant": "client_credentials"}}, "oauth: the grant client_cre"),
        ({"url": URL, "oauth": {"callback_port": 70000}}, "oauth: callback_port must be from"),
        ({"url": URL, "oauth": {"auth_method": "basic"}}, "oauth: auth_method must be none, cl"),
        (
            {"url": URL, "oauth": {"client_id": "me", "auth_method": "client_secret_post"}},
            "oauth: the auth_method client_secret_post needs a client_secret",
        ),
        ({"url": URL, "oauth": {"params": {"state": "1"}}}, "oauth: params cannot hold state,"),
        ({"url": URL, "oauth": {"params": {"scope": "a"}}}, "oauth: params cannot hold scope,"),
        *(
            ({"url": URL, "oauth": {"redirect_uri": uri}}, "oauth: redirect_uri must be an http")
            for uri in ("http://example.com/", "https://localhost/", "http://0.0.0.0/", "app://x")
        ),
    ],
)
def test_a_bad_key_is_named(table, message):
    with pytest.raises(McpdError) as raised:
        settle(table, {})
    assert str(raised.value).startswith(message)


def test_assigned_values_stay_text():
    table = {}
    for assignment in (f"url={URL}", "headers.X-Id=1_0", "oauth.client_id=0x1", "oauth.scopes=a b"):
        assign(table, assignment)
    settings = settle(table, {"command": ("default",)})
    assert (settings.argv, settings.headers) == ((), {"X-Id": "1_0"})
    assert settings.oauth == {"client_id": "0x1", "scopes": ("a", "b")}


def test_the_keys_for_providers_take_variables_and_plain_values():
    params = {"max_age": 0, "login_hint": "${ME}"}
    oauth = {"params": params, "resource": False, "redirect_uri": "http://[::1]:${PORT}/back"}
    settings = settle({"url": URL, "oauth": oauth}, {})
    resolved = resolve(settings, {"ME": "me", "PORT": "8976"}, Secrets()).oauth
    assert resolved.params == {"max_age": "0", "login_hint": "me"}
    assert (resolved.resource, resolved.redirect_uri) == (False, "http://[::1]:8976/back")
    with pytest.raises(McpdError, match="with its variables expanded: redirect_uri must be"):
        resolve(settings, {"ME": "me", "PORT": "1@example.com"}, Secrets())


def test_a_variable_in_the_address_stays_text():
    variables = {"HOST": "a.example:8/v1", "KEY": "a+b/c&d#e 5%", "DONE": "a%2Bb", "PW": "p@b/c?"}
    url = "https://me:${PW}@${HOST}/mcp?k=${KEY}&l=x${DONE}&m=${UNSET:-1}"
    secrets = Secrets()
    secrets.add_named(variables)
    endpoint = resolve(settle({"url": url}, {}), variables, secrets)
    assert endpoint.url == "https://a.example:8/v1/mcp?k=a%2Bb%2Fc%26d%23e%205%25&l=xa%2Bb&m=1"
    assert base64.b64decode(endpoint.headers["Authorization"].split()[1]) == b"me:p@b/c?"
    assert "?k=***&" in secrets.mask(endpoint.url)


def test_a_reference_to_a_variable_is_no_secret():
    secrets = Secrets()
    secrets.add_settings(settle({"url": URL, "headers": {"Authorization": "Bearer ${TOKEN}"}}, {}))
    assert not secrets.are_in('Authorization = "Bearer ${TOKEN}"')


def test_credentials_are_secrets():
    settings = settle(
        {
            "url": f"{URL}?api_key=in-the-query&team=blue",
            "headers": {"Authorization": "Basic in-the-header", "X-Team": "not-a-secret"},
            "oauth": {"client_id": "me", "client_secret": "of-the-client"},
        },
        {},
    )
    secrets = Secrets()
    secrets.add_settings(settings)
    assert secrets.mask_url(settings) == f"{URL}?api_key=***&team=blue"
    assert secrets.mask("in-the-header of-the-client not-a-secret") == "*** *** not-a-secret"
