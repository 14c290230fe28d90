"""Origins, which decide where a credential may go."""

import re
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def origin(url: str) -> str:
    """The scheme, host and port in one spelling. An origin holds no secret."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return "an invalid address"
    if ":" in host:
        host = f"[{host}]"
    if port is None or port == _DEFAULT_PORTS.get(parts.scheme):
        return f"{parts.scheme}://{host}"
    return f"{parts.scheme}://{host}:{port}"


def canonical(url: str) -> str:
    """The name by which OAuth knows the server at this address."""
    return origin(url) + urlsplit(url).path.rstrip("/")


def shown(url: str) -> str:
    """The address for a message: without its query, or a part of its path that looks like a key."""
    return origin(url) + re.sub(r"(?<=/)(?=[^/]*[0-9A-Z])[^/]{20,}", "***", urlsplit(url).path)
