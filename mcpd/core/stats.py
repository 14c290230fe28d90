"""Counts and latencies of a server's calls, overall and per tool."""

from collections import deque

from mcpd.core import jsonrpc

_SAMPLES = 1000
_RATE_WINDOW = 10.0
_MOST_TOOLS = 500  # a client can make up names without end


class Tally:
    __slots__ = ("calls", "errors", "samples")

    def __init__(self) -> None:
        self.calls = 0
        self.errors = 0
        self.samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)  # when, how long

    def add(self, sample: tuple[float, float], failed: bool) -> None:
        self.calls += 1
        self.errors += failed
        self.samples.append(sample)

    def figures(self, now: float) -> dict[str, object]:
        recent = [when for when, _ in self.samples if now - when < _RATE_WINDOW]
        window = max(now - recent[0], 0.001) if len(recent) == _SAMPLES else _RATE_WINDOW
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
        self.total = Tally()
        self._tools: dict[bytes, Tally] = {}

    def add(self, tool: bytes, now: float, started: float, failed: bool) -> None:
        sample = (now, now - started)
        self.total.add(sample, failed)
        if tally := self._tools.get(tool):
            tally.add(sample, failed)
        elif 0 < len(tool) <= 256 and len(self._tools) < _MOST_TOOLS:
            self._tools[tool] = tally = Tally()
            tally.add(sample, failed)

    def per_tool(self, now: float) -> dict[str, dict[str, object]]:
        named = ((jsonrpc.string(tool), tally) for tool, tally in self._tools.items())
        return {name: tally.figures(now) for name, tally in named if name is not None}
