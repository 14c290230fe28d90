"""What members send. Most of it reaches the client as it is, tagged as its member has tagged it."""

from functools import partial

from mcpd.core.client_port import CANNOT_ANSWER
from mcpd.core.groups.calls import Calls
from mcpd.core.groups.events import Flooded, MemberLines
from mcpd.core.groups.member import Member
from mcpd.core.groups.state import GroupState
from mcpd.core.groups.subscriptions import MemberSubscriptions
from mcpd.core.state import OnReply
from mcpd.wire import jsonrpc, parse
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.protocol import ACKNOWLEDGED, LIST_CHANGES, LISTS, RESOURCE_UPDATED

# Past this many bytes of one member's notifications that the client has not read, more are dropped.
MAX_UNREAD_NOTIFICATIONS = 1 << 20

_ID_START = jsonrpc.response(b"\0", True, b"").index(b"\0")


class MemberReader:
    def __init__(self, group: GroupState, calls: Calls, subscriptions: MemberSubscriptions) -> None:
        self._group = group
        self._port = group.port
        self._calls = calls
        self._subscriptions = subscriptions
        self._unread: dict[str, int] = {}  # Bytes of notifications since the client last caught up.
        self._flooding: set[str] = set()  # The members that have ever passed the limit.

    def on_lines(self, member: Member, event: MemberLines) -> None:
        if self._unread and not event.is_client_behind:
            self._unread.clear()
        for line, id in event.messages:
            # mcpd has written the line, so a large reply is known without being parsed again.
            if not id or not (
                line.startswith(id + b',"result":', _ID_START)
                or line.startswith(id + b',"error":', _ID_START)
            ):
                self._on_other(member, line, id)
            elif id in member.asked:
                _hand_over(line, member.asked.pop(id))
            elif forwarded := member.take_forwarded(id):
                call, on_reply = forwarded
                if on_reply:
                    _hand_over(line, on_reply)
                    continue
                if line.rfind(b'"taskId"') > 0:  # No other search of a long line is as quick.
                    _hand_over(line, partial(self._calls.note_task, member))
                self._port.release(call)
                self._port.reply(call, line)

    def _on_other(self, member: Member, line: bytes, request: bytes) -> None:
        message = jsonrpc.read_envelope(line)
        method, params = message.method, message.params
        clients_request = b"" if request in member.asked else request
        if not isinstance(method, str):
            return  # The member's router has refused an answer, and has told the server so.
        if message.id:
            self._on_question(member, bytes(message.id), method, params, clients_request)
        elif method == "notifications/cancelled":
            self._on_cancelled(member, params, request)
        elif method == ACKNOWLEDGED:
            self._subscriptions.on_acknowledged(member, request, params)
        elif method in LIST_CHANGES:
            self._on_list_change(member, LIST_CHANGES[method])
        elif not self._has_room(member, line):
            return
        elif method == RESOURCE_UPDATED:
            self._subscriptions.on_update(member, params, request)
        else:
            self._port.emit(self._group.client, line, clients_request)

    def _has_room(self, member: Member, line: bytes) -> bool:
        """One member's flood must not bury the others' replies, or get the client dropped."""
        before = self._unread.get(member.name, 0)
        if before <= MAX_UNREAD_NOTIFICATIONS:
            self._unread[member.name] = before + len(line)
            return True
        if member.name not in self._flooding:
            self._flooding.add(member.name)
            self._group.notices.append(Flooded(member.name))
        return False

    def _on_list_change(self, member: Member, kind: str) -> None:
        methods = [method for method, (capability, _) in LISTS.items() if capability == kind]
        if all(method in member.errors for method in methods):
            # A server that dies of being listed must not keep the client listing all the others.
            member.fetch_failed_lists()
            return
        # A list that is on its way may be from before the change.
        member.outdated.update(method for method in methods if method in member.slow_at)
        if kind != "tools" or not self._group.view.search:
            self._group.announce([kind])

    # Each member numbers its questions from 1, so the client sees them under the port's ids.

    def _on_question(
        self, member: Member, own_id: bytes, method: str, params: Json, request: bytes
    ) -> None:
        client, on_answer = self._group.client, partial(self._on_answer, member, own_id)
        if client.input_closed:
            on_answer(False, CANNOT_ANSWER)
        else:
            id = self._port.ask_client(client, method, params, on_answer, request)
            member.questions[own_id] = (id, request)

    def _on_answer(self, member: Member, own_id: bytes, ok: bool, body: Json) -> None:
        member.questions.pop(own_id, None)
        self._group.send(member, jsonrpc.response(own_id, ok, body))

    def _on_cancelled(self, member: Member, params: Json, request: bytes) -> None:
        """The member takes back a question, or ends one of the group's listens."""
        fields = members(params)
        if question := member.questions.pop(bytes(fields.get("requestId", b"")), None):
            id, about = question
            reason = string(fields.get("reason")) or "the server withdrew the question"
            self._port.withdraw(self._group.client, id, reason, about)
        else:
            self._subscriptions.on_stream_ended(member, request)


def _hand_over(line: bytes, on_reply: OnReply) -> None:
    message = jsonrpc.read_envelope(line)
    try:
        if message.id:
            on_reply(*message.outcome())
            return
    except RecursionError:
        pass
    on_reply(False, parse.too_deep("reply"))
