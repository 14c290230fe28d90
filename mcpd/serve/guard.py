"""Who may come in: the checks of `Host`, `Origin` and the bearer token.

A port is open to every local user, and to every web page in their browsers. The token keeps out
the first. `Origin` and `Host` keep out a page, also one whose name now resolves to this machine.

A page whose origin passes may read the responses, by CORS. Its browser first asks with a preflight,
which cannot carry the token and so is answered without one.
"""

import hmac
import re
import socket
from functools import lru_cache

from aiohttp import hdrs, web

from mcpd.serve.posts import refusal
from mcpd.wire.errors import McpdError

METHODS = "POST, GET, DELETE"

_LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})
# What Docker and Podman call the machine that runs the container. Public DNS has no `.internal`.
_CONTAINER_NAMES = frozenset({"host.docker.internal", "host.containers.internal"})
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_HEADER_NAMES = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~, -]*")
_CURE = "`mcpd serve --allow-host NAME` adds a name"


class Guard:
    def __init__(self, host: str, allowed: list[str], token: str | None) -> None:
        """`host` is the name or address to listen on. With no token, none is asked for."""
        self._token = token
        self._local_names = _LOOPBACK_NAMES | {host.lower(), *map(_allowed_name, allowed)}
        self._names = self._local_names
        if token is not None:
            self._names |= _CONTAINER_NAMES | {socket.gethostname().lower()}

    def check_names(self, request: web.BaseRequest) -> dict[str, str]:
        """Returns the CORS headers, which every response to a page needs."""
        hosts = request.headers.getall(hdrs.HOST, ())
        if len(hosts) != 1 or not self._is_own(_name_in(hosts[0]), request):
            known = ", ".join(sorted(self._local_names))
            raise refusal(421, f"the Host header must name this machine, such as {known}; {_CURE}")
        origins = request.headers.getall(hdrs.ORIGIN, ())
        if not origins:
            return {}
        if len(origins) > 1 or not self._is_local_origin(origins[0]):
            raise refusal(403, f"requests from that Origin are not allowed; {_CURE}")
        return {
            hdrs.ACCESS_CONTROL_ALLOW_ORIGIN: origins[0],
            hdrs.ACCESS_CONTROL_EXPOSE_HEADERS: "Mcp-Session-Id, WWW-Authenticate",
            hdrs.VARY: hdrs.ORIGIN,
        }

    def check_token(self, request: web.BaseRequest) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        if is_bearer and given.isascii() and hmac.compare_digest(given.strip(), self._token):
            return
        if is_bearer:
            fault, challenge = "the bearer token is wrong", 'Bearer error="invalid_token"'
        else:
            fault, challenge = "the header 'Authorization: Bearer TOKEN' is missing", "Bearer"
        refused = refusal(401, f"{fault}; `mcpd serve --print-token` shows the token")
        refused.headers[hdrs.WWW_AUTHENTICATE] = challenge
        raise refused

    def _is_own(self, name: str | None, request: web.BaseRequest) -> bool:
        if name in self._names:
            return True
        # With `--host 0.0.0.0`, each of the machine's addresses stands for it.
        address = request.get_extra_info("sockname")
        return address is not None and name == address[0]

    def _is_local_origin(self, origin: str) -> bool:
        scheme, _, authority = origin.partition("://")
        return scheme in ("http", "https") and _name_in(authority) in self._local_names


@lru_cache(maxsize=16)
def _name_in(authority: str) -> str | None:
    """The host of `host:port`. Any port will do, since a tunnel or a container may change it."""
    match = _AUTHORITY.fullmatch(authority.lower())
    if match is None:
        return None
    return match[1] or match[2]


def _allowed_name(given: str) -> str:
    name = _name_in(given) or _name_in(f"[{given}]")
    if name is None:
        raise McpdError(f"--allow-host takes a host's name or address, not '{given}'")
    return name


def preflight_headers(request: web.BaseRequest) -> dict[str, str]:
    """Each tool may have `Mcp-Param-*` headers of its own, so all that are asked for pass."""
    wanted = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
    return {
        hdrs.ACCESS_CONTROL_ALLOW_METHODS: METHODS,
        hdrs.ACCESS_CONTROL_ALLOW_HEADERS: wanted if _HEADER_NAMES.fullmatch(wanted) else "",
        hdrs.ACCESS_CONTROL_MAX_AGE: "600",
    }
