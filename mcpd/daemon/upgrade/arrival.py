"""The new daemon's part of an upgrade, from the exec until it serves.

The servers come first, then their clients, and only then do the servers' sessions go on. So no
client is told of a change, and no message of a server finds its client missing.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mcpd.core.client_record import client_from
from mcpd.daemon.clients.attachment import Attach, number_clients_from
from mcpd.daemon.clients.base import AttachAnywhere
from mcpd.daemon.clients.group import EarlierSession, GroupClient
from mcpd.daemon.clients.records import AttachmentRecord, PlaceRecord, SocketRecord
from mcpd.daemon.clients.socket import SocketClient
from mcpd.daemon.control.connection import Control, ControlOwner, ControlRecord
from mcpd.daemon.io.sockets import Listener, Peer
from mcpd.daemon.servers import records
from mcpd.daemon.upgrade import examiner, snapshot
from mcpd.daemon.upgrade.hold import HOLD
from mcpd.daemon.upgrade.snapshot import DaemonRecord


def receive(pipe: int) -> DaemonRecord:
    """Reads the snapshot from the examiner. The next listeners take over the carried sockets."""
    os.set_blocking(pipe, True)
    with open(pipe, "rb") as file:
        record = snapshot.decode(examiner.read_framed(file))
    for descriptor in record.descriptors():
        os.set_inheritable(descriptor, False)
    Listener.inherited = dict(record.listeners)
    return record


class Arrival:
    def __init__(self, daemon: ControlOwner, record: DaemonRecord) -> None:
        """The daemon's registry has been made from the same record."""
        self._daemon = daemon
        self._registry = daemon.registry
        self._record = record
        self._ledger = record.ledger
        self._servers = {server.number: server for server in daemon.registry.all_servers()}

    async def run(self) -> None:
        record = self._record
        HOLD.begin()
        number_clients_from(record.next_client)
        self._registry.jobs.load(record.registry.jobs, self._attacher)
        for each in record.connections:
            peer = Peer.from_record(each.peer)
            if isinstance(each, ControlRecord):
                Control(self._daemon, peer).load(each, self._ledger, self._servers)
            else:
                self._reconnect(peer, each)
        for server in self._servers.values():
            await records.resumed(server)
        HOLD.lift()
        while Listener.inherited:
            os.close(Listener.inherited.popitem()[1])
        for pid in record.helpers:
            _end_child(pid)

    def _reconnect(self, peer: Peer, record: SocketRecord) -> None:
        place = record.place
        attach = self._attacher(place, lambda: bool(peer.writer.unsent))
        if isinstance(place, AttachmentRecord):
            log, project = self._servers[place.server].log, self._servers[place.server].project
        else:
            log, project = self._registry.groups.log, place.caller.rest.project or ""
        client = SocketClient(peer, attach, log, record.is_detached)
        if project:
            client.follow_files = self._registry.projects.follower(project)
        client.load(record)

    def _attacher(self, place: PlaceRecord, is_behind: Callable[[], bool] = bool) -> AttachAnywhere:
        if isinstance(place, AttachmentRecord):
            return self._server_attacher(place)
        caller = self._ledger.caller(place.caller)
        checkout = self._registry.projects.by_folder.get(caller.project or "")
        links = {
            name: (self._servers[link.server], self._server_attacher(link))
            for name, link in place.links.items()
        }
        return partial(
            GroupClient,
            self._registry.groups.visible(checkout)[place.group],
            caller=caller,
            client=client_from(place.client),
            search=place.wants_search,
            is_behind=is_behind,
            earlier=EarlierSession(place.session, links, place.waits_for_listens),
        )

    def _server_attacher(self, place: AttachmentRecord) -> Attach:
        return partial(records.reattach, self._servers[place.server], place, self._ledger)


def _end_child(pid: int) -> None:
    with suppress(ChildProcessError):  # The old daemon has collected the child's status.
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
