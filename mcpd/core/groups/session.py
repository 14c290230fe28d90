"""One client's session with a group.

The group stands behind the same client port as a router, so a client's lines are read, refused,
batched and answered alike. It is also a client of each member's router, and stands there for this
one client alone. It passes the client's handshake to every member, merges their lists, and sends
each request to its member with only the name changed. Sharing, the two eras, timeouts and a
member's own filters remain the router's work.

The boundary is the router's too: there is no I/O and no clock. The caller passes each event to
`handle` with the time, and then gets all that is due from `take_output`.

A request that has to wait for members, such as a list, is a generator of steps. Each step yields
the condition that it waits for, and the session goes on with it once that holds.

What must stay true:

- No member can hold up, flood or spoil what the client gets from another.
- A request goes to the one member that it can be meant for, or to none.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from mcpd.core.client_port import Handlers
from mcpd.core.client_reader import ClientReader
from mcpd.core.groups import events, resources
from mcpd.core.groups.calls import Calls
from mcpd.core.groups.events import View
from mcpd.core.groups.handshake import Greeter
from mcpd.core.groups.member import Member
from mcpd.core.groups.member_reader import MemberReader
from mcpd.core.groups.record import GroupAdopted, GroupSessionRecord
from mcpd.core.groups.state import GroupState, Steps, Withheld
from mcpd.core.groups.subscriptions import MemberSubscriptions
from mcpd.core.router import events as client_events
from mcpd.core.session import bridge
from mcpd.core.state import ANSWERED, Call, ClientState, Listen
from mcpd.wire import jsonrpc, parse
from mcpd.wire.errors import METHOD_NOT_FOUND, own_error
from mcpd.wire.jsonrpc import members
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTEN, LISTS

MAX_WAITING_SIZE = 64 << 20

_CALL_OVERHEAD = 3000
_RESTORED = ("initialize", "logging/setLevel", "resources/subscribe")
_ABOUT_A_TASK = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update")


class _Wait(NamedTuple):
    steps: Steps[None]
    is_over: Callable[[], bool]
    size: int


class GroupSession:
    def __init__(
        self, view: View, client: ClientState, withheld: Withheld = lambda member: ()
    ) -> None:
        self.waiting_size = 0  # The bytes of the requests that wait for members.
        self._group = group = GroupState(view, client, withheld)
        self._port = group.port
        self._reader = ClientReader(group.port, self)
        self._greeter = greeter = Greeter(group)
        self._subscriptions = subscriptions = MemberSubscriptions(group)
        calls = Calls(group)
        self._from_members = MemberReader(group, calls, subscriptions)
        self._parts = (group, greeter, subscriptions, calls)
        self._waiting: dict[Call, _Wait] = {}
        self._methods: dict[str, Callable[[Call], Steps[None] | None]] = {
            "initialize": greeter.introduce,
            "server/discover": greeter.introduce,
            "ping": group.port.succeed,
            "logging/setLevel": greeter.set_level,
            "tools/call": calls.call_tool,
            "prompts/get": calls.get_prompt,
            "resources/read": partial(resources.read, group),
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "completion/complete": calls.complete,
            LISTEN: subscriptions.listen,
            **dict.fromkeys(LISTS, calls.list_all),
            **dict.fromkeys(_ABOUT_A_TASK, calls.follow_task),
        }
        handlers: Handlers = {
            client_events.ClientLines: self._reader.on_lines,
            client_events.ClientRestored: self._on_restored,
            client_events.ClientInputClosed: self._on_input_closed,
            client_events.Tick: self._on_tick,
            GroupAdopted: self._on_adopted,
            events.GroupChanged: self._on_group_changed,
            events.GroupEnded: self._on_group_ended,
            events.MemberLines: self._on_member_lines,
            events.MemberStarting: self._on_member_starting,
            events.MemberReady: self._on_member_ready,
            events.MemberChanged: self._on_member_changed,
            events.WaitingRefused: self._on_waiting_refused,
            events.ListsDropped: self._on_lists_dropped,
        }
        group.port.serve(handlers)
        self.handle = group.port.handle

    def take_output(self) -> events.GroupOutput:
        group, port = self._group, self._port
        if port.timers.due <= port.now:
            self._on_tick(client_events.Tick())
        output = events.GroupOutput(port.timers.due)
        if port.deliveries:
            output.to_client = port.take_deliveries(group.client)
        if group.to_members:
            output.to_members, group.to_members = group.to_members, {}
        if group.notices:
            output.notices, group.notices = group.notices, []
        return output

    # Another session takes over

    @property
    def is_waiting(self) -> bool:
        """Whether a request has steps left, which no record holds. Its members know of the rest."""
        return bool(self._waiting)

    def record(self) -> GroupSessionRecord:
        record = GroupSessionRecord()
        for part in self._parts:
            part.save(record)
        return record

    def _on_adopted(self, event: GroupAdopted) -> None:
        for part in self._parts:
            part.load(event.record)

    # What the client sends

    def version_for(self, requested: str) -> str:
        return requested

    def on_request(self, call: Call) -> None:
        if call.modern:
            if fault := bridge.fault_in_modern_request(call):
                self._port.answer(call, False, fault)
                return
        elif not call.client.legacy:
            call.client.on_legacy_request()
        method = self._methods.get(call.method)
        if not method:
            message = f"Method not found: a group has no {call.method}"
            self._port.answer_error(call, METHOD_NOT_FOUND, message)
            return
        try:
            if steps := method(call):
                self._proceed(call, steps)
        except RecursionError:
            self._port.answer(call, False, parse.too_deep("request"))

    def on_notification(self, call: Call) -> None:
        """Any other notification is meant for one server, and does not say for which."""
        if call.method == "notifications/initialized":
            self._greeter.on_initialized()
        elif call.method == "notifications/cancelled":
            self._cancel(call)
        elif call.method == "notifications/roots/list_changed":
            for member in self._group.joined():
                self._group.send(member, jsonrpc.notification(call.method, call.params))

    def _cancel(self, cancellation: Call) -> None:
        group = self._group
        cancelled = self._port.named_by(cancellation)
        line = jsonrpc.notification(cancellation.method, cancellation.params)
        if isinstance(cancelled, Listen):
            self._stop_waiting(cancelled.call)
            self._port.subscriptions.remove_listen(cancelled)
            self._subscriptions.end_listen(cancelled)
        elif cancelled:
            self._stop_waiting(cancelled)
            self._port.abandon(cancelled)
            for member in group.members.values():
                if member.forget(cancelled):
                    group.send(member, line)
        else:
            # A call that was answered `input_required` may still be running at its member.
            for member in group.members.values():
                if member.has_been_called:
                    group.send(member, line)

    def _on_restored(self, event: client_events.ClientRestored) -> None:
        """Carries out the requests that built the client's last session, and answers none."""
        for call in self._reader.restored_calls(event.client, event.lines):
            if call.method == LISTEN:
                self._proceed(call, self._subscriptions.listen(call, is_restored=True))
            elif call.method in _RESTORED:
                call.become(ANSWERED)
                self.on_request(call)
            if call.method == "initialize":
                self._greeter.on_initialized()
        self._group.announce()

    def _on_input_closed(self, event: client_events.ClientInputClosed) -> None:
        self._port.close_input(event.client)

    # Requests that wait for members

    def _proceed(self, call: Call, steps: Steps[None]) -> None:
        """Takes a call's steps until it is done or has to wait."""
        for is_over in steps:
            if is_over():
                continue
            if call in self._waiting:
                self._waiting[call] = self._waiting[call]._replace(is_over=is_over)
            elif self.waiting_size > MAX_WAITING_SIZE and call.method != LISTEN:
                self._refuse(call)
            else:
                self._waiting[call] = _Wait(steps, is_over, len(call.params) + _CALL_OVERHEAD)
                self.waiting_size += self._waiting[call].size
            return
        self._stop_waiting(call)
        call.client.on_served()

    def _advance(self) -> None:
        """Thousands of calls may wait, so this runs only where a wait may have ended."""
        for call, wait in list(self._waiting.items()):
            if wait.is_over():
                self._proceed(call, wait.steps)

    def _stop_waiting(self, call: Call) -> None:
        if wait := self._waiting.pop(call, None):
            self.waiting_size -= wait.size

    def _refuse(self, call: Call) -> None:
        self._stop_waiting(call)
        name = self._group.view.name
        message = f"this client has too much open at {name}; wait for some of the replies"
        self._port.answer_own_error(call, "overloaded", message)

    def _on_tick(self, event: client_events.Tick) -> None:
        self._advance()
        self._port.timers.run(self._port.now)

    # The group and its members

    def _on_group_changed(self, event: events.GroupChanged) -> None:
        group, view = self._group, event.view
        policy = replace(self._port.policy, refuses_pooling=event.refuses_pooling)
        self._port.set_policy(replace(policy, max_request=event.max_request))
        if view == group.view and group.members.keys() == set(event.members):
            return
        group.view = view
        for name in group.members.keys() - set(event.members):
            self._remove(group.members.pop(name), f"{view.name} has lost its connection to {name}")
        for name in event.members:
            if name not in group.members:
                group.members[name] = Member(name, group)
                if group.introduction or group.client.listens:
                    group.members[name].join()
        group.forget_directories()
        group.announce()
        self._advance()

    def _remove(self, member: Member, why: str) -> None:
        error = encode(own_error("server_exited", why))
        self._group.to_members.pop(member.name, None)
        self._subscriptions.forget(member)
        member.leave(error)
        for id, request in member.questions.values():
            self._port.withdraw(self._group.client, id, f"{member.name} left", request)

    def _on_group_ended(self, event: events.GroupEnded) -> None:
        client = self._group.client
        for call in [*self._waiting, *client.calls]:
            self._stop_waiting(call)
            self._port.answer_own_error(call, event.reason, event.message)
        if event.reason != "daemon_exited":  # The next daemon restores the listens.
            self._port.close_listens(client, event.reason, event.message)

    def _on_member_lines(self, event: events.MemberLines) -> None:
        member = self._group.members[event.name]
        had_jobs = bool(member.slow_at)
        self._from_members.on_lines(member, event)
        if had_jobs:
            self._advance()

    def _on_member_starting(self, event: events.MemberStarting) -> None:
        member = self._group.members[event.name]
        if member.slow_at:
            member.on_starting(event.since, event.failure, event.is_for_shell)
            self._port.timers.wake_at(min(member.slow_at.values()))

    def _on_member_ready(self, event: events.MemberReady) -> None:
        member = self._group.members[event.name]
        if event.handshake and member.handshake:
            member.handshake = members(event.handshake)
        # The member's router announces a restart, but only to the clients that it has served.
        if member.errors:
            member.join()
            member.fetch_failed_lists()
        self._subscriptions.open_streams(member)

    def _on_member_changed(self, event: events.MemberChanged) -> None:
        self._group.members[event.name].on_changed()
        self._group.announce()

    # The memory budget

    def _on_waiting_refused(self, event: events.WaitingRefused) -> None:
        for call in list(self._waiting):
            if call.method != LISTEN:  # A listen is small, and already open at some members.
                self._refuse(call)

    def _on_lists_dropped(self, event: events.ListsDropped) -> None:
        if not self._waiting:  # A request that waits is about to use the lists.
            self._group.forget_directories()
            for member in self._group.members.values():
                member.lists.clear()
