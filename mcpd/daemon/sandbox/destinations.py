"""The rule for where a sandboxed server may connect. It has no I/O.

A host must be listed, and must not lead to a private address unless that address is listed too.
Otherwise whoever controls a listed name could point it at the user's own machine or network.
"""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from mcpd.config.sandbox import HostPattern, parse_pattern

LOOPBACK = ("127.0.0.1", "::1")  # What `localhost` stands for. It is never looked up.

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def is_public(address: str) -> bool:
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        # Some IPv6 addresses only wrap an IPv4 one.
        if parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif inner := parsed.ipv4_mapped or parsed.sixtofour:
            parsed = inner
        elif parsed not in _GLOBAL_UNICAST:
            return False
    return parsed.is_global and not parsed.is_multicast


def known_addresses(host: str) -> tuple[str, ...]:
    """The addresses of a host that needs no lookup."""
    if host == "localhost":
        return LOOPBACK
    try:
        return (str(ip_address(host)),)
    except ValueError:
        return ()


class Destinations:
    """Every host and address is given in the spelling of `plain_host`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._patterns = [parse_pattern(entry) for entry in entries]

    def allows_host(self, host: str, port: int) -> bool:
        """A name is judged before its lookup, which could itself carry data out."""
        addresses = known_addresses(host)
        if not addresses:
            return any(_matches_name(pattern, host) for pattern in self._for_port(port))
        if any(self._lists(address, port) for address in addresses):
            return True
        allows_any = any(pattern.host == "*" for pattern in self._for_port(port))
        return allows_any and all(map(is_public, addresses))

    def allows_address(self, address: str, port: int) -> bool:
        """Judges an address that an allowed host has led to."""
        return is_public(address) or self._lists(address, port)

    def _lists(self, address: str, port: int) -> bool:
        return any(address in known_addresses(pattern.host) for pattern in self._for_port(port))

    def _for_port(self, port: int) -> list[HostPattern]:
        return [pattern for pattern in self._patterns if port in pattern.ports]


def _matches_name(pattern: HostPattern, name: str) -> bool:
    if pattern.host.startswith("*"):
        return name.endswith(pattern.host[1:])
    return name == pattern.host
