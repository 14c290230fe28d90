"""Calls of the echo tool, each with a text of its own, and the check of their answers."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .errors import WrongAnswer, excerpt

PROTOCOL = "2025-06-18"

_ids = itertools.count(1)


def encode(**message: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


_HELLO = {
    "protocolVersion": PROTOCOL,
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}
INITIALIZE = encode(id=0, method="initialize", params=_HELLO)
INITIALIZED = encode(method="notifications/initialized")


@dataclass(frozen=True)
class Call:
    size: int = 0  # of the answer's text, which is at least the message
    id: int = field(default_factory=lambda: next(_ids))

    @property
    def message(self) -> str:
        return f"hello-{self.id:010}"

    @property
    def times(self) -> int:
        return max(1, self.size // len(self.message))

    def request(self) -> bytes:
        arguments = {"message": self.message} | ({"times": self.times} if self.size else {})
        params = {"name": "echo", "arguments": arguments}
        return encode(id=self.id, method="tools/call", params=params)


def check_replies(calls: Sequence[Call], replies: Iterable[bytes]) -> None:
    """Each call must have exactly one reply, in any order, with its id and its whole text."""
    expected = {call.id: call.message * call.times for call in calls}
    for line in replies:
        try:
            reply = json.loads(line)
            (block,) = reply["result"]["content"]
            right = block["text"] == expected.pop(reply["id"])
            right = right and not reply["result"].get("isError")
        except (ValueError, LookupError, TypeError):
            right = False
        if not right:
            raise WrongAnswer(f"wrong answer: {excerpt(line)}")
    if expected:
        raise WrongAnswer(f"no answer to {len(expected)} of {len(calls)} calls")


def check_printed(call: Call, output: bytes) -> None:
    """A command may print the bare text, or the result as JSON."""
    text = output.decode(errors="replace").strip()
    try:
        (block,) = json.loads(text)["content"]
        text = block["text"]
    except (ValueError, LookupError, TypeError):
        pass
    if text != call.message:
        raise WrongAnswer(f"wrong answer: {excerpt(output)}")
