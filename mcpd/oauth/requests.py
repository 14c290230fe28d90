"""Requests for the small JSON documents of OAuth, and the addresses that they may go to."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from mcpd.config import remote
from mcpd.config.secrets import Secrets
from mcpd.web import client, urls
from mcpd.wire.errors import McpdError

REQUEST_TIMEOUT = 30.0
MAX_DOCUMENT = 1 << 20
_MAX_QUOTE = 300


class ProviderAnswer(msgspec.Struct, frozen=True):
    status: int
    document: dict[str, Any]  # The document is empty unless the body is a JSON object.

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def error(self) -> str:
        return str(self.document.get("error") or "")

    @property
    def text(self) -> str:
        """OAuth has few error codes, so the real cause of a refusal is often only in its words."""
        return str(self.document).lower()

    def mentions(self, *words: str) -> bool:
        return any(word in self.text for word in words)

    def describe(self, sent: Iterable[str] = ()) -> str:
        """Some providers quote the credentials that were `sent`. Once cut, one cannot be masked."""
        secrets = Secrets()
        secrets.add(sent)
        keys = ("error", "error_description", "message", "msg", "detail")
        parts = [str(self.document[key]) for key in keys if self.document.get(key)]
        text = " ".join(secrets.mask(": ".join(parts)).split())
        return text[:_MAX_QUOTE] or f"HTTP {self.status}"


def failure(message: str) -> McpdError:
    return McpdError(message, "server_unavailable")


def check_address(url: str, server_url: str) -> str:
    """Plain HTTP is for loopback alone, and a server elsewhere cannot send mcpd there."""
    is_local = url.startswith("http://") and all(map(remote.is_loopback, (url, server_url)))
    if not (url.startswith("https://") or is_local):
        raise failure(f"OAuth needs https, except on loopback, and {urls.origin(url)} is neither")
    try:
        remote.check_url(url)
    except McpdError as error:
        raise failure(f"an address in the OAuth metadata {error}") from None
    return url


async def ask(
    http: client.HttpClient, url: str, headers: Mapping[str, str] = {}, body: bytes | None = None
) -> ProviderAnswer:
    """Sends a GET, or a POST of `body`. A request that gets no answer raises `Transient`."""
    method = "GET" if body is None else "POST"
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT):
            sending = http.request(method, url, {"Accept": "application/json", **headers}, body)
            async with await sending as response:
                data = await client.read(response, MAX_DOCUMENT)
    except TimeoutError:
        raise client.Transient(
            f"{urls.shown(url)} gave no answer in {REQUEST_TIMEOUT:g}s"
        ) from None
    except McpdError as error:
        raise client.Transient(f"{urls.origin(url)} {error}") from None
    try:
        return ProviderAnswer(response.status, msgspec.json.decode(data, type=dict[str, Any]))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ProviderAnswer(response.status, {})
