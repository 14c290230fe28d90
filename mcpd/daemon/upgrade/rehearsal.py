"""Restores a snapshot's servers in the examiner, where a fault still leaves the old daemon.

The code is that of the arrival, and the old daemon still owns all that is real. So nothing here may
reach a file, a socket or a process. The pipes, and the sessions of groups and jobs, are left out.
"""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from mcpd.daemon.clients.records import AttachmentRecord, SocketRecord
from mcpd.daemon.servers import records
from mcpd.daemon.servers.server import Server
from mcpd.daemon.upgrade.snapshot import DaemonRecord
from mcpd.daemon.upstream.base import Description
from mcpd.projects.project import Project


class _Nobody:
    """Stands for every upstream and every client's sink."""

    async def adopt(self, record: object) -> None:
        pass

    def describe(self) -> Description:
        return Description()

    def _ignore(self, *given: object) -> None:
        pass

    send = deliver = pause = close = _ignore


async def rehearse(record: DaemonRecord) -> None:
    """Raises what the arrival would have raised."""
    ledger, nobody = record.ledger, cast(Any, _Nobody())
    for read in record.registry.projects:
        Project(read, record.registry.config.defaults)
    servers: dict[int, Server] = {}
    never = asyncio.Future[None]
    for each in record.registry.servers:
        definition = ledger.definitions[each.definitions[-1]]
        server = Server(each.name, definition, Path(os.devnull), "", never, lambda *_: nobody)
        records.restore(server, each, ledger)
        servers[each.number] = server
    for place in _attachments(record):
        records.reattach(servers[place.server], place, ledger, nobody)
    adoptions = asyncio.all_tasks()
    for server in servers.values():
        await records.resumed(server)
    for task in adoptions:
        if task.done() and not task.cancelled():
            task.result()


def _attachments(record: DaemonRecord) -> Iterator[AttachmentRecord]:
    places = [each.place for each in record.connections if isinstance(each, SocketRecord)]
    places += [job.place for job, _ in record.registry.jobs.running.values()]
    for place in places:
        yield from [place] if isinstance(place, AttachmentRecord) else place.links.values()
