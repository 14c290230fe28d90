"""What a server has said of itself, and how that is told to a client of either era."""

from msgspec import Struct

from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, member, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LEGACY_REVISIONS, MODERN_REVISION, SERVER_INFO_KEY


class Handshake(Struct, frozen=True):
    version: str
    modern: bool
    result: bytes  # of `initialize`, or of `server/discover`

    @property
    def capabilities(self) -> Members:
        return members(member(self.result, "capabilities"))

    def offers(self, capability: str, feature: str) -> bool:
        return jsonrpc.is_true(members(self.capabilities.get(capability)).get(feature))

    def server_info(self, name: str) -> Json:
        result = members(self.result)
        info = result.get("serverInfo") or members(result.get("_meta")).get(SERVER_INFO_KEY)
        return info or encode({"name": name, "version": "unknown"})

    def version_for(self, requested: str | None) -> str:
        """The version that a legacy client is to speak."""
        version = min(self.version, LEGACY_REVISIONS[-1])
        if requested in LEGACY_REVISIONS:
            version = min(version, requested)
        return version

    def as_initialize(self, requested: str | None, name: str) -> bytes:
        result = members(self.result)
        if self.modern:
            result = {
                "capabilities": build(self.capabilities),
                "serverInfo": self.server_info(name),
                **self._instructions(),
            }
        return build(result | {"protocolVersion": encode(self.version_for(requested))})

    def as_discover(self, name: str) -> bytes:
        if self.modern:
            return self.result
        # Tasks are part of the legacy protocol alone.
        capabilities = {key: value for key, value in self.capabilities.items() if key != "tasks"}
        result: Members = {
            "supportedVersions": encode([MODERN_REVISION]),
            "capabilities": build(capabilities),
            **self._instructions(),
            "resultType": b'"complete"',
            "ttlMs": b"0",
            "cacheScope": b'"private"',
        }
        return jsonrpc.with_meta(result, {SERVER_INFO_KEY: self.server_info(name)})

    def _instructions(self) -> Members:
        instructions = member(self.result, "instructions")
        return {"instructions": instructions} if instructions and string(instructions) else {}


class Snapshot(Struct):
    handshake: Handshake
    lists: dict[str, tuple[bool, bytes]] = {}  # By method: a success or not, and the body.
    unscreened_tools: bytes | None = None  # Under `pin`, `lists` has only the accepted ones.

    @property
    def offered_tools(self) -> bytes | None:
        """The result of `tools/list` with the tools that `pin` withholds, if it is known."""
        ok, body = self.lists.get("tools/list", (False, b""))
        return (self.unscreened_tools or body) if ok else None
