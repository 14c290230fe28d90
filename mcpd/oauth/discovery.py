"""Finds a server's provider, from the server's challenge and the metadata of RFC 9728 and 8414.

A challenge is the `WWW-Authenticate: Bearer` header with which a server refuses a request.
"""

import re
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import parse_http_list

import msgspec

from mcpd.oauth import requests
from mcpd.oauth.requests import check_address, failure
from mcpd.web import urls
from mcpd.web.client import HttpClient, Transient, is_temporary
from mcpd.web.endpoint import Endpoint
from mcpd.wire.errors import McpdError

T = TypeVar("T")

# One item of the header's list: perhaps a scheme, then perhaps one `name=value`.
_ITEM = re.compile(r'(?:([\w-]+)(?:\s+(?![\s=])|$))?(?:([\w-]+)\s*=\s*"?(.*?)"?)?')


class Challenge(msgspec.Struct, frozen=True):
    error: str = ""
    scopes: tuple[str, ...] = ()
    resource_metadata: str = ""


class ResourceMetadata(msgspec.Struct, frozen=True):
    resource: str
    authorization_servers: tuple[str, ...] = ()
    scopes_supported: tuple[str, ...] = ()


class IssuerMetadata(msgspec.Struct, frozen=True):
    issuer: str
    token_endpoint: str
    authorization_endpoint: str = ""
    registration_endpoint: str = ""
    scopes_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    client_id_metadata_document_supported: bool = False
    authorization_response_iss_parameter_supported: bool = False


def bearer_challenge(headers: Iterable[str]) -> Challenge | None:
    """A header may offer several schemes, each followed by its own parameters."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in parse_http_list(", ".join(headers)):
        if match := _ITEM.fullmatch(item):
            scheme, name, value = match.groups()
            if scheme:
                parameters = schemes.setdefault(scheme.lower(), {})
            if name:
                parameters[name.lower()] = value
    if "bearer" not in schemes:
        return None
    bearer = schemes["bearer"]
    return Challenge(
        bearer.get("error", ""),
        tuple(bearer.get("scope", "").split()),
        bearer.get("resource_metadata", ""),
    )


def is_same_issuer(one: str, other: str) -> bool:
    """Compares exactly, except for a final slash on an empty path, which URL libraries add."""
    shorter, longer = sorted((one, other), key=len)
    return shorter == longer or (longer == f"{shorter}/" and shorter.count("/") == 2)


async def discover(
    http: HttpClient, challenge: Challenge | None
) -> tuple[ResourceMetadata, IssuerMetadata]:
    """There is no challenge if the server has refused no request."""
    url = http.endpoint.url
    check_address(url, url)
    resource = await _resource_metadata(http, challenge or Challenge())
    if resource and resource.authorization_servers:
        issuer = await _issuer_metadata(http, check_address(resource.authorization_servers[0], url))
    else:
        resource = resource or ResourceMetadata(urls.canonical(url))
        issuer = await _own_issuer_metadata(http, urls.origin(url), has_refused=bool(challenge))
    check_address(issuer.token_endpoint, url)
    for address in (issuer.authorization_endpoint, issuer.registration_endpoint):
        if address:
            check_address(address, url)
    return resource, issuer


async def _resource_metadata(http: HttpClient, challenge: Challenge) -> ResourceMetadata | None:
    endpoint, url = http.endpoint, http.endpoint.url
    well_known = f"{urls.origin(url)}/.well-known/oauth-protected-resource"
    addresses = [well_known + urlsplit(url).path.rstrip("/"), well_known]
    if challenge.resource_metadata:
        addresses.insert(0, check_address(challenge.resource_metadata, url))
    metadata = await _first_document(http, addresses, ResourceMetadata)
    if not metadata or _covers(metadata.resource, url):
        return metadata
    if metadata.resource != endpoint.oauth.resource:
        raise failure(
            f"the server's OAuth metadata is for another resource, {metadata.resource!r}, and not "
            f"for {urls.shown(url)}. Only if this server may have your tokens for that resource, "
            f"run: {endpoint.cure(f'oauth.resource={metadata.resource}')}"
        )
    return metadata


def _covers(resource: str, url: str) -> bool:
    if urls.origin(resource) != urls.origin(url):
        return False
    return f"{urls.canonical(url)}/".startswith(f"{urls.canonical(resource)}/")


async def _issuer_metadata(http: HttpClient, issuer: str) -> IssuerMetadata:
    origin = urls.origin(issuer)
    path = urls.canonical(issuer).removeprefix(origin)
    addresses = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    metadata = await _first_document(http, addresses, IssuerMetadata)
    if not metadata:
        raise failure(f"the server names {issuer} as its provider, which publishes no metadata")
    if not is_same_issuer(metadata.issuer, issuer):
        _check_other_issuer(http.endpoint, issuer, metadata.issuer)
    return metadata


async def _own_issuer_metadata(http: HttpClient, origin: str, has_refused: bool) -> IssuerMetadata:
    """A server of revision 2025-03-26 is its own provider, with default paths."""
    address = f"{origin}/.well-known/oauth-authorization-server"
    if metadata := await _first_document(http, [address], IssuerMetadata):
        if urls.origin(metadata.issuer) != origin:
            _check_other_issuer(http.endpoint, origin, metadata.issuer)
        return metadata
    if not has_refused:
        raise McpdError("the server asks for no login, and names no authorization server")
    return IssuerMetadata(
        issuer=origin,
        token_endpoint=f"{origin}/token",
        authorization_endpoint=f"{origin}/authorize",
        registration_endpoint=f"{origin}/register",
        code_challenge_methods_supported=("S256",),
    )


def _check_other_issuer(endpoint: Endpoint, asked: str, named: str) -> None:
    """One provider could pose as another, so only the user can allow a second name."""
    if not (endpoint.oauth.issuer and is_same_issuer(named, endpoint.oauth.issuer)):
        raise failure(
            f"the metadata of {asked} names another issuer, {named!r}. If you know that both are "
            f"one provider, run: {endpoint.cure(f'oauth.issuer={named}')}"
        )


async def _first_document(http: HttpClient, addresses: list[str], kind: type[T]) -> T | None:
    """Returns None only if every address says that there is no such document.

    An address that fails is passed over, and is asked once more after the others.
    """
    queue = list(dict.fromkeys(addresses))
    faults: dict[str, McpdError] = {}
    while queue:
        address = queue.pop(0)
        try:
            document = await _document_at(http, address, kind)
        except McpdError as fault:
            if address not in faults:
                queue.append(address)
            faults[address] = fault
            continue
        if document:
            return document
        faults.pop(address, None)
    if faults:
        raise next(iter(faults.values()))
    return None


async def _document_at(http: HttpClient, address: str, kind: type[T]) -> T | None:
    answer = await requests.ask(http, address)
    if is_temporary(answer.status):
        raise Transient(f"{address} answered HTTP {answer.status}; try again later")
    if not answer.is_success or not answer.document:
        return None
    given = {key: value for key, value in answer.document.items() if value is not None}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise failure(f"{address} holds invalid metadata: {error}") from None
