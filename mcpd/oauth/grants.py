"""Requests for tokens, and what a provider's refusal of one means.

Authlib could write these requests, but importing it costs the daemon 10 MiB, for cryptography.
"""

import base64
import re
import time
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import replace

from mcpd.config.remote import AuthMethod
from mcpd.oauth import cures, requests
from mcpd.oauth.requests import ProviderAnswer
from mcpd.oauth.store import Login
from mcpd.web.client import HttpClient, Transient, is_temporary
from mcpd.web.endpoint import Endpoint
from mcpd.wire.errors import McpdError

# A token is renewed when this much of its life is left, or a tenth if that is less.
_RENEWAL_MARGIN = 60.0
_PASSING_ERRORS = ("temporarily_unavailable", "server_error", "internal_error", "slow_down")
_DEAD_GRANT = ("invalid_grant", "invalid_refresh_token", "bad_refresh_token")
# A bound token needs a proof of possession. A token of any other type is used as a bearer token.
_BOUND_TOKENS = ("dpop", "mac", "pop", "n_a")


class TokenRefusal(McpdError):
    """The provider has answered a token request, and has given no token."""

    def __init__(self, cause: str, advice: str, answer: ProviderAnswer) -> None:
        super().__init__(f"{cause}. {advice}" if advice else cause, "server_unavailable")
        self.cause = cause
        self.is_grant_dead = answer.error in _DEAD_GRANT
        self.is_about_client = _is_about_client(answer)
        # A firewall's page is no verdict, and nor is an error that comes with a success status.
        is_explained = bool(answer.document) and answer.status >= 400
        self.is_verdict = self.is_grant_dead or is_explained or answer.status in (400, 401)


class _Tokens(msgspec.Struct):
    access_token: str
    token_type: str | None = None
    refresh_token: str | None = None
    expires_in: float | None = None


async def redeem_code(
    http: HttpClient, login: Login, code: str, verifier: str, redirect_uri: str
) -> Login:
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": redirect_uri,
    }
    return await _request_tokens(http, login, form)


async def renew(http: HttpClient, login: Login) -> Login:
    """New tokens without a person: by the client's own credentials, or by the refresh token."""
    if http.endpoint.oauth.grant == "client_credentials":
        form = {"grant_type": "client_credentials", "scope": " ".join(login.scopes)}
        return await _request_tokens(http, login, form)
    # Some providers want the scopes again, and a refresh may name only those that were granted.
    scopes = login.granted_scopes or login.scopes
    if "offline_access" in login.scopes and "offline_access" not in scopes:
        scopes += ("offline_access",)
    form = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
    return await _request_tokens(http, login, form | {"scope": " ".join(scopes)})


async def knows_client(http: HttpClient, login: Login) -> bool:
    """Whether the provider still knows the client that it registered for this login.

    A dropped client would fail in the browser, where mcpd cannot see it. A token endpoint checks
    the client before the grant, so a refresh with a token that is none shows it beforehand.
    """
    try:
        await renew(http, replace(login, refresh_token="none", scopes=(), granted_scopes=()))
    except TokenRefusal as refusal:
        return not refusal.is_about_client
    except McpdError:
        return False
    return True


