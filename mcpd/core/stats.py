"""Counts and latencies of a server's calls, overall and per tool."""

import heapq
from collections import deque
from itertools import islice

import msgspec

from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json

_MAX_SAMPLES = 1000
_RATE_WINDOW = 10.0
# A client can make up names without end.
_MAX_TOOLS = 500
_MAX_TOOL_NAME = 256


class _ToolResult(msgspec.Struct):
    isError: object = None


_read_tool_result = msgspec.json.Decoder(_ToolResult).decode


def _is_tool_error(result: Json) -> bool:
    try:
        return _read_tool_result(result).isError is True
    except (ValueError, RecursionError):
        return False


class TallyRecord(msgspec.Struct):
    calls: int
    errors: int
    samples: list[tuple[float, float]]


class Tally:
    """The figures of some calls."""

    __slots__ = ("calls", "errors", "samples")

    def __init__(self) -> None:
        self.calls = 0
        self.errors = 0
        # Each of the latest calls has the time of its end, and how long it took.
        self.samples: deque[tuple[float, float]] = deque(maxlen=_MAX_SAMPLES)

    def figures(self, now: float) -> dict[str, object]:
        recent = [when for when, _ in self.samples if now - when < _RATE_WINDOW]
        window = _RATE_WINDOW
        if len(recent) == _MAX_SAMPLES:  # The samples do not reach back that far.
            window = max(now - recent[0], 0.001)
        ranked = sorted(round(seconds * 1000, 3) for _, seconds in self.samples)
        return {
            "calls": self.calls,
            "errors": self.errors,
            "calls_per_second": round(len(recent) / window, 1),
            "latency_p50_ms": ranked[(len(ranked) - 1) // 2] if ranked else None,
            "latency_p99_ms": ranked[len(ranked) * 99 // 100] if ranked else None,
        }


class Stats:
    def __init__(self) -> None:
        # A call counts in the tally of its tool alone. The one with no name has all other calls.
        self._tallies = {b"": Tally()}
        # The calls that `count` has yet to see: the tool, the end, the start, the reply, its line.
        self.uncounted: list[tuple[bytes, float, float, bool, Json, bytes]] = []

    def count(self) -> None:
        """The pump calls this once the replies are out, so that no client waits for it."""
        for tool, now, started, ok, body, line in self.uncounted:
            tally = self._tallies.get(tool) or self._tally_for_new(tool)
            tally.calls += 1
            tally.samples.append((now, now - started))
            # In a long line, `rfind` takes a third of the time that `find` does.
            if not ok or (tool and line.rfind(b"isError") > 0 and _is_tool_error(body)):
                tally.errors += 1
        self.uncounted.clear()

    def _tally_for_new(self, tool: bytes) -> Tally:
        if len(tool) > _MAX_TOOL_NAME or len(self._tallies) > _MAX_TOOLS:
            tool = b""
        return self._tallies.setdefault(tool, Tally())

    @property
    def total(self) -> Tally:
        total, tallies = Tally(), self._tallies.values()
        total.calls = sum(each.calls for each in tallies)
        total.errors = sum(each.errors for each in tallies)
        used = (reversed(each.samples) for each in tallies if each.samples)
        total.samples.extendleft(islice(heapq.merge(*used, reverse=True), _MAX_SAMPLES))
        return total

    def record(self) -> dict[bytes, TallyRecord]:
        return {
            tool: TallyRecord(tally.calls, tally.errors, list(tally.samples))
            for tool, tally in self._tallies.items()
        }

    def load(self, records: dict[bytes, TallyRecord]) -> None:
        for tool, record in records.items():
            tally = self._tallies[tool] = Tally()
            tally.calls, tally.errors = record.calls, record.errors
            tally.samples += record.samples

    def per_tool(self, now: float) -> dict[str, dict[str, object]]:
        named = ((jsonrpc.string(tool), tally) for tool, tally in self._tallies.items())
        return {name: tally.figures(now) for name, tally in named if name is not None}
