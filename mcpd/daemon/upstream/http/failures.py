"""What can go wrong with a request, in words that follow the server's name, and what it means."""

import re
from http.client import responses

from mcpd.config.remote import set_command
from mcpd.config.secrets import Secrets
from mcpd.daemon.upstream.http import messages
from mcpd.daemon.upstream.http.messages import RemoteSession
from mcpd.web import client, urls
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError, own_error
from mcpd.wire.jsontext import encode

_MAX_ERROR_BODY = 64 << 10
_MAX_QUOTE = 200
_MODERN_ERRORS = (-32020, -32021, -32022)
_NOT_UNDERSTOOD = (400, 404, 405)
# A server of any era may answer with these.
_NO_VERDICT = (401, 403, 407, 408, 429)


class RunLost(McpdError):
    """The fault is not one request's, and counts as the server's exit."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "server_exited")


class SessionForgotten(McpdError):
    def __init__(self, session: RemoteSession, *, has_not_run: bool = False) -> None:
        """`has_not_run` says that the request is proved to have been refused before it ran."""
        super().__init__("has forgotten the session", "server_exited")
        self.session = session
        self.has_not_run = has_not_run


class HttpError(McpdError):
    """A response that is not what was asked for. Its body may be a JSON-RPC error."""

    def __init__(self, message: str, status: int, body: bytes, retry_after: str = "") -> None:
        super().__init__(message, "overloaded" if status == 429 else "http_error")
        self.status = status
        self.retry_after = retry_after
        self.code = messages.error_code(body)
        self.error = b"" if self.code is None else bytes(jsonrpc.read_envelope(body).error)
        self._wording = [
            word for word in re.findall(rb"[\w-]+", self.error or body) if word.isalpha()
        ]

    def is_like(self, other: "HttpError") -> bool:
        """Compares only plain words, since ids and times differ between any two."""
        return (self.status, self._wording) == (other.status, other._wording)


async def http_error(response: client.Response, secrets: Secrets) -> HttpError:
    try:
        body = await client.read(response, _MAX_ERROR_BODY)
    except client.Dropped:
        body = b""
    finally:
        response.release()
    # An error page may repeat the request's headers.
    body = secrets.mask_bytes(b" ".join(messages.lines_of(body)))
    body = _cookies_of(response).mask_bytes(body)
    message = f"answered HTTP {response.status} {responses.get(response.status, '')}".rstrip()
    if response.content_type == "text/html":
        message += " with a web page"
        title = re.search(rb"<title>([^<]*)", body, re.IGNORECASE)
        quote = title[1] if title else b""
    else:
        quote = body
    if response.status < 300:
        message += ", which is no MCP reply"
    if wait := response.headers.get("Retry-After", "")[:_MAX_QUOTE]:
        message += f" (Retry-After: {wait})"
    if text := " ".join(quote.decode("utf-8", "replace").split()):
        message += f": {text[:_MAX_QUOTE]}"
    if response.status in (404, 405):
        message += f" (at {urls.shown(str(response.url))})"
    return HttpError(message, response.status, body, wait)


def _cookies_of(response: client.Response) -> Secrets:
    """Cookies may change with each response, so they are not added to the server's secrets."""
    pairs = response.request_info.headers.get("Cookie", "").split("; ")
    pairs += [f"{name}={cookie.coded_value}" for name, cookie in response.cookies.items()]
    cookies = Secrets()
    cookies.add([*pairs, *(pair.partition("=")[2].strip('"') for pair in pairs)])
    return cookies


def as_json_rpc_error(error: McpdError, text: str) -> bytes:
    """`data.transient` tells a caller that it may ask again, as when it polls a task."""
    data: dict[str, object] = {"reason": error.reason}
    if may_pass(error):
        data["transient"] = True
    if isinstance(error, HttpError) and re.fullmatch(r"[0-9]{1,6}", error.retry_after):
        data["retryAfter"] = int(error.retry_after)
    return encode(own_error(error.reason, text) | {"data": data})


def may_pass(error: McpdError) -> bool:
    """Whether the fault may be gone at the next try."""
    if isinstance(error, HttpError):
        return client.is_temporary(error.status)
    return isinstance(error, client.Transient)


def may_be_the_sessions(error: McpdError) -> bool:
    """Whether the same request might work in another session."""
    if isinstance(error, HttpError):
        return error.status >= 400 and error.status != 429
    return isinstance(error, client.Dropped)


# What a failed handshake says of the server: its era, its transport, or only its health.


def may_be_http_sse(error: HttpError) -> bool:
    """Whether a server that refused `initialize` like this may speak the older transport."""
    return error.status in _NOT_UNDERSTOOD and error.code not in _MODERN_ERRORS


def may_be_the_other_era(method: str, error: McpdError) -> bool:
    """Then the router gets the refusal, and tries the other era's handshake."""
    if not isinstance(error, HttpError):
        return False
    if error.status < 400:
        return error.code is not None
    if method == "server/discover":
        # Legacy servers refuse a request outside a session in many ways, even with 500.
        return error.status <= 500 and error.status not in _NO_VERDICT
    return error.status in _NOT_UNDERSTOOD


def reason_of_loss(error: McpdError) -> str:
    """Only `server_exited` is followed by a restart."""
    if error.reason in ("login_required", "server_exited"):
        return error.reason
    if may_pass(error) or isinstance(error, client.Unreachable):
        return "server_exited"
    return "server_unavailable"


def with_advice(error: McpdError, name: str) -> str:
    """A refused handshake is most often a slip in the settings, so the message says where."""
    if isinstance(error, HttpError) and error.status in (401, 403):
        return f"{error}; check the key or token in its headers or url"
    if isinstance(error, HttpError) and (error.status in (404, 405) or error.status < 300):
        return f"{error}; check the path in its url"
    if isinstance(error, HttpError) and error.status in (400, 422):
        cure = set_command(name, "client_capabilities={}")
        return f"{error}; if it minds what mcpd declares, use --set or run: {cure}"
    return str(error)
