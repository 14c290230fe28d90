"""What the proxy and certificate variables ask for.

The variables are read from a server's own variables. An HTTP library would read the daemon's.
"""

import os
import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from mcpd.config.environment import CERTIFICATE_VARIABLES
from mcpd.config.remote import is_loopback
from mcpd.wire.errors import McpdError

# This variable adds to the system's authorities, while each of the others replaces them.
_ADDING = "NODE_EXTRA_CA_CERTS"


def proxy_for(url: str, variables: Mapping[str, str]) -> str | None:
    def read(name: str) -> str:
        return variables.get(name) or variables.get(name.upper()) or ""

    parts = urlsplit(url)
    proxy = read(f"{parts.scheme}_proxy") or read("all_proxy")
    exempt = {"no": read("no_proxy")}
    if not proxy or urllib.request.proxy_bypass_environment(parts.netloc, exempt):  # type: ignore[attr-defined]
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    # Another machine's loopback is not ours, and its proxy would see a local server's tokens.
    if is_loopback(url) and not is_loopback(proxy):
        return None
    if not proxy.startswith(("http://", "https://")):
        kind = proxy.partition("://")[0]
        raise McpdError(f"cannot use a {kind} proxy: only http and https ones work")
    return proxy


def tls_context(variables: Mapping[str, str]) -> ssl.SSLContext:
    """Reads files, so the daemon calls this in a thread."""
    sources = []
    for name in CERTIFICATE_VARIABLES:
        if path := variables.get(name):
            try:
                sources.append((name, path, os.stat(path).st_mtime_ns))
            except OSError as error:
                raise McpdError(f"{name} names {path}: {error.strerror}") from None
    return _context(tuple(sources))


# A context takes a megabyte, so servers share one for as long as its files stay the same.
@lru_cache(maxsize=8)
def _context(sources: tuple[tuple[str, str, int], ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if all(name == _ADDING for name, _, _ in sources):
        context.load_default_certs()
    for name, path, _ in sources:
        try:
            if os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError:
            raise McpdError(f"{name} names {path}, which holds no readable certificate") from None
    return context
