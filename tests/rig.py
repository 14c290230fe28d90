"""A router wired up in memory, with a clock that the test moves."""

import json
from collections import defaultdict

from mcpd.core.capture import Capture
from mcpd.core.router import Router
from mcpd.core.state import Client, Event, History, Policy


class Rig:
    def __init__(self, modern=False, **policy):
        self.modern = modern
        self.router = Router(
            Policy(name="s", client_info=b"{}", **policy), History(Capture(1 << 20))
        )
        self.exchange = self.router.exchange
        self.to_server = []
        self.to_client = defaultdict(list)
        self.broken = []

    def join(self):
        self.router.join(client := Client("c"))
        return client

    def start(self):
        self.router.process_started()
        if self.modern:
            self.server_says({"id": 1, "error": {"code": -32022, "message": "modern"}})
            self.server_says(
                {"id": 2, "result": {"supportedVersions": ["2026-07-28"], "capabilities": {}}}
            )
        else:
            self.server_says(
                {"id": 1, "result": {"protocolVersion": "2025-11-25", "capabilities": {}}}
            )
        del self.to_server[:2]

    def crash(self):
        self.router.process_gone("server_exited", "it died", crashed=True)
        self.to_server.clear()
        self.collect()

    def client_says(self, client, message):
        self.router.from_client(client, [json.dumps(message).encode()])
        self.collect()

    def server_says(self, message):
        self.router.from_server([json.dumps({"jsonrpc": "2.0"} | message).encode()])
        self.collect()

    def wait(self, seconds):
        """Ticks whenever the router has asked for it, and only then."""
        end = self.exchange.now + seconds
        while self.exchange.due <= end and not self.broken:
            self.jump(max(0, self.exchange.due - self.exchange.now) + 1e-6)
        self.exchange.now = max(end, self.exchange.now)

    def jump(self, seconds):
        self.exchange.now += seconds
        self.router.tick()
        self.collect()

    def collect(self):
        exchange = self.exchange
        self.router.advance()
        self.to_server += map(json.loads, exchange.to_server)
        for client, lines in exchange.to_clients.items():
            self.to_client[client] += map(json.loads, lines)
        self.broken += (text for event, text in exchange.events if event is Event.BROKEN)
        for output in (exchange.to_server, exchange.to_clients, exchange.events):
            output.clear()

    def sent(self, method):
        return [message for message in self.to_server if message.get("method") == method]
