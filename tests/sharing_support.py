"""Hosts of the witness server, which answer its questions as real ones do."""

import json
import sys

from support import SERVERS, M, request, text_of

WITNESS = [sys.executable, str(SERVERS / "witness.py")]


def projects(mcpd, *names):
    for name in names:
        (mcpd.folder / name / ".git").mkdir(parents=True)
    return [mcpd.folder / name for name in names]


def differs(mcpd, name="w"):
    return [process["differs"] for process in mcpd.status(name)["processes"]]


class Host:
    def __init__(self, mcpd, *words, roots=None, modern=False, capabilities=None, **options):
        self.wire = mcpd.connect(*words, **options)
        self.roots = roots
        self.modern = modern
        self.capabilities = (capabilities or {}) | ({"roots": {}} if roots is not None else {})
        if modern:
            self.ask("server/discover", {})
        else:
            self.wire.initialize(**self.capabilities)

    def answer(self, method):
        if method == "roots/list":
            return {"roots": [{"uri": uri} for uri in self.roots]}
        return {"action": "accept", "content": {"name": "Ada"}}

    def ask(self, method, params):
        if self.modern:
            meta = {
                M + "protocolVersion": "2026-07-28",
                M + "clientCapabilities": self.capabilities,
            }
            params = params | {"_meta": meta}
        self.wire.send(request("r", method, params))
        while "method" in (message := self.wire.receive()):
            if "id" in message:
                self.wire.send({"id": message["id"], "result": self.answer(message["method"])})
        result = message.get("result", {})
        if result.get("resultType") != "input_required":
            return message
        answers = {key: self.answer(q["method"]) for key, q in result["inputRequests"].items()}
        state = {"requestState": result["requestState"]} if "requestState" in result else {}
        return self.ask(method, params | {"inputResponses": answers} | state)

    def call(self, tool="about"):
        reply = self.ask("tools/call", {"name": tool, "arguments": {}})
        return reply.get("error") or json.loads(text_of(reply))

    def leave(self):
        """Returns what `connect` has said on stderr."""
        self.wire.close()
        return self.wire.process.stderr.read().decode()