async def _request_tokens(http: HttpClient, login: Login, form: dict[str, str]) -> Login:
    oauth, client = http.endpoint.oauth, login.registration
    secret = client.client_secret or oauth.client_secret
    method = (oauth.auth_method or client.auth_method) if secret else "none"
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    form = form | {"resource": oauth.resource_for(login.resource)}
    if method == "client_secret_basic":
        pair = f"{quote(client.client_id, safe='')}:{quote(secret, safe='')}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form["client_id"] = client.client_id
    if method == "client_secret_post":
        form["client_secret"] = secret

    async def post() -> ProviderAnswer:
        body = urlencode({key: value for key, value in form.items() if value}).encode()
        return await requests.ask(http, login.token_endpoint, headers, body)

    asked_at = time.time()
    answer = first = await post()
    while _is_about_form(answer) and _amend(form, answer, client.client_id):
        answer = await post()
    if answer.is_success and answer.document.get("access_token"):
        return _with_tokens(login, answer, asked_at)
    if _is_about_form(answer) and answer.error not in _DEAD_GRANT:
        answer = first  # The amendments did not help, and may have caused a refusal of their own.
    sent = [form.get(key, "") for key in ("refresh_token", "code", "code_verifier")]
    sent += [secret, headers.get("Authorization", "").removeprefix("Basic ")]
    cause = f"{login.issuer} gave no token ({answer.describe(sent)})"
    if _is_passing(answer):
        raise Transient(cause)
    raise TokenRefusal(cause, _advice(http.endpoint, answer, method, form), answer)


def _is_passing(answer: ProviderAnswer) -> bool:
    return is_temporary(answer.status) or answer.error in _PASSING_ERRORS


def _is_about_form(answer: ProviderAnswer) -> bool:
    """Whether the request was refused before its grant was looked at, and so used nothing up."""
    # Some providers call the grant invalid when it is only the `scope` parameter that they refuse.
    is_dead = answer.error in _DEAD_GRANT and not answer.mentions("scope")
    return answer.status >= 400 and not _is_passing(answer) and not is_dead


def _is_about_client(answer: ProviderAnswer) -> bool:
    if answer.error in _DEAD_GRANT:
        return False
    return answer.mentions("_client", "client_id", "client_secret", "authentication method")


def _amend(form: dict[str, str], refusal: ProviderAnswer, client_id: str) -> bool:
    """Providers contradict each other on two parameters. Returns whether one was changed."""
    # Many refuse `client_id` beside Basic authentication, and the Python SDK's server needs it.
    if "client_id" not in form and refusal.mentions("client_id"):
        form["client_id"] = client_id
        return True
    if form["grant_type"] == "refresh_token" and refusal.mentions("scope"):
        return bool(form.pop("scope", ""))
    return False


def _advice(
    endpoint: Endpoint, answer: ProviderAnswer, method: AuthMethod, form: dict[str, str]
) -> str:
    if advice := cures.advice_on_resource(endpoint.name, answer.text, bool(form["resource"])):
        return advice
    if not _is_about_client(answer):
        return ""
    if endpoint.oauth.client_id and not endpoint.oauth.client_secret:
        cure = endpoint.cure("oauth.client_secret=SECRET")
        return f"Check oauth.client_id. If the application has a secret, run: {cure}"
    other = "client_secret_basic" if method == "client_secret_post" else "client_secret_post"
    advice = f"To authenticate another way, run: {endpoint.cure(f'oauth.auth_method={other}')}"
    if endpoint.oauth.client_id:
        return f"First check oauth.client_id and oauth.client_secret. {advice}"
    return advice


def _with_tokens(login: Login, answer: ProviderAnswer, asked_at: float) -> Login:
    try:
        tokens = msgspec.convert(answer.document, _Tokens, strict=False)
    except msgspec.ValidationError as error:
        raise requests.failure(f"{login.issuer} gave an invalid token: {error}") from None
    is_bound = (tokens.token_type or "").lower() in _BOUND_TOKENS
    if is_bound or not re.fullmatch(r"[!-~]+", tokens.access_token):
        raise requests.failure(f"{login.issuer} gave a token that is no bearer token")
    renew_at = expires_at = None
    if tokens.expires_in:
        expires_at = asked_at + tokens.expires_in
        renew_at = expires_at - min(_RENEWAL_MARGIN, tokens.expires_in / 10)
    if isinstance(scope := answer.document.get("scope"), str):
        login = replace(login, granted_scopes=login.granted_scopes or tuple(scope.split()))
    return replace(
        login,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token or login.refresh_token,
        renew_at=renew_at,
        expires_at=expires_at,
        is_refused=False,
    )
