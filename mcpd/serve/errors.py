"""How a request is turned down."""

from aiohttp import web

from mcpd.wire import jsonrpc
from mcpd.wire.errors import INVALID_REQUEST, McpdError, own_error
from mcpd.wire.jsontext import encode

_STATUS_OF_REASON = {"unknown_server": 404, "bad_input": 404, "too_large": 413}


class Refused(Exception):
    """Ends a request with an HTTP status. The body is a JSON-RPC error, for hosts to show."""

    def __init__(self, status: int, error: bytes, id: bytes = b"") -> None:
        self.status = status
        self.error = error
        self.id = id
        self.headers: dict[str, str] = {}

    def response(self) -> web.Response:
        body = jsonrpc.response(self.id or b"null", False, self.error)
        return web.Response(
            status=self.status, body=body, headers=self.headers, content_type="application/json"
        )


def refusal(status: int, message: str, id: bytes = b"", code: int = INVALID_REQUEST) -> Refused:
    return Refused(status, jsonrpc.error(code, message), id)


def refusal_for(error: McpdError) -> Refused:
    """One of mcpd's own errors, met before the request could be passed on."""
    return Refused(_STATUS_OF_REASON.get(error.reason, 503), as_json(error))


def as_json(error: McpdError) -> bytes:
    return encode(own_error(error.reason, str(error)))
