from msgspec import convert, to_builtins

from mcpd.core.stats import Stats, Tally


def counted(*calls):
    stats = Stats()
    for tool, end, seconds, body in calls:
        stats.uncounted.append((tool, end, end - seconds, True, body, b'{"result":%b}' % body))
    stats.count()
    return stats


def test_the_total_has_every_call_and_the_latencies_of_the_latest_thousand():
    early = [(b'"slow"', end, 1, b'{"isError":true}') for end in range(-500, 1000)]
    late = [(tool, end, 0.5, b"{}") for end in range(1000, 1500) for tool in (b'"quick"', b"")]
    first = counted(*early, *late)
    carried = Stats()
    plain = to_builtins(first.tallies, builtin_types=[bytes])
    carried.tallies = convert(plain, dict[bytes, Tally], builtin_types=[bytes])
    for stats in (first, carried):
        total, tools = stats.total.figures(1499), stats.per_tool(1499)
        assert (total["calls"], total["errors"], total["latency_p99_ms"]) == (2500, 1500, 500)
        assert max(len(tally.samples) for tally in stats.tallies.values()) <= 1050
        assert total["calls_per_second"] == 2
        assert {name: each["calls"] for name, each in tools.items()} == {"slow": 1500, "quick": 500}


def test_names_past_the_limit_count_only_in_the_total():
    stats = counted(*((b'"%d"' % number, 1, 1, b"{}") for number in range(600)))
    assert (stats.total.calls, len(stats.per_tool(1))) == (600, 500)
