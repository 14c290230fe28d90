"""The pause that hosts notice during `mcpd daemon upgrade`."""

from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

from .channels import LineChannel
from .contestants import Mcpd, over_pipes
from .errors import Failure
from .home import Home
from .loads import one_at_a_time
from .results import Outcome, Table, Trial
from .setting import Setting


def upgrade(setting: Setting) -> Outcome:
    count = setting.sizes.servers
    table = Table(f"An upgrade with {count} servers and {count} hosts", "ms")
    trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        for how, programs in setting.installs.items():
            mcpd = Mcpd(stack.enter_context(Home()), programs, setting.server, count)
            hosts = [over_pipes(mcpd.home, mcpd.program, "connect", name) for name in mcpd.names]
            trials[f"mcpd ({how}), the longest call"] = partial(_pause, mcpd, hosts)
            trials[f"mcpd ({how}), a cold start"] = partial(
                _cold_start, stack.enter_context(Home()), mcpd.program
            )
        table.measure(trials, setting.sizes.peer_rounds, lambda seconds: seconds * 1e3)

    def ratio(how: str) -> float:
        return table.ratio(f"mcpd ({how}), the longest call", f"mcpd ({how}), a cold start")

    text = "The pause of an upgrade ÷ a cold start of the daemon with no servers"
    return Outcome([table], [setting.goal(text, "at most", 2, ratio)])


def _pause(mcpd: Mcpd, hosts: list[LineChannel]) -> float:
    command = mcpd.home.spawn(mcpd.program, "daemon", "upgrade")
    longest, in_turn = 0.0, cycle(hosts)
    while command.poll() is None:
        longest = max(longest, one_at_a_time([next(in_turn)], 1))
    if command.returncode:
        raise Failure(f"mcpd daemon upgrade exited {command.returncode}")
    return longest


def _cold_start(home: Home, program: Path) -> float:
    seconds = home.run(program, "daemon", "start").seconds
    home.run(program, "daemon", "stop")
    return seconds
