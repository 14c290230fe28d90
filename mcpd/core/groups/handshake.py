"""The group's own handshake, made of its members', and what a client sets for a whole session."""

from mcpd.core import requests
from mcpd.core.client_port import ignore
from mcpd.core.groups.lists import names, search
from mcpd.core.groups.member import HANDSHAKE, Member
from mcpd.core.groups.record import GroupSessionRecord
from mcpd.core.groups.state import GroupState, Steps
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call
from mcpd.version import VERSION
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LEGACY_REVISIONS, LOG_LEVELS

_INITIALIZED = jsonrpc.notification("notifications/initialized")

# A member may come later and a handshake cannot be repeated, so these are always declared.
_CAPABILITIES: Members = {
    "tools": b'{"listChanged":true}',
    "prompts": b'{"listChanged":true}',
    "resources": b'{"listChanged":true,"subscribe":true}',
    "completions": b"{}",
    "logging": b"{}",
}
_TASKS = b'{"cancel":{},"requests":{"tools":{"call":{}}}}'


class Greeter:
    def __init__(self, group: GroupState) -> None:
        self._group = group
        self._is_initialized = False
        group.catch_ups.append(self._catch_up)

    def save(self, record: GroupSessionRecord) -> None:
        record.is_initialized = self._is_initialized

    def load(self, record: GroupSessionRecord) -> None:
        self._is_initialized = record.is_initialized

    def introduce(self, call: Call) -> Steps[None]:
        """Answers `initialize` and `server/discover`."""
        group = self._group
        is_legacy = call.method == "initialize"
        if is_legacy:
            group.client.speak(string(call.fields.get("protocolVersion")))
        # A member must keep the capabilities of an `initialize`, whatever is asked after it.
        if is_legacy or not group.introduction:
            group.introduction = (call.method, bytes(call.params))
            self._is_initialized = False
            for member in group.members.values():
                member.has_joined = False
        for member in group.members.values():
            member.join()
        yield from group.wait_for(group.members.values(), HANDSHAKE)
        handshake = Handshake(LEGACY_REVISIONS[-1], False, self._result())
        if is_legacy:
            group.port.succeed(call, handshake.as_initialize(group.client.version, group.view.name))
        else:
            group.port.succeed(call, handshake.as_discover(group.view.name))

    def on_initialized(self) -> None:
        self._is_initialized = True
        for member in self._group.joined():
            self._group.send(member, _INITIALIZED)

    def set_level(self, call: Call) -> None:
        group = self._group
        if requests.take_log_level(group.port, call):
            for member in group.joined():
                self._tell_level(member)
            group.port.succeed(call)

    def _catch_up(self, member: Member) -> None:
        if self._is_initialized:
            self._group.send(member, _INITIALIZED)
        self._tell_level(member)

    def _tell_level(self, member: Member) -> None:
        level = self._group.client.log_level
        if level is not None:
            member.ask("logging/setLevel", encode({"level": LOG_LEVELS[level]}), ignore)

    def _result(self) -> bytes:
        group = self._group
        capabilities = dict(_CAPABILITIES)
        extensions: Members = {}
        instructions = []
        if group.view.search:
            instructions.append(search.instructions(sorted(group.members)))
        for name, member in sorted(group.members.items()):
            offered = member.capabilities()
            for key, extension in members(offered.get("extensions")).items():
                if jsonrpc.is_object(extension):  # A host would refuse the handshake for another.
                    extensions[key] = extension
            if "tasks" in offered:
                capabilities["tasks"] = _TASKS
            text = string((member.handshake or {}).get("instructions"))
            if text:
                heading = f"# {name} (its tools are named {names.prefix(name)}*)"
                instructions.append(f"{heading}\n\n{text}")
        if extensions:
            capabilities["extensions"] = build(extensions)
        result: Members = {
            "capabilities": build(capabilities),
            "serverInfo": encode({"name": f"mcpd {group.view.name}", "version": VERSION}),
        }
        if instructions:
            result["instructions"] = encode("\n\n".join(instructions))
        return build(result)
