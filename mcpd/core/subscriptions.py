"""Who is to hear what, indexed so that a notification costs only as much as it has hearers.

A client's own `uris` and `listens` are the truth, and go with it to another router. They are
changed only here, which keeps this index of them right.
"""

from collections.abc import Iterator
from typing import TypeVar

from mcpd.core.state import Call, ClientState, Listen
from mcpd.wire.protocol import LOG_LEVELS

# Each parent of a URI is a copy of its start, so a URI made of slashes would cost its size squared.
MAX_URI_DEPTH = 100

_Key = TypeVar("_Key")
_Member = TypeVar("_Member")


def _add(index: dict[_Key, dict[_Member, None]], key: _Key, member: _Member) -> None:
    index.setdefault(key, {})[member] = None


def _remove(index: dict[_Key, dict[_Member, None]], key: _Key, member: _Member) -> None:
    if member in index.get(key, ()):
        del index[key][member]
        if not index[key]:
            del index[key]


def covering(uri: str) -> Iterator[str]:
    """Each URI whose subscribers hear of this one. An update may name a part of a resource."""
    yield uri
    yield uri + "/"
    slash = -1
    for _ in range(MAX_URI_DEPTH):
        slash = uri.find("/", slash + 1)
        if slash < 0:
            return
        yield uri[:slash]
        yield uri[: slash + 1]


class Subscriptions:
    def __init__(self) -> None:
        self.clients_by_uri: dict[str, dict[ClientState, None]] = {}
        self.listens_by_uri: dict[str, dict[Listen, None]] = {}
        self.listens_by_list: dict[str, dict[Listen, None]] = {}
        self.listens: dict[Listen, None] = {}
        # What the session has yet to tell its server. With no session, nothing is collected.
        self._changes: dict[str | Listen, None] | None = None

    def is_wanted(self, uri: str) -> bool:
        return uri in self.clients_by_uri or uri in self.listens_by_uri

    def add_client(self, client: ClientState) -> None:
        for uri in sorted(client.uris):
            self.subscribe(client, uri)
        for listen in list(client.listens):
            self.add_listen(listen)

    def remove_client(self, client: ClientState) -> None:
        for uri in sorted(client.uris):
            _remove(self.clients_by_uri, uri, client)
            self.mark_changed(uri)
        for listen in client.listens:
            self._unindex(listen)

    def subscribe(self, client: ClientState, uri: str) -> None:
        client.uris.add(uri)
        _add(self.clients_by_uri, uri, client)
        self.mark_changed(uri)

    def unsubscribe(self, client: ClientState, uri: str) -> None:
        if client in self.clients_by_uri.get(uri, ()):
            client.uris.remove(uri)
            _remove(self.clients_by_uri, uri, client)
            self.mark_changed(uri)

    def add_listen(self, listen: Listen) -> None:
        client = listen.call.client
        client.listens[listen] = self.listens[listen] = None
        client.listens_by_id[listen.call.id] = listen
        for kind in listen.lists:
            _add(self.listens_by_list, kind, listen)
        for uri in sorted(listen.uris):
            _add(self.listens_by_uri, uri, listen)
            self.mark_changed(uri)
        self.mark_changed(listen)

    def remove_listen(self, listen: Listen) -> None:
        client = listen.call.client
        del client.listens[listen]
        if client.listens_by_id.get(listen.call.id) is listen:
            del client.listens_by_id[listen.call.id]
        self._unindex(listen)

    def _unindex(self, listen: Listen) -> None:
        del self.listens[listen]
        for kind in listen.lists:
            _remove(self.listens_by_list, kind, listen)
        for uri in sorted(listen.uris):
            _remove(self.listens_by_uri, uri, listen)
            self.mark_changed(uri)
        self.mark_changed(listen)

    # Keeping a server up to date

    def on_session_started(self) -> None:
        """Everything is news to a new process."""
        self._changes = dict.fromkeys([*self.clients_by_uri, *self.listens_by_uri, *self.listens])

    def on_session_ended(self) -> None:
        self._changes = None

    def mark_changed(self, changed: str | Listen) -> None:
        if self._changes is not None:
            self._changes[changed] = None

    def take_changes(self) -> list[str | Listen]:
        """The URIs and the listens that may have come or gone since the last time."""
        if not self._changes:
            return []
        changes, self._changes = self._changes, {}
        return list(changes)


class LoggedCalls:
    """The calls at the server that have asked for log messages of their own, by level."""

    def __init__(self) -> None:
        self._by_level: list[dict[ClientState, dict[Call, None]]] = [{} for _ in LOG_LEVELS]

    def add(self, call: Call) -> None:
        if call.log_level is not None:
            _add(self._by_level[call.log_level], call.client, call)

    def remove(self, call: Call) -> None:
        if call.log_level is not None:
            _remove(self._by_level[call.log_level], call.client, call)

    def wanting(self, level: int) -> Iterator[tuple[ClientState, dict[Call, None]]]:
        """Clients, with their calls that want a message of this level. One may come repeatedly."""
        for calls_by_client in self._by_level[: level + 1]:
            yield from calls_by_client.items()
