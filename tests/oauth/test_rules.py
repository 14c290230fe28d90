"""The rules of OAuth that need no server."""

import asyncio
import json

import pytest

from mcpd.config.remote import OAuth
from mcpd.oauth import live, store
from mcpd.oauth.discovery import Challenge, bearer_challenge
from mcpd.oauth.registration import _scopes_to_keep
from mcpd.oauth.requests import ProviderAnswer, check_address
from mcpd.wire.errors import McpdError


@pytest.mark.parametrize(
    ("headers", "challenge"),
    [
        (["Bearer"], Challenge()),
        (['Basic realm="a, Bearer b"'], None),
        (['bearer scope="a b",error = x'], Challenge("x", ("a", "b"))),
        (['Basic scope="no", Bearer resource_metadata="u?a=b,c"'], Challenge("", (), "u?a=b,c")),
        (['Bearer error="x"', 'DPoP error="y"'], Challenge("x")),
    ],
)
def test_the_bearer_challenge_is_found_among_others(headers, challenge):
    assert bearer_challenge(headers) == challenge


@pytest.mark.parametrize(
    ("address", "server"),
    [
        ("http://login.example/token", "http://localhost/mcp"),
        ("http://127.0.0.1.example/token", "http://localhost/mcp"),
        ("http://127.0.0.1/token", "https://mcp.example/"),
        ("file:///page.html", "https://mcp.example/"),
    ],
)
def test_plain_http_is_for_loopback_alone(address, server):
    assert check_address("http://[::1]:1/token", "http://localhost/mcp")
    with pytest.raises(McpdError, match="OAuth needs https"):
        check_address(address, server)


@pytest.mark.parametrize("address", ["https://[", "https:///token", "https://a.example/\x1b[2J"])
def test_an_invalid_address_is_refused(address):
    with pytest.raises(McpdError, match="an address in the OAuth metadata"):
        check_address(address, "https://mcp.example/")


def test_a_long_token_that_a_refusal_quotes_is_masked_whole():
    token = "eyJ" * 300
    answer = {"error": "invalid_grant", "error_description": f"Invalid token: {token}"}
    assert ProviderAnswer(400, answer).describe([token, ""]) == "invalid_grant: Invalid token: ***"
    assert ProviderAnswer(400, {"msg": f"Not found: {token}"}).describe([token]) == "Not found: ***"


def test_version_1_of_the_store_opens(tmp_path):
    login = {
        "owner": {"url": "https://a.example/mcp", "client_id": "", "grant": "authorization_code"},
        "issuer": "https://b.example",
        "token_endpoint": "https://b.example/token",
        "resource": "https://a.example",
        "registration": {"client_id": "c", "client_secret": "", "auth_method": "none"},
        "scopes": ["read"],
        "wanted_scopes": [],
        "access_token": "a",
        "refresh_token": "r",
        "renew_at": 1.5,
        "expires_at": 2.5,
    }
    path = tmp_path / "r.json"
    path.write_text(json.dumps({"version": 1, "logins": [login]}))
    (loaded,) = store.load(path)
    store.save(path, loaded)
    login |= {"configured_scopes": [], "granted_scopes": [], "is_refused": False}
    login["registration"] |= {"redirect_uri": ""}
    assert json.loads(path.read_text()) == {"version": 1, "logins": [login]}

    for text, fault in (('{"version": 2}', "from a newer mcpd"), ('{"vers', "is damaged")):
        path.write_text(text)
        with pytest.raises(McpdError, match=fault):
            store.save(path, loaded)
        assert path.read_text() == text


def test_a_refresh_holds_up_an_upgrade_only_while_it_runs(tmp_path):
    async def scenario():
        login = live.LiveLogin(tmp_path / "r.json", store.LoginOwner("https://r.example", "", ""))
        login.renewal = asyncio.create_task(asyncio.sleep(0))
        assert not login.is_on_disk
        await login.renewal
        assert login.is_on_disk

    asyncio.run(scenario())


def test_a_wider_login_names_the_scopes_that_the_provider_gave_unasked():
    def kept(**fields):
        owner = store.LoginOwner("https://r.example", "", "")
        names = {"issuer": "", "token_endpoint": "", "resource": ""}
        login = store.Login(owner=owner, registration=store.Registration(""), **names, **fields)
        return _scopes_to_keep(login, OAuth())

    assert kept(granted_scopes=("read",)) == ()
    assert kept(granted_scopes=("read",), wanted_scopes=("write",)) == ("read", "write")
