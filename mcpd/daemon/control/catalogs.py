"""Servers' lists for control methods, from the routers' catalogs: one server's, or a group's."""

import asyncio
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from mcpd.core.groups.lists.directory import Directory, Listing, merge, read_listing
from mcpd.core.groups.member import SLOW_TIMEOUT
from mcpd.daemon import background
from mcpd.daemon.control.connection import Control, Located
from mcpd.daemon.groups import Group
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.wire import jsonrpc
from mcpd.wire.errors import METHOD_NOT_FOUND, McpdError
from mcpd.wire.jsonrpc import member, string
from mcpd.wire.protocol import LISTS

# The fetches that nobody need wait for to their end, and when each will be too slow.
_under_way: dict[tuple[Instance, str], tuple[asyncio.Task[None], float]] = {}
# Each server's last list of each kind, whole and by item. Reading thousands of items takes a while.
_read: WeakKeyDictionary[Server, dict[str, tuple[bytes, Listing]]] = WeakKeyDictionary()


async def start(server: Server, instance: Instance) -> None:
    if refusal := instance.closed_because or server.refusal_reason:
        raise McpdError(refusal, "server_unavailable")
    instance.demand()
    await instance.started()


async def fetch(server: Server, instance: Instance, method: str) -> tuple[bool, bytes]:
    """Starts the server if need be. A list runs nothing, so a crash is worth one more try."""
    router = instance.router
    for _ in range(2):
        await start(server, instance)
        if handshake := router.handshake:
            instance.fetch_list(method)
            await instance.watchers.until(lambda: method not in router.catalog.fetching)
            if router.handshake is handshake and router.catalog.snapshot:
                return router.catalog.snapshot.lists.get(method, (False, b"{}"))
    fault = f"{server.name} exited while it answered {method}; see: mcpd logs {server.name}"
    raise McpdError(fault, "server_exited")


def listing_of(server: Server, method: str, body: bytes) -> Listing:
    known = _read.setdefault(server, {})
    if method not in known or known[method][0] != body:
        array = bytes(member(body, LISTS[method][1]))
        known[method] = (body, read_listing(method, array))
    return known[method][1]


def members_of(control: Control, group: Group, params: Located) -> dict[Server, Instance]:
    servers = group.members(params.caller()).values()
    return {server: control.instance(server, params) for server in servers}


async def gather(
    group: Group, instances: dict[Server, Instance], method: str, *, may_start: bool
) -> tuple[Directory, dict[str, str]]:
    """The members' merged list, and those that it lacks, each with the reason.

    With `may_start`, a sleeping member is started if nothing is known of it.
    """
    fetches = []
    for server, instance in instances.items():
        if _needs_fetch(server, instance, method, may_start):
            if (instance, method) not in _under_way:
                instance.demand()
                task = background.spawn(_fetch_quietly(server, instance, method))
                _under_way[instance, method] = (task, time.monotonic() + SLOW_TIMEOUT)
            fetches.append((instance, *_under_way[instance, method]))
    for instance, task, slow_at in fetches:
        if may_start and not task.done() and not instance.router.handshake:
            await instance.tried()  # A start is waited for as a call would wait for it.
            slow_at = time.monotonic() + SLOW_TIMEOUT
        await asyncio.wait([task], timeout=max(0, slow_at - time.monotonic()))

    listings, missing = {}, {}
    for server, instance in instances.items():
        try:
            listings[server.name] = listing_of(server, method, _known(server, instance, method))
        except McpdError as error:
            listings[server.name] = {}  # The server keeps its prefix, so no other name changes.
            missing[server.name] = str(error)
    directory = group.directories[method] = merge(method, listings, group.view.tool_filter)
    return directory, missing


def _needs_fetch(server: Server, instance: Instance, method: str, may_start: bool) -> bool:
    catalog, is_running = instance.router.catalog, bool(instance.router.handshake)
    if server.refusal_reason or catalog.fresh(method):
        return False
    if catalog.snapshot and LISTS[method][0] not in catalog.snapshot.handshake.capabilities:
        return False
    has_old_list = bool(catalog.snapshot and method in catalog.snapshot.lists)
    return is_running or (may_start and not has_old_list and not instance.lifecycle.reason)


async def _fetch_quietly(server: Server, instance: Instance, method: str) -> None:
    try:
        with suppress(McpdError):  # `_known` finds the cause again.
            await fetch(server, instance, method)
    finally:
        del _under_way[instance, method]


def _known(server: Server, instance: Instance, method: str) -> bytes:
    """The last list that the member has given. Raises McpdError if it is to be left out."""
    if server.refusal_reason:
        raise McpdError(server.refusal_reason)
    if instance.is_resting and instance.lifecycle.reason:
        raise McpdError(f"{server.name} {instance.lifecycle.reason}")
    snapshot = instance.router.catalog.snapshot
    if not snapshot or method not in snapshot.lists:
        if snapshot and LISTS[method][0] not in snapshot.handshake.capabilities:
            return b"{}"
        raise McpdError(f"{server.name} has not answered yet")
    ok, body = snapshot.lists[method]
    if not ok and jsonrpc.error_code(body) != METHOD_NOT_FOUND:
        raise McpdError(f"{server.name}: {string(member(body, 'message'))}")
    return body
