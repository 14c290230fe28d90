"""The `sandbox` key: what a confined server is granted, and what makes that valid."""

import ipaddress
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from mcpd.config.remote import set_command
from mcpd.wire.errors import McpdError, suggest

WEB_PORTS = (80, 443)
_EVERY_PORT = range(1, 65536)
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::([0-9]{1,5}|\*))?")


class Grants(msgspec.Struct, frozen=True, kw_only=True):
    """The paths still hold their `${VAR}` and `~`, which are expanded at each start."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


class HostPattern(NamedTuple):
    """An entry of `hosts`. The host is a name, an address, `*.NAME` or `*`."""

    host: str
    ports: tuple[int, ...] | range


def check_sandbox(value: object) -> bool | dict[str, tuple[str, ...]]:
    """Returns False for no sandbox, and otherwise a table with every key of `Grants`."""
    if value is False:
        return False
    table = {} if value is True else value
    if not isinstance(table, dict):
        raise McpdError('must be true, false or a table, like { write = ["."] }')
    checked: dict[str, tuple[str, ...]] = dict.fromkeys(Grants.__struct_fields__, ())
    for key, given in table.items():
        if key not in checked:
            raise McpdError(f"unknown key '{key}'{suggest(key, list(checked))}")
        entries = [given] if isinstance(given, str) else given
        if not isinstance(entries, list | tuple) or not all(map(_is_entry, entries)):
            raise McpdError(f'{key} must be a list of texts that are not empty, like ["a", "b"]')
        checked[key] = tuple(entries)
    for entry in checked["hosts"]:
        parse_pattern(entry)
    return checked


def _is_entry(entry: object) -> bool:
    return isinstance(entry, str) and entry != "" and "\0" not in entry


def parse_pattern(entry: str) -> HostPattern:
    host, port = entry, None
    if match := _HOST_AND_PORT.fullmatch(entry):
        host, port = match[1] or match[2], match[3]
    try:
        if host.startswith("*."):
            host = "*." + plain_host(host[2:])
        elif host != "*":
            host = plain_host(host)
        if port is None:
            return HostPattern(host, WEB_PORTS)
        if port == "*":
            return HostPattern(host, _EVERY_PORT)
        if int(port) in _EVERY_PORT:
            return HostPattern(host, (int(port),))
    except ValueError:
        pass
    raise McpdError(
        f"'{entry}' is no host: write a list like "
        '["docs.example.com", "*.example.org", "127.0.0.1:8000"], with no scheme or path'
    )


def plain_host(host: str) -> str:
    """The one spelling of a name or an address. Raises ValueError for any other text."""
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        if address.scope_id:
            raise ValueError(host)
        return str(address.ipv4_mapped or address)
    name = host.removesuffix(".").encode("idna").decode().lower()
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(host)
    return name


def entry_for(host: str, port: int) -> str:
    """The narrowest usual entry of `hosts` that allows this host and port."""
    if ":" in host:
        host = f"[{host}]"
    return host if port in WEB_PORTS else f"{host}:{port}"


def allow_command(name: str, grants: Grants, refused: Iterable[str]) -> str:
    """The command that adds the refused entries to a server's `hosts`."""
    hosts = json.dumps([*dict.fromkeys([*grants.hosts, *refused])], separators=(",", ":"))
    return set_command(name, f"sandbox.hosts={hosts}")
