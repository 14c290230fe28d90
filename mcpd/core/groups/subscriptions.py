"""Subscriptions and listens. The group keeps them, so that a member that comes back gets them."""

from mcpd.core import requests
from mcpd.core.client_port import ignore
from mcpd.core.groups import resources
from mcpd.core.groups.lists import names
from mcpd.core.groups.lists.names import Route
from mcpd.core.groups.member import HANDSHAKE, Member
from mcpd.core.groups.record import GroupListenRecord, GroupSessionRecord
from mcpd.core.groups.state import GroupState, Steps, renamed
from mcpd.core.state import Call, Listen
from mcpd.core.subscriptions import covering
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTEN, RESOURCE_UPDATED

MAX_LISTENS = 100  # Each listen is a stream at every member.

# The URIs that the client has subscribed to, and where each leads.
Routes = dict[str, Route]


class MemberSubscriptions:
    def __init__(self, group: GroupState) -> None:
        self._group = group
        self._subscribed: Routes = {}
        self._listened: dict[Listen, Routes] = {}
        # Each listen of the client is one at every member, under an id of the group's.
        self._streams: dict[tuple[Member, bytes], Listen] = {}
        group.catch_ups.append(self._catch_up)

    def save(self, record: GroupSessionRecord) -> None:
        record.subscribed = self._subscribed
        streams: dict[Listen, dict[str, bytes]] = {each: {} for each in self._group.client.listens}
        for (member, id), listen in self._streams.items():
            streams[listen][member.name] = id
        for listen, by_member in streams.items():
            record.listens.append(GroupListenRecord(self._listened[listen], by_member))

    def load(self, record: GroupSessionRecord) -> None:
        self._subscribed = record.subscribed
        for listen, saved in zip(self._group.client.listens, record.listens, strict=True):
            self._listened[listen] = saved.routes
            for name, id in saved.streams.items():
                self._add_stream(self._group.members[name], id, listen)

    def _catch_up(self, member: Member) -> None:
        for route in self._subscribed.values():
            if route.server == member.name:
                member.ask("resources/subscribe", encode({"uri": route.key}), ignore)
        self.open_streams(member)

    def forget(self, member: Member) -> None:
        for stream in [stream for stream in self._streams if stream[0] is member]:
            del self._streams[stream]

    def on_update(self, member: Member, params: Json, stream: bytes) -> None:
        """Passes on a resource's update, under the URI by which the client has asked for it."""
        port, listen = self._group.port, self._streams.get((member, stream))
        routes = self._listened[listen] if listen else self._subscribed
        fields = members(params)
        uri = string(fields.get("uri")) or ""
        covered = set(covering(uri))
        spellings = set()
        for asked, route in routes.items():
            if route.server == member.name and route.key in covered:
                is_plain = asked == route.key
                spellings.add(uri if is_plain else names.qualified(Route(member.name, uri)))
        for spelling in sorted(spellings):
            update = build(fields | {"uri": encode(spelling)})
            if not listen:
                port.emit(self._group.client, jsonrpc.notification(RESOURCE_UPDATED, update))
            elif listen.acknowledged:
                port.tell_listens([listen], RESOURCE_UPDATED, update)

    # The legacy era

    def subscribe(self, call: Call) -> Steps[None]:
        group = self._group
        uri = string(call.fields.get("uri")) or ""
        route = yield from resources.find_owner(group, call, uri)
        if not route:
            return
        is_new = uri not in self._subscribed
        self._subscribed[uri] = route  # At once, since an update can overtake the reply.

        def on_reply(ok: bool, body: Json) -> None:
            if not ok and is_new:
                self._subscribed.pop(uri, None)
            group.port.answer(call, ok, body)

        params = renamed(call.fields, "uri", route.key)
        if call.is_open:
            group.forward(call, route.server, params, on_reply)
        else:
            group.members[route.server].ask(call.method, params, ignore)  # The call is restored.

    def unsubscribe(self, call: Call) -> None:
        group = self._group
        route = self._subscribed.pop(string(call.fields.get("uri")) or "", None)
        if route and route.server in group.members and route not in self._subscribed.values():
            group.members[route.server].ask(call.method, encode({"uri": route.key}), ignore)
        group.port.succeed(call)

    # The modern era

    def listen(self, call: Call, is_restored: bool = False) -> Steps[None]:
        group, port = self._group, self._group.port
        if not jsonrpc.is_object(call.fields.get("notifications", b"")):
            port.refuse(call, "notifications must be an object")
            return
        if len(self._listened) >= MAX_LISTENS:
            port.answer_own_error(call, "overloaded", f"a client may have {MAX_LISTENS} listens")
            return
        listen = requests.read_listen(call, is_restored)
        owners = yield from resources.find_owners(group, call, sorted(listen.uris))
        routes = {uri: found[0] for uri, found in owners.items() if len(found) == 1}
        port.release(call)  # From here on the request is no call in flight.
        port.subscriptions.add_listen(listen)
        self._listened[listen] = routes
        for member in group.members.values():
            member.join()
            self.open_streams(member)
        if not is_restored:
            yield lambda: not self._is_opening(listen)
            port.acknowledge(listen, routes)

    def _is_opening(self, listen: Listen) -> bool:
        if any(member.is_awaited(HANDSHAKE) for member in self._group.members.values()):
            return True
        streams = [stream for stream, owner in self._streams.items() if owner is listen]
        return any(member.is_awaited(id.decode()) for member, id in streams)

    def open_streams(self, member: Member) -> None:
        """Opens those of the client's listens that this member lacks."""
        if not member.has_joined:
            return
        present = {listen for (other, _), listen in self._streams.items() if other is member}
        for listen in self._listened:
            if listen not in present:
                self._open_stream(member, listen)

    def _open_stream(self, member: Member, listen: Listen) -> None:
        uris = {each.key for each in self._listened[listen].values() if each.server == member.name}
        if not uris and not listen.lists:
            return
        fields: Members = listen.call.fields | {"notifications": listen.filter(uris)}
        stream = member.ask(LISTEN, build(fields), ignore)
        member.begin(stream.decode())
        self._add_stream(member, stream, listen)

    def _add_stream(self, member: Member, id: bytes, listen: Listen) -> None:
        member.asked[id] = lambda ok, body: self.on_stream_ended(member, id)
        self._streams[member, id] = listen

    def on_acknowledged(self, member: Member, id: bytes, params: Json) -> None:
        member.slow_at.pop(id.decode(), None)
        listen = self._streams.get((member, id))
        if not listen or listen.acknowledged:
            return
        honoured = jsonrpc.member(params, "notifications", "resourceSubscriptions")
        uris = set(map(string, jsonrpc.elements(honoured)))
        routes = self._listened[listen]
        for uri, route in list(routes.items()):
            if route.server == member.name and route.key not in uris:
                del routes[uri]

    def on_stream_ended(self, member: Member, id: bytes) -> None:
        """The client's listen goes on, for the other members."""
        if self._streams.pop((member, id), None):
            member.slow_at.pop(id.decode(), None)
            member.asked.pop(id, None)

    def end_listen(self, listen: Listen) -> None:
        del self._listened[listen]
        for (member, id), owner in list(self._streams.items()):
            if owner is listen:
                self.on_stream_ended(member, id)
                self._group.send(member, jsonrpc.cancellation(id, "nobody listens any more"))
