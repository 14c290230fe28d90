"""An HTTP client that keeps credentials within their origin, and says plainly what went wrong.

The message of each error follows the name of whoever was asked, as in "cannot be reached".
"""

import asyncio
import os
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from http.cookiejar import http2time  # type: ignore[attr-defined]
from typing import Self
from urllib.parse import urljoin

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from mcpd.version import VERSION
from mcpd.web import network, urls
from mcpd.web.endpoint import Endpoint
from mcpd.web.sse import EVENT_STREAM
from mcpd.wire.errors import McpdError

Response = aiohttp.ClientResponse
Cookies = dict[str, str]

POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}
CONNECT_TIMEOUT = 20.0
MAX_REDIRECTS = 5
MAX_HEADER = 128 << 10  # A security policy or a signed cookie is often past aiohttp's 8 KiB.
# Node and uvicorn close an idle connection after five seconds. A request that crosses the close
# is lost, and cannot be sent again, since nobody knows whether it ran.
_IDLE_TIMEOUT = 4.0
_TCP_KEEPALIVE_INTERVAL = 30
_MAX_COOKIES = 50


class Unreachable(McpdError):
    """No connection could be made, so nothing was sent."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "server_unavailable")


class Transient(McpdError):
    """The cause may be gone at the next try."""

    def __init__(self, message: str, reason: str = "server_unavailable") -> None:
        super().__init__(message, reason)


class Dropped(Transient):
    """The connection broke, perhaps after the request had arrived."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "server_exited")


class HttpClient:
    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext) -> None:
        self.endpoint = endpoint
        self._origin = urls.origin(endpoint.url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=tls, limit=0, keepalive_timeout=_IDLE_TIMEOUT, socket_factory=_probed_socket
            ),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"mcpd/{VERSION}"},
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
        )

    @classmethod
    async def open(cls, endpoint: Endpoint) -> Self:
        return cls(endpoint, await asyncio.to_thread(network.tls_context, endpoint.variables))

    async def aclose(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        cookies: Cookies | None = None,
    ) -> Response:
        """Returns when the headers have come. The caller releases the response.

        `cookies` are those of the server's origin, and are sent there and kept up to date.
        """
        origin = urls.origin(url)
        if origin == self._origin:
            merged = CIMultiDict(self.endpoint.headers)
            merged.update(headers)
            headers = merged
        if origin != self._origin or cookies is None:
            cookies = {}
        # The other redirects would turn a POST into a GET.
        followed = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
        for _ in range(MAX_REDIRECTS):
            response = await self._request_once(method, url, _with_cookies(headers, cookies), body)
            _keep_cookies(cookies, response)
            if not 300 <= response.status < 400 or "Location" not in response.headers:
                return response
            response.release()
            url = join(url, response.headers["Location"])
            if urls.origin(url) != origin:
                raise McpdError(
                    f"redirects to another origin, {urls.origin(url)}, which mcpd does not follow",
                    "server_unavailable",
                )
            if response.status not in followed:
                raise McpdError(
                    f"redirects with HTTP {response.status} to {urls.shown(url)}, "
                    f"which a {method} cannot follow; check its url",
                    "server_unavailable",
                )
        raise McpdError(f"redirects {MAX_REDIRECTS} times or more", "server_unavailable")

    async def _request_once(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        proxy = network.proxy_for(url, self.endpoint.variables)
        try:
            return await self._session.request(
                method,
                URL(url, encoded=url.isascii()),  # A signed address must keep its spelling.
                headers=headers,
                data=body,
                proxy=proxy,
                allow_redirects=False,
            )
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ClientHttpProxyError,
            aiohttp.ConnectionTimeoutError,
        ) as error:
            route = f" through the proxy {urls.origin(proxy)}" if proxy else ""
            message = (
                f"cannot be reached at {urls.origin(url)}{route}: {_explain(error, self.endpoint)}"
            )
            raise Unreachable(message) from None
        except ValueError:
            message = "cannot be asked: its address, its proxy or a header is not valid HTTP"
            raise McpdError(message, "server_unavailable") from None
        except aiohttp.ClientResponseError:
            raise Dropped("answered with something that is not HTTP") from None
        except (aiohttp.ClientError, OSError):
            raise Dropped("closed the connection before it answered") from None


def is_temporary(status: int) -> bool:
    return status in (408, 429) or status >= 500


def join(url: str, reference: str) -> str:
    try:
        return urljoin(url, reference)
    except ValueError:
        raise McpdError("names an invalid address", "server_unavailable") from None


def _with_cookies(headers: Mapping[str, str], cookies: Cookies) -> Mapping[str, str]:
    """A cookie in the server's own `headers` setting wins over a kept one of that name."""
    if not cookies:
        return headers
    merged = CIMultiDict(headers)
    pairs = [pair.strip() for pair in merged.get("Cookie", "").split(";") if pair.strip()]
    fixed = {pair.partition("=")[0] for pair in pairs}
    pairs += [f"{name}={value}" for name, value in cookies.items() if name not in fixed]
    merged["Cookie"] = "; ".join(pairs)
    return merged


def _keep_cookies(cookies: Cookies, response: Response) -> None:
    """Path and domain do not matter, since the cookies go to one server's origin alone."""
    for name, cookie in response.cookies.items():
        cookies.pop(name, None)
        if cookie["max-age"]:
            has_expired = bool(re.fullmatch(r"-\d+|0+", cookie["max-age"]))
        else:
            expires_at = http2time(cookie["expires"])
            has_expired = expires_at is not None and expires_at <= time.time()
        if not has_expired:
            cookies[name] = cookie.coded_value
    for name in list(cookies)[:-_MAX_COOKIES]:
        del cookies[name]


async def chunks(response: Response) -> AsyncIterator[bytes]:
    try:
        while chunk := await response.content.readany():
            yield chunk
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise Dropped("broke off in the middle of its answer") from None


async def read(response: Response, limit: int) -> bytes:
    """The body. One that is longer than `limit` is read no further than needed to show that."""
    body = bytearray()
    async for chunk in chunks(response):
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


def _explain(error: Exception, endpoint: Endpoint) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        fault = getattr(error.certificate_error, "verify_message", "it is invalid")
        cure = endpoint.cure("env.SSL_CERT_FILE=FILE")
        return (
            f"its certificate is not trusted ({fault}). To trust a private authority, "
            f"add the server with --env SSL_CERT_FILE=FILE, or run: {cure}"
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if not isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection within {CONNECT_TIMEOUT:g}s"
    cause = error.os_error
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({cause.reason})"
    if isinstance(cause, socket.gaierror) or not cause.errno:
        return cause.strerror or str(cause) or "the connection was closed"
    return os.strerror(cause.errno)


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A stream may be silent for hours. Without probes, nobody would notice that it has died."""
    family, kind, protocol, _, _ = address
    probed = socket.socket(family, kind, protocol)
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # The second is macOS's first.
        if hasattr(socket, name):
            probed.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_KEEPALIVE_INTERVAL)
    return probed
