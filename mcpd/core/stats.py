"""Counts and latencies of a server's calls, overall and per tool."""

import heapq
from itertools import islice

import msgspec

from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json

_MAX_SAMPLES = 1000
_MOST_KEPT = 1050  # Samples are dropped some at a time, since each drop moves all the others.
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


class Tally(msgspec.Struct, gc=False):
    """The figures of some calls. A tally crosses an upgrade as it is."""

    calls: int = 0
    errors: int = 0
    # Each of the latest calls has the time of its end, and how long it took.
    samples: list[tuple[float, float]] = []

    def figures(self, now: float) -> dict[str, object]:
        samples = self.samples[-_MAX_SAMPLES:]
        recent = [when for when, _ in samples if now - when < _RATE_WINDOW]
        window = _RATE_WINDOW
        if len(recent) == _MAX_SAMPLES:  # The samples do not reach back that far.
            window = max(now - recent[0], 0.001)
        ranked = sorted(round(seconds * 1000, 3) for _, seconds in samples)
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
        self.tallies = {b"": Tally()}
        # The calls that `count` has yet to see: the tool, the end, the start, the reply, its line.
        self.uncounted: list[tuple[bytes, float, float, bool, Json, bytes]] = []

    def count(self) -> None:
        """The pump calls this once the replies are out, so that no client waits for it."""
        for tool, now, started, ok, body, line in self.uncounted:
            tally = self.tallies.get(tool) or self._tally_for_new(tool)
            tally.calls += 1
            tally.samples.append((now, now - started))
            if len(tally.samples) > _MOST_KEPT:
                del tally.samples[:-_MAX_SAMPLES]
            # In a long line, `rfind` takes a third of the time that `find` does.
            if not ok or (tool and line.rfind(b"isError") > 0 and _is_tool_error(body)):
                tally.errors += 1
        self.uncounted.clear()

    def _tally_for_new(self, tool: bytes) -> Tally:
        if len(tool) > _MAX_TOOL_NAME or len(self.tallies) > _MAX_TOOLS:
            tool = b""
        return self.tallies.setdefault(tool, Tally())

    @property
    def total(self) -> Tally:
        tallies = self.tallies.values()
        latest_first = heapq.merge(*(reversed(each.samples) for each in tallies), reverse=True)
        return Tally(
            calls=sum(each.calls for each in tallies),
            errors=sum(each.errors for each in tallies),
            samples=list(islice(latest_first, _MAX_SAMPLES))[::-1],
        )

    def per_tool(self, now: float) -> dict[str, dict[str, object]]:
        named = ((jsonrpc.string(tool), tally) for tool, tally in self.tallies.items())
        return {name: tally.figures(now) for name, tally in named if name is not None}
