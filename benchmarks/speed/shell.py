"""A warm call from a shell."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .contestants import Mcpd, Tmux, server_names
from .home import Home
from .peers import Cli, PeerCli
from .results import Goal, Outcome, Table, Trial
from .setting import Setting


def shell(setting: Setting) -> Outcome:
    table = Table("A warm call from a shell", "ms")
    peers = [peer for peer in setting.peers if isinstance(peer.package, Cli)]
    trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        for how, programs in setting.installs.items():
            mcpd = Mcpd(stack.enter_context(Home()), programs, setting.server)
            mcpd.check_capture()
            trials[f"python -c pass ({how})"] = partial(_bare_start, mcpd.home, programs)
            trials[f"mcpd call ({how})"] = mcpd.call
            trials[f"mcpd send ({how})"] = mcpd.send
        with table.attempt("nc -U on mcpd's socket", optional=True):
            trials["nc -U on mcpd's socket"] = mcpd.netcat
        with table.attempt("tmux", optional=True):
            trials["tmux"] = Tmux(stack.enter_context(Home()), setting.server).call
        for peer in peers:
            with table.attempt(peer.name, optional=True):
                home = stack.enter_context(Home(peer.node_folder))
                trials[peer.name] = PeerCli(home, peer, setting.server, server_names(1)).call
        fewer = {peer.name: setting.sizes.peer_rounds for peer in peers}
        table.measure(trials, setting.sizes.rounds * 3, lambda seconds: seconds * 1e3, fewer)
    fastest = min(table.medians(peer.name for peer in peers), default=None)
    call, send = (_goals(setting, table, command, fastest) for command in ("call", "send"))
    return Outcome([table], call + send)


def _bare_start(home: Home, programs: Path) -> float:
    return home.run(programs / "python", "-c", "pass").seconds


def _goals(setting: Setting, table: Table, command: str, fastest: float | None) -> list[Goal]:
    return [
        setting.goal(
            f"`mcpd {command}` ÷ `python -c pass`",
            "at most",
            1.3,
            lambda how: table.ratio(f"mcpd {command} ({how})", f"python -c pass ({how})"),
        ),
        setting.peer_goal(
            f"Fastest MCP CLI ÷ `mcpd {command}`",
            "at least",
            8,
            fastest,
            lambda how, rival: rival / table[f"mcpd {command} ({how})"],
        ),
    ]
