"""What a call costs as clients and servers multiply."""

from contextlib import ExitStack
from functools import partial

from .contestants import Mcpd, over_pipes
from .home import Home
from .loads import all_at_once, one_at_a_time
from .results import Outcome, Table, Trial
from .setting import Setting


def scale(setting: Setting) -> Outcome:
    sizes = setting.sizes
    table = Table("Many clients and many servers", "µs a call")
    clients, servers = f"{sizes.clients} clients", f"{sizes.servers} servers"
    in_turn = partial(one_at_a_time, count=sizes.calls)
    at_once = partial(all_at_once, count=sizes.calls * 3)
    trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        home = stack.enter_context(Home())
        pipes = [over_pipes(home, *setting.server) for _ in range(sizes.servers)]
        trials["direct pipe, 1 server"] = partial(in_turn, pipes[:1])
        trials[f"direct pipes, {servers} in turn"] = partial(in_turn, pipes)
        for how, programs in setting.installs.items():
            alone, crowded, wide = (
                Mcpd(stack.enter_context(Home()), programs, setting.server, count)
                for count in (1, 1, sizes.servers)
            )
            for mcpd in (alone, crowded, wide):
                mcpd.check_capture()
            trials[f"mcpd ({how}), 1 client, 1 server"] = partial(in_turn, [alone.channel()])
            for many, channels in (
                (clients, [crowded.channel() for _ in range(sizes.clients)]),
                (servers, [wide.channel(number) for number in range(sizes.servers)]),
            ):
                trials[f"mcpd ({how}), {many} in turn"] = partial(in_turn, channels)
                trials[f"mcpd ({how}), {many} at once"] = partial(at_once, channels)
        table.measure(trials, sizes.rounds // 2, lambda seconds: seconds * 1e6)

    def ratio(many: str, how: str) -> float:
        return table.ratio(f"mcpd ({how}), {many} in turn", f"mcpd ({how}), 1 client, 1 server")

    goals = [
        setting.goal(f"Cost of a call with {many} ÷ with 1", "at most", 1.5, partial(ratio, many))
        for many in (clients, servers)
    ]
    return Outcome([table], goals)
