"""What a login settles with a provider before any token: the scopes, and who mcpd is there.

A provider knows mcpd by the `client_id` of the settings, else by a metadata document that the
settings name, else by a registration that mcpd makes itself.
"""

from typing import get_args

import msgspec

from mcpd.config.remote import AuthMethod, OAuth
from mcpd.oauth import cures, discovery, requests
from mcpd.oauth.discovery import Challenge, IssuerMetadata
from mcpd.oauth.store import Login, LoginOwner, Registration
from mcpd.web import urls
from mcpd.web.client import HttpClient, is_temporary
from mcpd.web.endpoint import Endpoint


async def prepare(
    http: HttpClient, challenge: Challenge | None, earlier: Login | None
) -> tuple[Login, IssuerMetadata]:
    """A login without tokens. Its client's id is empty if mcpd has to register."""
    endpoint, oauth = http.endpoint, http.endpoint.oauth
    resource, issuer = await discovery.discover(http, challenge)
    login = Login(
        owner=LoginOwner.of(endpoint),
        issuer=issuer.issuer,
        token_endpoint=issuer.token_endpoint,
        resource=resource.resource,
        registration=_configured_client(oauth, issuer),
        configured_scopes=oauth.scopes,
    )
    if earlier and not is_same_provider(earlier, login, oauth):
        if oauth.client_id:
            raise requests.failure(
                f"oauth.client_id was for {earlier.issuer} at {urls.origin(earlier.token_endpoint)}"
                f", and the server now names {login.issuer} at {urls.origin(login.token_endpoint)}"
                f". If that is right, first run: mcpd logout {endpoint.name}"
            )
        earlier = None
    kept = _scopes_to_keep(earlier, oauth)
    scopes = (*kept, *(oauth.scopes or (challenge or Challenge()).scopes))
    scopes = scopes or resource.scopes_supported
    # Some providers give a refresh token only for this scope. Alone, it would replace the defaults.
    is_personal = oauth.grant == "authorization_code"
    if scopes and is_personal and "offline_access" in issuer.scopes_supported:
        scopes = (*scopes, "offline_access")
    return msgspec.structs.replace(login, scopes=tuple(dict.fromkeys(scopes))), issuer


def is_same_provider(earlier: Login, login: Login, oauth: OAuth) -> bool:
    """With `oauth.issuer`, any metadata may claim that name, so the address must agree too."""
    if oauth.issuer and urls.origin(earlier.token_endpoint) != urls.origin(login.token_endpoint):
        return False
    return discovery.is_same_issuer(earlier.issuer, login.issuer)


def _scopes_to_keep(earlier: Login | None, oauth: OAuth) -> tuple[str, ...]:
    """A login asks for all that the last one had, unless the user has changed `oauth.scopes`."""
    if not earlier:
        return ()
    if earlier.configured_scopes != oauth.scopes:
        return earlier.wanted_scopes
    if not earlier.wanted_scopes:
        return earlier.scopes
    # A provider gives its default scopes only to a login that names none.
    return (*(earlier.scopes or earlier.granted_scopes), *earlier.wanted_scopes)


def _configured_client(oauth: OAuth, issuer: IssuerMetadata) -> Registration:
    if oauth.client_secret:
        return Registration(oauth.client_id, auth_method=_method_for_a_secret(issuer))
    if not oauth.client_id and issuer.client_id_metadata_document_supported:
        return Registration(oauth.client_metadata_url)
    return Registration(oauth.client_id)


async def register(
    http: HttpClient, issuer: IssuerMetadata, redirect_uri: str, scopes: tuple[str, ...]
) -> Registration:
    """Registers a new client, by RFC 7591."""
    endpoint = http.endpoint
    if not issuer.registration_endpoint:
        advice = _advice_to_register(endpoint)
        raise requests.failure(f"{issuer.issuer} lets no client register by itself. {advice}")
    offered = issuer.token_endpoint_auth_methods_supported
    usable = [method for method in get_args(AuthMethod) if method in offered] or ["none"]
    wish = {
        "client_name": "mcpd",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": endpoint.oauth.auth_method or usable[0],
    }
    if scopes:
        wish["scope"] = " ".join(scopes)
    headers = {"Content-Type": "application/json"}
    body = msgspec.json.encode(wish)
    answer = await requests.ask(http, issuer.registration_endpoint, headers, body)
    if not answer.is_success or not answer.document.get("client_id"):
        advice = _advice_on_refusal(endpoint, answer, redirect_uri)
        message = f"{issuer.issuer} did not register mcpd ({answer.describe()}). {advice}"
        raise requests.failure(message)
    secret = answer.document.get("client_secret") or ""
    default_method = _method_for_a_secret(issuer) if secret else "none"
    granted = {
        "client_id": answer.document["client_id"],
        "client_secret": secret,
        "auth_method": answer.document.get("token_endpoint_auth_method") or default_method,
        "redirect_uri": redirect_uri,
    }
    try:
        return msgspec.convert(granted, Registration)
    except msgspec.ValidationError as error:
        message = f"{issuer.issuer} gave mcpd a registration that it cannot use: {error}"
        raise requests.failure(message) from None


def _method_for_a_secret(issuer: IssuerMetadata) -> AuthMethod:
    methods = issuer.token_endpoint_auth_methods_supported
    if "client_secret_post" in methods and "client_secret_basic" not in methods:
        return "client_secret_post"
    return "client_secret_basic"


def _advice_on_refusal(endpoint: Endpoint, answer: requests.ProviderAnswer, uri: str) -> str:
    if is_temporary(answer.status):
        return "Try again later"
    if answer.mentions("redirect", "localhost"):
        cure = cures.other_redirect(endpoint.name, uri, bool(endpoint.oauth.redirect_port))
        return f"To try the other loopback name, run: {cure}"
    if answer.mentions("auth_method") and not endpoint.oauth.auth_method:
        return f"To ask for a secret, run: {endpoint.cure('oauth.auth_method=client_secret_basic')}"
    return _advice_to_register(endpoint)


def _advice_to_register(endpoint: Endpoint) -> str:
    uri = endpoint.oauth.redirect_to(8976)
    cure = endpoint.cure("oauth.client_id=ID", f"oauth.redirect_uri={uri}")
    return f"Register an application there, with the redirect address {uri}, and run: {cure}"
