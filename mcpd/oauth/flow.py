"""The daemon's half of `mcpd login`: what comes before the browser, and what comes after it."""

import asyncio
import time
from contextlib import aclosing
from urllib.parse import urlencode, urlsplit

from msgspec.structs import replace

from mcpd.oauth import cures, discovery, grants, registration, requests
from mcpd.oauth.account import LoginAccount
from mcpd.oauth.discovery import Challenge, IssuerMetadata
from mcpd.oauth.store import Login, Registration
from mcpd.web import urls
from mcpd.web.client import POST_HEADERS, HttpClient
from mcpd.web.endpoint import Endpoint
from mcpd.wire.errors import McpdError

_PING = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'


class Flow:
    _login: Login  # The login lacks its tokens until the end.
    _issuer: IssuerMetadata

    def __init__(self, account: LoginAccount, endpoint: Endpoint, port: int) -> None:
        self._account = account
        self._endpoint = endpoint
        self._redirect_uri = endpoint.oauth.redirect_to(port)

    async def begin(self) -> dict[str, object] | None:
        """Returns what the authorization request needs, or None if the login needed no person."""
        account, endpoint, oauth = self._account, self._endpoint, self._endpoint.oauth
        if endpoint.has_own_authorization:
            raise McpdError("it has an Authorization header of its own, so it takes no login")
        async with aclosing(await HttpClient.open(endpoint)) as http:
            challenge = account.challenge or await self._provoke_challenge(http)
            login, issuer = await registration.prepare(http, challenge, account.login)
            if oauth.grant == "client_credentials":
                account.adopt(await grants.renew(http, login))
                return None
            self._check_issuer(issuer)
            is_earlier_client = False
            if not login.registration.client_id:
                client = await self._earlier_client(http, login)
                is_earlier_client = client is not None
                if not client:
                    client = await registration.register(
                        http, issuer, self._redirect_uri, login.scopes
                    )
                login, self._redirect_uri = replace(login, registration=client), client.redirect_uri
        self._login, self._issuer = login, issuer
        address = issuer.authorization_endpoint
        if oauth.params:
            address += ("&" if "?" in address else "?") + urlencode(oauth.params)
        return {
            "authorization_endpoint": address,
            "client_id": login.registration.client_id,
            "redirect_uri": self._redirect_uri,
            "scopes": login.scopes,
            "resource": oauth.resource_for(login.resource) or None,
            "issuer": login.issuer,
            "iss_required": issuer.authorization_response_iss_parameter_supported,
            "is_earlier_client": is_earlier_client,
            "is_port_fixed": bool(oauth.redirect_port),
            "added_params": list(oauth.params),
        }

    async def finish(self, code: str, verifier: str) -> str | None:
        """Returns a warning if the login will not last."""
        async with aclosing(await HttpClient.open(self._endpoint)) as http:
            login = await grants.redeem_code(http, self._login, code, verifier, self._redirect_uri)
        self._account.adopt(login)
        if not login.ends_at:
            return None
        minutes = max(1, round((login.ends_at - time.time()) / 60))
        warning = (
            f"this login will not last: it ends in {minutes} min, "
            f"since {login.issuer} gave no refresh token"
        )
        if cure := self._settings_for_a_refresh_token():
            warning += f". To ask for one at the next login, run: {self._endpoint.cure(*cure)}"
        return warning

    def _settings_for_a_refresh_token(self) -> list[str]:
        cure = cures.offline_settings(self._endpoint.oauth.params)
        if not self._login.scopes and "offline_access" in self._issuer.scopes_supported:
            cure.append("oauth.scopes=offline_access")
        return cure

    def _check_issuer(self, issuer: IssuerMetadata) -> None:
        if not issuer.authorization_endpoint:
            raise requests.failure(f"{issuer.issuer} offers no login through a browser")
        has_pkce = "S256" in issuer.code_challenge_methods_supported
        if not has_pkce and not self._endpoint.oauth.assume_pkce:
            raise requests.failure(
                f"{issuer.issuer} does not list PKCE with S256, which MCP requires. If you know "
                f"that it has it, run: {self._endpoint.cure('oauth.assume_pkce=true')}"
            )

    async def _earlier_client(self, http: HttpClient, login: Login) -> Registration | None:
        """The client that an earlier login registered, if it can serve this one too."""
        oauth, earlier = self._endpoint.oauth, self._account.login
        if not earlier or not registration.is_same_provider(earlier, login, oauth):
            return None
        client = earlier.registration
        if client.redirect_uri != oauth.redirect_to(urlsplit(client.redirect_uri).port or 0):
            return None
        if oauth.auth_method not in (None, client.auth_method):
            return None
        if not self._account.may_try_earlier_client():
            return None
        is_known = await grants.knows_client(http, replace(login, registration=client))
        return client if is_known else None

    async def _provoke_challenge(self, http: HttpClient) -> Challenge | None:
        """Only a refusal says where the metadata is, if that is not in the usual place."""
        url = self._endpoint.url
        try:
            async with asyncio.timeout(requests.REQUEST_TIMEOUT):
                async with await http.request("POST", url, POST_HEADERS, _PING) as response:
                    offered = response.headers.getall("WWW-Authenticate", ())
        except TimeoutError:
            raise requests.failure(f"{urls.origin(url)} gives no answer") from None
        except McpdError as error:
            raise requests.failure(f"the server {error}") from None
        if response.status not in (401, 403):
            return None
        return discovery.bearer_challenge(offered) or Challenge()
