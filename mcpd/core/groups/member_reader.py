"""What members send. Most of it reaches the client as it is."""

from mcpd.core.groups.calls import Calls
from mcpd.core.groups.member import Member
from mcpd.core.groups.state import Hub, is_reply
from mcpd.core.groups.subscriptions import Subscriptions
from mcpd.core.router.events import Delivery
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import INTERNAL_ERROR
from mcpd.wire.jsonrpc import Json, build, members
from mcpd.wire.protocol import ACKNOWLEDGED, LIST_CHANGES, LISTS, RESOURCE_UPDATED

# Past this many bytes of one member's notifications that the client has not read, more are dropped.
MAX_UNREAD_NOTIFICATIONS = 1 << 20

_CANCELLED = "notifications/cancelled"
_CANNOT_ANSWER = jsonrpc.error(INTERNAL_ERROR, "the client can no longer answer")


class MemberReader:
    def __init__(self, hub: Hub, calls: Calls, subscriptions: Subscriptions) -> None:
        self._hub = hub
        self._calls = calls
        self._subscriptions = subscriptions
        self.unread: dict[str, int] = {}  # Bytes of notifications since the client last caught up.
        self.flooding: set[str] = set()  # The members that have ever passed the limit.
        # Each member numbers its questions from 1, so the client sees ids of the group's.
        self._questions: dict[bytes, tuple[Member, bytes]] = {}

    def on_lines(self, member: Member, messages: list[Delivery]) -> None:
        hub = self._hub
        for delivery in messages:
            line, id = delivery
            if not is_reply(line, id):
                self._on_other(member, line, id)
                continue
            on_reply = member.asked.pop(id, None)
            if not on_reply:
                forwarded = hub.take_forwarded(member, id)
                if not forwarded:
                    continue
                on_reply = forwarded.on_reply
            try:
                if on_reply:
                    on_reply(*jsonrpc.read_envelope(line).outcome())
                    continue
                if b'"taskId"' in line:
                    self._calls.note_task(member, jsonrpc.read_envelope(line).result)
            except RecursionError:
                if on_reply:
                    on_reply(False, parse.too_deep("reply"))
                    continue
            hub.to_client.append(delivery)

    def _on_other(self, member: Member, line: bytes, request: bytes) -> None:
        try:
            message = jsonrpc.read_envelope(line)
        except RecursionError:
            return
        method, params = message.method, message.params
        is_own = request in member.asked
        if not isinstance(method, str):
            return  # The member's router has refused an answer, and has told the server so.
        if message.id:
            self._on_question(member, bytes(message.id), method, params, b"" if is_own else request)
        elif method == _CANCELLED and is_own and not self._asked_as(member, params):
            self._subscriptions.on_stream_ended(member, request)
        elif method == _CANCELLED:
            self._on_withdrawn(member, params)
        elif method == ACKNOWLEDGED:
            self._subscriptions.on_acknowledged(member, request, params)
        elif method in LIST_CHANGES:
            self._on_list_change(member, LIST_CHANGES[method])
        elif not self._has_room(member, line):
            return
        elif method == RESOURCE_UPDATED:
            self._subscriptions.on_update(member, params, request)
        else:
            self._hub.to_client.append((line, b"" if is_own else request))

    def _has_room(self, member: Member, line: bytes) -> bool:
        """One member's flood must not bury the others' replies, or get the client dropped."""
        before = self.unread.get(member.name, 0)
        if before > MAX_UNREAD_NOTIFICATIONS:
            self.flooding.add(member.name)
            return False
        self.unread[member.name] = before + len(line)
        return True

    def _on_list_change(self, member: Member, kind: str) -> None:
        methods = [method for method, (capability, _) in LISTS.items() if capability == kind]
        if all(method in member.errors for method in methods):
            # A server that dies of being listed must not keep the client listing all the others.
            member.fetch_failed_lists()
            return
        # A list that is on its way may be from before the change.
        member.outdated.update(method for method in methods if method in member.slow_at)
        if kind != "tools" or not self._hub.view.search:
            self._hub.announce([kind])

    # Questions

    def _on_question(
        self, member: Member, own_id: bytes, method: str, params: Json, request: bytes
    ) -> None:
        hub, client = self._hub, self._hub.client
        if client.input_closed:
            hub.send(member, jsonrpc.response(own_id, False, _CANNOT_ANSWER))
            return
        client.questions_asked += 1
        id = b"%d" % client.questions_asked
        self._questions[id] = (member, own_id)
        hub.to_client.append((jsonrpc.request(id, method, params), request))

    def on_answer(self, id: bytes, ok: bool, body: Json) -> None:
        if id in self._questions:
            member, own_id = self._questions.pop(id)
            self._hub.send(member, jsonrpc.response(own_id, ok, body))

    def give_up_questions(self) -> None:
        for id in list(self._questions):
            self.on_answer(id, False, _CANNOT_ANSWER)

    def withdraw_questions(self, member: Member) -> None:
        for id, (asker, _) in list(self._questions.items()):
            if asker is member:
                del self._questions[id]
                self._hub.to_client.append((jsonrpc.cancellation(id, f"{member.name} left"), b""))

    def _asked_as(self, member: Member, params: Json) -> bytes | None:
        question = (member, bytes(members(params).get("requestId", b"")))
        return next((id for id, other in self._questions.items() if other == question), None)

    def _on_withdrawn(self, member: Member, params: Json) -> None:
        if id := self._asked_as(member, params):
            del self._questions[id]
            line = jsonrpc.notification(_CANCELLED, build(members(params) | {"requestId": id}))
            self._hub.to_client.append((line, b""))
