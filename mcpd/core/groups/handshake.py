"""The group's own handshake, made of its members', and what a client sets for a whole session."""

from mcpd.core import fanout
from mcpd.core.groups import names, search
from mcpd.core.groups.member import HANDSHAKE, Member
from mcpd.core.groups.state import Hub, Steps
from mcpd.core.router.call_table import ignore
from mcpd.core.snapshot import Handshake
from mcpd.core.state import Call
from mcpd.version import VERSION
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INVALID_PARAMS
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
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._is_initialized = False
        hub.catch_ups.append(self._catch_up)

    def introduce(self, call: Call) -> Steps[None]:
        """Answers `initialize` and `server/discover`."""
        hub = self._hub
        is_legacy = call.method == "initialize"
        if is_legacy:
            hub.client.version = string(call.fields.get("protocolVersion"))
        # A member must keep the capabilities of an `initialize`, whatever is asked after it.
        if is_legacy or not hub.introduction:
            hub.introduction = (call.method, bytes(call.params))
            self._is_initialized = False
            for member in hub.members.values():
                member.has_joined = False
        for member in hub.members.values():
            member.join()
        yield from hub.wait_for(hub.members.values(), HANDSHAKE)
        handshake = Handshake(LEGACY_REVISIONS[-1], False, self._result())
        if is_legacy:
            hub.succeed(call, handshake.as_initialize(hub.client.version, hub.view.name))
        else:
            hub.succeed(call, handshake.as_discover(hub.view.name))

    def on_initialized(self) -> None:
        self._is_initialized = True
        for member in self._hub.joined():
            self._hub.send(member, _INITIALIZED)

    def set_level(self, call: Call) -> None:
        hub = self._hub
        level = fanout.log_level(call.fields.get("level"))
        if level is None:
            hub.fail(call, INVALID_PARAMS, f"level must be one of {', '.join(LOG_LEVELS)}")
            return
        hub.client.log_level = level
        for member in hub.joined():
            self._tell_level(member)
        hub.succeed(call)

    def _catch_up(self, member: Member) -> None:
        if self._is_initialized:
            self._hub.send(member, _INITIALIZED)
        self._tell_level(member)

    def _tell_level(self, member: Member) -> None:
        level = self._hub.client.log_level
        if level is not None:
            member.ask("logging/setLevel", encode({"level": LOG_LEVELS[level]}), ignore)

    def _result(self) -> bytes:
        hub = self._hub
        capabilities = dict(_CAPABILITIES)
        extensions: Members = {}
        instructions = []
        if hub.view.search:
            instructions.append(search.instructions(sorted(hub.members)))
        for name, member in sorted(hub.members.items()):
            offered = member.capabilities()
            extensions |= members(offered.get("extensions"))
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
            "serverInfo": encode({"name": f"mcpd {hub.view.name}", "version": VERSION}),
        }
        if instructions:
            result["instructions"] = encode("\n\n".join(instructions))
        return build(result)
