"""Shakes hands with a new process, and so finds its era."""

import re
from collections.abc import Callable
from functools import partial

from mcpd.core.router.call_table import CallTable
from mcpd.core.router.events import Broken
from mcpd.core.session.snapshot import Handshake
from mcpd.core.state import Call, Policy
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, member, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LEGACY_REVISIONS,
    MODERN_REVISION,
    VERSION_KEY,
)

_DISCOVER_TIMEOUT = 1.0
# A server that ends each framed message with a newline works all the same, and shows it by then.
_FRAMING_TIMEOUT = 0.5
_FRAMING_HEADER = re.compile(rb"content-length: *\d+\s*", re.IGNORECASE)
_FRAMING_FAULT = (
    "frames its messages with Content-Length headers, as a language server does; "
    "MCP over stdio has one line of JSON for each message"
)


def own_meta(policy: Policy) -> Members:
    return {
        VERSION_KEY: encode(MODERN_REVISION),
        CLIENT_INFO_KEY: policy.client_info,
        CAPABILITIES_KEY: policy.client_capabilities,
    }


class Handshaker:
    """Tries one era, and on a refusal the other, unless the policy pins one.

    `initialize` goes first, since a `server/discover` kills the oldest Python servers. Only a
    process for a modern client is greeted as that client would greet it, until the server has been
    found to lack that era.
    """

    def __init__(self, table: CallTable, done: Callable[[Handshake], None]) -> None:
        self._table = table
        self._done = done
        self._complaints: list[str] = []
        self._discovering: Call | None = None
        self._versions_tried: list[str] = []
        self._has_printed_http = False
        # If the process exits now, it may have died of being greeted in this era.
        self.fatal_greeting = ""
        self._untried: list[Callable[[], None]]
        policy = table.policy
        if policy.protocol == MODERN_REVISION:
            self._untried = [self._discover]
        elif policy.protocol != "auto":
            self._untried = [self._initialize]
        elif policy.opens_modern:
            self.fatal_greeting = "modern"
            self._untried = [self._discover, self._initialize]
            table.after(_DISCOVER_TIMEOUT, self._ping)
        else:
            self._untried = [self._initialize, self._discover]
        self._untried.pop(0)()

    def _ping(self) -> None:
        """A server that is silent may be slow to start, or ignore what it does not know."""
        params = jsonrpc.with_meta({}, own_meta(self._table.policy))
        self._table.ask_server("ping", params, self._on_pong, captured=False)

    def _blame_framing(self) -> None:
        self._table.notify(Broken(_FRAMING_FAULT, is_hopeless=True))

    def on_stray(self, line: bytes) -> None:
        """The server has printed a line that is no message."""
        if b"HTTP/" in line:
            self._has_printed_http = True  # The headers that follow are those of a download.
        elif _FRAMING_HEADER.fullmatch(line) and not self._has_printed_http:
            self._table.after(_FRAMING_TIMEOUT, self._blame_framing)

    def _on_pong(self, ok: bool, body: Json) -> None:
        if self._discovering:
            self._table.set_deadline(self._discovering, self._table.now + _DISCOVER_TIMEOUT)

    def _initialize(self) -> None:
        policy = self._table.policy
        version = LEGACY_REVISIONS[-1]
        if policy.protocol != "auto":
            version = policy.protocol
        elif policy.introduction and policy.introduction.version in LEGACY_REVISIONS:
            version = policy.introduction.version
        self._initialize_at(version)

    def _initialize_at(self, version: str) -> None:
        policy = self._table.policy
        self._versions_tried.append(version)
        params = {
            "protocolVersion": encode(version),
            "capabilities": policy.client_capabilities,
            "clientInfo": policy.client_info,
        }
        self._table.ask_server("initialize", build(params), self._on_initialize)

    def _on_initialize(self, ok: bool, body: Json) -> None:
        self._table.timers.cancel(self._blame_framing)
        if ok and (version := string(member(body, "protocolVersion"))):
            self._table.tell_server(jsonrpc.notification("notifications/initialized"))
            self._done(Handshake(version, False, bytes(body)))
        else:
            self._on_refusal("initialize", body)

    def _discover(self) -> None:
        params = jsonrpc.with_meta({}, own_meta(self._table.policy))
        self._discovering = self._table.ask_server("server/discover", params, self._on_discover)

    def _on_discover(self, ok: bool, body: Json) -> None:
        self._discovering = None
        self._table.timers.cancel(self._ping)
        self._table.timers.cancel(self._blame_framing)
        versions = jsonrpc.elements(member(body, "supportedVersions"))
        if ok and MODERN_REVISION in map(string, versions):
            self._done(Handshake(MODERN_REVISION, True, bytes(body)))
        else:
            self._on_refusal("server/discover", body)

    def _on_refusal(self, method: str, body: Json) -> None:
        said = string(member(body, "message")) or str(body, "utf-8")
        offered = jsonrpc.elements(member(body, "data", "supported"))
        supported = [version for version in map(string, offered) if version]
        if supported:
            said += f", and it supports {', '.join(supported)}"
        self._complaints.append(f"{method}: {said}")
        usable = set(supported).intersection(LEGACY_REVISIONS).difference(self._versions_tried)
        if usable and method == "initialize" and self._table.policy.protocol == "auto":
            self._untried.insert(0, partial(self._initialize_at, max(usable)))
        if self._untried:
            self.fatal_greeting = self.fatal_greeting or "legacy"
            self._untried.pop(0)()
            return
        self.fatal_greeting = ""
        policy, cause = self._table.policy, "; ".join(self._complaints)
        if (
            not policy.introduction
            and policy.protocol == "auto"
            and members(policy.client_capabilities)
        ):
            cure = f"mcpd set {policy.name} 'client_capabilities={{}}'"
            cause += f"; if it minds what mcpd declares, use --set or run: {cure}"
        self._table.notify(Broken(f"refused the handshake ({cause})"))
