"""Subscriptions and listens. The group keeps them, so that a member that comes back gets them."""

from mcpd.core import fanout, requests
from mcpd.core.groups import names, resources
from mcpd.core.groups.calls import renamed
from mcpd.core.groups.member import HANDSHAKE, Member
from mcpd.core.groups.names import Route
from mcpd.core.groups.state import Hub, Steps
from mcpd.core.router.call_table import ignore
from mcpd.core.state import Call, Listen
from mcpd.core.subscriptions import covering
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INVALID_PARAMS
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import ACKNOWLEDGED, LISTEN, RESOURCE_UPDATED

# The URIs that the client has subscribed to, and where each leads.
Routes = dict[str, Route]


class Subscriptions:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._subscribed: Routes = {}
        self._listened: dict[Listen, Routes] = {}
        # Each listen of the client is one at every member, under an id of the group's.
        self._streams: dict[tuple[Member, bytes], Listen] = {}
        hub.catch_ups.append(self._catch_up)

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
        listen = self._streams.get((member, stream))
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
                self._hub.to_client.append((jsonrpc.notification(RESOURCE_UPDATED, update), b""))
            elif listen.acknowledged:
                self._tell(listen, RESOURCE_UPDATED, update)

    # The legacy era

    def subscribe(self, call: Call) -> Steps[None]:
        hub = self._hub
        uri = string(call.fields.get("uri")) or ""
        route = yield from resources.find_owner(hub, call, uri)
        if not route:
            return
        is_new = uri not in self._subscribed
        self._subscribed[uri] = route  # At once, since an update can overtake the reply.

        def on_reply(ok: bool, body: Json) -> None:
            if not ok and is_new:
                self._subscribed.pop(uri, None)
            hub.answer(call, ok, body)

        member, params = hub.members[route.server], renamed(call.fields, "uri", route.key)
        if call.is_open:
            hub.forward(member, call.id, call.method, params, on_reply)
        else:
            member.ask(call.method, params, ignore)  # It is being restored.

    def unsubscribe(self, call: Call) -> None:
        hub = self._hub
        route = self._subscribed.pop(string(call.fields.get("uri")) or "", None)
        if route and route.server in hub.members and route not in self._subscribed.values():
            hub.members[route.server].ask(call.method, encode({"uri": route.key}), ignore)
        hub.succeed(call)

    # The modern era

    def listen(self, call: Call) -> Steps[None]:
        hub = self._hub
        wanted = call.fields.get("notifications", b"")
        if not jsonrpc.is_object(wanted):
            hub.fail(call, INVALID_PARAMS, "notifications must be an object")
            return
        texts = jsonrpc.elements(members(wanted).get("resourceSubscriptions"))
        owners = yield from resources.find_owners(hub, call, list(filter(None, map(string, texts))))
        listen = requests.add_listen(call)
        routes = {uri: found[0] for uri, found in owners.items() if len(found) == 1}
        self._listened[listen] = routes
        for member in hub.members.values():
            member.join()
            self.open_streams(member)
        yield lambda: not self._is_opening(listen)

        listen.acknowledged = True
        honoured: dict[str, object] = {f"{kind}ListChanged": True for kind in sorted(listen.lists)}
        if routes:
            honoured["resourceSubscriptions"] = sorted(routes)
        if call.is_open:  # A restored listen has had its acknowledgement.
            self._tell(listen, ACKNOWLEDGED, encode({"notifications": honoured}))

    def _is_opening(self, listen: Listen) -> bool:
        if any(member.is_awaited(HANDSHAKE) for member in self._hub.members.values()):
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
        wanted: dict[str, object] = {f"{kind}ListChanged": True for kind in sorted(listen.lists)}
        uris = {each.key for each in self._listened[listen].values() if each.server == member.name}
        if uris:
            wanted["resourceSubscriptions"] = sorted(uris)
        if not wanted:
            return
        fields: Members = listen.call.fields | {"notifications": encode(wanted)}

        def on_end(ok: bool, body: Json) -> None:
            self.on_stream_ended(member, stream)

        stream = member.ask(LISTEN, build(fields), on_end)
        member.begin(stream.decode())
        self._streams[member, stream] = listen

    def on_acknowledged(self, member: Member, id: bytes, params: Json) -> None:
        member.slow_at.pop(id.decode(), None)
        listen = self._streams.get((member, id))
        if not listen or listen.acknowledged:
            return
        honoured = members(members(params).get("notifications")).get("resourceSubscriptions")
        uris = set(map(string, jsonrpc.elements(honoured)))
        routes = self._listened[listen]
        for uri, route in list(routes.items()):
            if route.server == member.name and route.key not in uris:
                del routes[uri]

    def on_stream_ended(self, member: Member, id: bytes) -> None:
        """The client's listen goes on, for the other members."""
        member.slow_at.pop(id.decode(), None)
        member.asked.pop(id, None)
        self._streams.pop((member, id), None)

    def end_listen(self, listen: Listen) -> None:
        del self._hub.client.listens[listen], self._listened[listen]
        for (member, id), owner in list(self._streams.items()):
            if owner is listen:
                self.on_stream_ended(member, id)
                self._hub.send(member, jsonrpc.cancellation(id, "nobody listens any more"))

    def close_listens(self) -> None:
        """Gives each acknowledged listen its result, as a server does when it is removed."""
        for listen in [listen for listen in self._listened if listen.acknowledged]:
            self.end_listen(listen)
            result = fanout.closing_result(listen)
            id = listen.call.id
            self._hub.to_client.append((jsonrpc.response(id, True, result), id))

    def _tell(self, listen: Listen, method: str, params: Json) -> None:
        line = jsonrpc.notification(method, fanout.on_stream(listen, params))
        self._hub.to_client.append((line, listen.call.id))
