"""Calls on an open connection: one after another, many in flight, and with a large reply."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .channels import Channel
from .contestants import Mcpd, over_pipes, over_relay
from .home import Home
from .loads import in_flight, one_at_a_time
from .peers import Proxy
from .proxies import over_proxy, over_serve
from .results import Outcome, Table
from .setting import Setting

DIRECT = "direct pipe"
RELAY = "asyncio byte relay"


def roundtrip(setting: Setting) -> Outcome:
    sizes = setting.sizes
    table = Table("One small call after another", "µs")
    _race(
        setting,
        table,
        lambda channel: one_at_a_time([channel], sizes.calls),
        sizes.rounds,
        lambda seconds: seconds * 1e6,
    )
    goal = setting.goal(
        "Round trip ÷ the byte relay's",
        "at most",
        1.4,
        lambda how: table.ratio(f"mcpd ({how})", RELAY),
    )
    return Outcome([table], [goal])


def throughput(setting: Setting) -> Outcome:
    sizes = setting.sizes
    table = Table(f"{sizes.window} small calls in flight", "calls a second")
    _race(
        setting,
        table,
        lambda channel: in_flight(channel, sizes.calls_in_flight, sizes.window),
        sizes.rounds // 2,
        lambda seconds: 1 / seconds,
        peer_rounds=sizes.peer_rounds // 2,
    )
    fastest_proxy = max(table.medians(peer.name for peer in setting.peers), default=None)
    goals = [
        setting.goal(
            f"Rate with {sizes.window} in flight ÷ the direct pipe's",
            "at least",
            0.5,
            lambda how: table.ratio(f"mcpd ({how})", DIRECT),
        ),
        setting.peer_goal(
            f"Rate with {sizes.window} in flight ÷ the fastest proxy's",
            "at least",
            10,
            fastest_proxy,
            lambda how, rival: table[f"mcpd ({how})"] / rival,
        ),
        setting.peer_goal(
            f"Rate through `serve` with {sizes.window} in flight ÷ the fastest proxy's",
            "at least",
            2,
            fastest_proxy,
            lambda how, rival: table[f"mcpd serve ({how})"] / rival,
        ),
    ]
    return Outcome([table], goals)


def large(setting: Setting) -> Outcome:
    sizes = setting.sizes
    table = Table(f"A {sizes.large_reply / 2**20:g} MiB reply", "ms")
    _race(
        setting,
        table,
        lambda channel: one_at_a_time([channel], 1, sizes.large_reply),
        sizes.rounds // 3,
        lambda seconds: seconds * 1e3,
        peer_rounds=sizes.peer_rounds // 2,
    )
    goal = setting.goal(
        f"{table.title} ÷ the direct pipe's",
        "at most",
        2,
        lambda how: table.ratio(f"mcpd ({how})", DIRECT),
    )
    return Outcome([table], [goal])


def _race(
    setting: Setting,
    table: Table,
    load: Callable[[Channel], float],
    rounds: int,
    convert: Callable[[float], float],
    peer_rounds: int | None = None,
) -> None:
    """Puts the same load on every way to reach the server."""
    proxies = [peer for peer in setting.peers if isinstance(peer.package, Proxy)]
    with ExitStack() as stack:
        channels: dict[str, Channel] = {
            DIRECT: over_pipes(stack.enter_context(Home()), *setting.server),
            RELAY: over_relay(stack.enter_context(Home()), setting.server),
        }
        for how, programs in setting.installs.items():
            mcpd = Mcpd(stack.enter_context(Home()), programs, setting.server)
            mcpd.check_capture()
            channels[f"mcpd ({how})"] = mcpd.channel()
            channels[f"mcpd connect ({how})"] = mcpd.connect()
            channels[f"mcpd serve ({how})"] = over_serve(mcpd)
        for peer in proxies:
            with table.attempt(peer.name, optional=True):
                home = stack.enter_context(Home(peer.node_folder))
                channels[peer.name] = over_proxy(home, peer, setting.server)
        trials = {name: partial(load, channel) for name, channel in channels.items()}
        fewer = {peer.name: peer_rounds or setting.sizes.peer_rounds for peer in proxies}
        table.measure(trials, rounds, convert, fewer)
