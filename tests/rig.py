"""The daemon's pump and a router in memory, with a clock that the test moves."""

import json
from collections import defaultdict
from math import inf

from mcpd.core.capture import Capture
from mcpd.core.router import events
from mcpd.core.router.router import Router
from mcpd.core.state import ClientState, History, Policy
from mcpd.daemon.servers.pump import Pump


class Rig:
    def __init__(self, modern=False, **policy):
        self.modern = modern
        self.now = 0.0
        self.due = inf
        self.history = History(Capture(1 << 20))
        self.router = Router(Policy(name="s", client_info=b"{}", **policy), self.history)
        self.pump = Pump(self.router, self.history, self, clock=lambda: self.now)
        self.pump.send_to_server = lambda lines: self.to_server.extend(map(json.loads, lines))
        self.feed = self.pump.feed
        self.to_server = []
        self.to_client = defaultdict(list)
        self.belongs_to = []  # It has the request id of each delivery.
        self.notes, self.stray, self.notices = [], [], []

    def write_down(self, output):
        self.notes += output.notes
        self.stray += output.stray

    def on_output(self, output):
        self.notices += output.notices
        self.due = output.wake_at

    @property
    def broken(self):
        return [notice.cause for notice in self.notices if isinstance(notice, events.Broken)]

    def join(self, **fields):
        client = ClientState("c", **fields)

        def deliver(messages):
            for line, request in messages:
                self.to_client[client].append(json.loads(line))
                self.belongs_to.append(request)

        self.pump.clients[client] = deliver
        self.feed(events.ClientJoined(client))
        return client

    def leave(self, client):
        self.feed(events.ClientLeft(client))

    def start(self, capabilities=None):
        offer = {"capabilities": capabilities or {}}
        self.feed(events.UpstreamOpened())
        if self.modern:
            self.server_says({"id": 1, "error": {"code": -32022, "message": "modern"}})
            self.server_says({"id": 2, "result": {"supportedVersions": ["2026-07-28"], **offer}})
        else:
            self.server_says({"id": 1, "result": {"protocolVersion": "2025-11-25", **offer}})
        del self.to_server[:2]

    def crash(self):
        self.feed(events.UpstreamClosed("server_exited", "it died", crashed=True))
        self.to_server.clear()

    def client_says(self, client, message):
        self.feed(events.ClientLines(client, [json.dumps(message).encode()]))

    def server_says(self, message):
        self.feed(events.UpstreamLines([json.dumps({"jsonrpc": "2.0"} | message).encode()]))

    def wait(self, seconds):
        """Ticks whenever the router has asked for it, and only then."""
        end = self.now + seconds
        while self.due <= end and not self.broken:
            self.jump(max(0, self.due - self.now) + 1e-6)
        self.now = max(end, self.now)

    def jump(self, seconds):
        self.now += seconds
        self.feed(events.Tick())

    def sent(self, method):
        return [message for message in self.to_server if message.get("method") == method]

    def reply_to(self, method, **outcome):
        """Answers the latest request with this method."""
        self.server_says({"id": self.sent(method)[-1]["id"]} | outcome)

    def take(self, client):
        """What the client has been sent since the last time."""
        return self.to_client.pop(client, [])


def started(capabilities=None, **options):
    """A rig whose server is ready, and a client of it."""
    rig = Rig(**options)
    rig.start(capabilities)
    return rig, rig.join()
