"""What the client sends: each request finds its handler, which may have to wait for members."""

from collections.abc import Callable
from contextlib import suppress

from mcpd.core import requests
from mcpd.core.groups import resources
from mcpd.core.groups.batches import Batches
from mcpd.core.groups.calls import Calls
from mcpd.core.groups.handshake import Greeter
from mcpd.core.groups.member_reader import MemberReader
from mcpd.core.groups.state import Hub, Steps
from mcpd.core.groups.subscriptions import Subscriptions
from mcpd.core.router.events import Lines
from mcpd.core.session import bridge
from mcpd.core.state import Batch, Call, CallState
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import METHOD_NOT_FOUND, own_error
from mcpd.wire.framing import Oversize
from mcpd.wire.jsonrpc import members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTEN, LISTS

MAX_WAITING_SIZE = 64 << 20
MAX_LISTENS = 100

_CALL_OVERHEAD = 3000
_RESTORED = ("initialize", "logging/setLevel", "resources/subscribe", LISTEN)
_ABOUT_A_TASK = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update")


class ClientReader:
    def __init__(
        self, hub: Hub, calls: Calls, subscriptions: Subscriptions, from_members: MemberReader
    ) -> None:
        self._hub = hub
        self._calls = calls
        self._subscriptions = subscriptions
        self._from_members = from_members
        self._greeter = Greeter(hub)
        self.batches = Batches(hub)
        # The calls that wait, in their order, each with its steps and what it waits for.
        self.waiting: dict[Call, tuple[Steps[None], Callable[[], bool]]] = {}
        self.waiting_size = 0
        self._handlers: dict[str, Callable[[Call], Steps[None] | None]] = {
            "initialize": self._greeter.introduce,
            "server/discover": self._greeter.introduce,
            "ping": hub.succeed,
            "logging/setLevel": self._greeter.set_level,
            "tools/call": calls.call_tool,
            "prompts/get": calls.get_prompt,
            "resources/read": lambda call: resources.read(hub, call),
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "completion/complete": self._complete,
            LISTEN: subscriptions.listen,
            **dict.fromkeys(LISTS, calls.list_all),
            **dict.fromkeys(_ABOUT_A_TASK, calls.follow_task),
        }

    def on_lines(self, lines: Lines, max_request: int) -> None:
        for line in lines:
            try:
                if isinstance(line, Oversize):
                    raise parse.refuse_oversize(line, "max_request", max_request)
                if not self._hub.take_shortcut(line) and line and not line.isspace():
                    self._on_line(line, None)
            except parse.BatchRefusal as refusal:
                assert isinstance(line, bytes)
                self._on_batch(line, refusal)
            except parse.Refusal as refusal:
                self._refuse(refusal, None)

    def _refuse(self, refusal: parse.Refusal, batch: Batch | None) -> None:
        id = b"" if refusal.is_response else refusal.id
        if batch:
            self.batches.add(batch, refusal.reply(), id)
        else:
            self._hub.to_client.append((refusal.reply(), id))
        if refusal.is_response:
            self._from_members.on_answer(refusal.id, False, refusal.error)

    def _on_batch(self, line: bytes, refusal: parse.BatchRefusal) -> None:
        """`refusal` is for a client of a revision that has no batches."""
        try:
            lines = parse.read_batch(line, self._hub.client.version, refusal)
        except parse.Refusal as whole_refusal:
            self._refuse(whole_refusal, None)
            return
        batch = Batch(self._hub.client)
        for each in lines:
            try:
                self._on_line(each, batch)
            except parse.Refusal as own_refusal:
                self._refuse(own_refusal, batch)
        self.batches.leave(batch)

    def restore(self, lines: list[bytes]) -> None:
        """Carries out the requests that built the client's last session, and answers none."""
        hub = self._hub
        for line in lines:
            with suppress(parse.Refusal, RecursionError):
                call = requests.open_call(hub.client, parse.read_from_client(line)[0], hub.now)
                if call.is_open and call.method in _RESTORED:
                    call.become(CallState.ANSWERED)
                    self._on_request(call)
                    if call.method == "initialize":
                        self._greeter.on_initialized()
        # A late answer to one of the last daemon's questions must fit none of this one's.
        hub.client.questions_asked = int(hub.now * 1000)

    def _on_line(self, line: bytes, batch: Batch | None) -> None:
        try:
            message, line = parse.read_from_client(line)
            if message.method is None and (message.result or message.error):
                self._from_members.on_answer(bytes(message.id), *message.outcome())
                return
            call = requests.open_call(self._hub.client, message, self._hub.now)
        except RecursionError:
            raise parse.refuse_too_deep(line) from None
        if not call.is_open:
            self._on_notification(call)
            return
        if batch:
            requests.check_fits_batch(call)
            self.batches.expect(batch, call.id)
        try:
            self._on_request(call)
        except RecursionError:
            self._hub.answer(call, False, parse.too_deep("request"))

    # Requests

    def _on_request(self, call: Call) -> None:
        hub, client = self._hub, self._hub.client
        client.legacy = client.legacy or not call.modern
        handler = self._handlers.get(call.method)
        has_too_many_listens = call.method == LISTEN and len(client.listens) >= MAX_LISTENS
        if call.modern and (fault := bridge.fault_in_modern_request(call)):
            hub.answer(call, False, fault)
        elif not handler:
            hub.fail(call, METHOD_NOT_FOUND, f"Method not found: a group has no {call.method}")
        elif has_too_many_listens:
            self._overloaded(call)
        elif steps := handler(call):
            self._proceed(call, steps)

    def _complete(self, call: Call) -> Steps[None]:
        reference = members(call.fields.get("ref"))
        if string(reference.get("type")) == "ref/prompt":
            key = "name"
            route = yield from self._calls.find_prompt(call, reference)
        else:
            key = "uri"
            route = yield from resources.find_owner(self._hub, call, string(reference.get(key)))
        if route:
            self._calls.complete(call, route, key)

    def _proceed(self, call: Call, steps: Steps[None]) -> None:
        """Takes a call's steps until it is done or has to wait."""
        for condition in steps:
            if condition():
                continue
            if call not in self.waiting:
                if self.waiting_size > MAX_WAITING_SIZE and call.method != LISTEN:
                    self._overloaded(call)
                    return
                self.waiting_size += len(call.params) + _CALL_OVERHEAD
            self.waiting[call] = (steps, condition)
            return
        self.stop_waiting(call)
        self._hub.client.served = True

    def advance(self) -> None:
        for call, (steps, condition) in list(self.waiting.items()):
            if condition():
                self._proceed(call, steps)

    def stop_waiting(self, call: Call) -> None:
        if self.waiting.pop(call, None):
            self.waiting_size -= len(call.params) + _CALL_OVERHEAD

    def refuse_waiting(self) -> None:
        for call in list(self.waiting):
            if call.method != LISTEN:  # It is small, and already open at some members.
                self.stop_waiting(call)
                self._overloaded(call)

    def _overloaded(self, call: Call) -> None:
        error = own_error("overloaded", f"this client has too much open at {self._hub.view.name}")
        self._hub.answer(call, False, encode(error))

    # Notifications

    def _on_notification(self, call: Call) -> None:
        """Any other notification is meant for one server, and does not say for which."""
        if call.method == "notifications/initialized":
            self._greeter.on_initialized()
        elif call.method == "notifications/cancelled":
            self._cancel(call)
        elif call.method == "notifications/roots/list_changed":
            for member in self._hub.joined():
                self._hub.send(member, jsonrpc.notification(call.method, call.params))

    def _cancel(self, notification: Call) -> None:
        hub = self._hub
        id = bytes(notification.fields.get("requestId", b"null"))
        line = jsonrpc.notification(notification.method, notification.params)
        if id in hub.forwarded:
            member = hub.forwarded[id][0].member
            hub.take_forwarded(member, id)
            hub.send(member, line)
            self.batches.on_cancelled(id)
            return
        calls = [call for call in self.waiting if call.id == id and call.is_open]
        listens = [listen for listen in hub.client.listens if listen.call.id == id]
        for call in [*calls, *(listen.call for listen in listens)]:
            self.stop_waiting(call)
            self.batches.on_cancelled(id)
        for listen in listens:
            self._subscriptions.end_listen(listen)
        if not calls and not listens:
            # A call that was answered `input_required` may still be running at its member.
            for member in hub.members.values():
                if member.has_been_called:
                    hub.send(member, line)
