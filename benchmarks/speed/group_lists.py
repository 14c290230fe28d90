"""A group's lists: what many hosts cost that have listed a long one, and the very first one."""

import json
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from .calls import encode
from .channels import LineChannel
from .contestants import over_pipes, server_names
from .errors import WrongAnswer, excerpt
from .footprint import MIB
from .home import Home, cpu_seconds
from .results import Outcome, Table, Trial
from .setting import ECHO_SERVER, Setting

_HOSTS = 20
_DESCRIPTION = "Says what the tool does, at the length that real servers choose. " * 16


def group_lists(setting: Setting) -> Outcome:
    sizes = setting.sizes
    listed = f"a group of {sizes.tools:,} tools"
    memory = Table(f"The daemon, after hosts have listed {listed}", "MiB resident")
    work = Table(f"The daemon's work for one more host that lists {listed}", "ms of CPU")
    cold = Table(f"From no daemon to a first list of {sizes.idle_servers} cached servers", "ms")
    with ExitStack() as stack:
        trials: dict[str, Trial] = {}
        for how, programs in setting.installs.items():
            with Home() as home:
                _add_long_lists(home, programs, sizes.idle_servers, sizes.tools)
                one, many, seconds = _list_from_many_hosts(home, programs, sizes.tools)
            memory.samples[f"mcpd with 1 host ({how})"] = [one]
            memory.samples[f"mcpd with {_HOSTS} hosts ({how})"] = [many]
            work.samples[f"mcpd @all ({how})"] = [seconds * 1e3]

            home = stack.enter_context(Home())
            _cache_servers(home, programs, setting)
            trials[f"python -c pass ({how})"] = partial(_bare_start, home, programs)
            trials[f"mcpd connect @all ({how})"] = partial(
                _first_list, home, programs, sizes.idle_servers
            )
        cold.measure(trials, sizes.peer_rounds, lambda seconds: seconds * 1e3)
    goals = [
        setting.goal(
            f"The daemon's memory with {_HOSTS} hosts that have listed {listed} ÷ with one",
            "at most",
            1.5,
            lambda how: memory.ratio(
                f"mcpd with {_HOSTS} hosts ({how})", f"mcpd with 1 host ({how})"
            ),
        ),
        setting.goal(
            "From no daemon to the first `tools/list` of `connect @all` ÷ `python -c pass`",
            "at most",
            15,
            lambda how: cold.ratio(f"mcpd connect @all ({how})", f"python -c pass ({how})"),
        ),
    ]
    return Outcome([memory, work, cold], goals)


def _list_tools(host: LineChannel, expected: int) -> None:
    host.send([encode(id=0, method="tools/list")])
    replies: list[bytes] = []
    while not replies:  # A list change may come first.
        replies = [line for line in host.receive() if "id" in json.loads(line)]
    if len(json.loads(replies[0]).get("result", {}).get("tools", ())) != expected:
        raise WrongAnswer(f"not a list of {expected} tools: {excerpt(replies[0])}")


def _add_long_lists(home: Home, programs: Path, servers: int, tools: int) -> None:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    for name in server_names(servers):
        listed = [
            {"name": f"tool_{number}", "description": name + _DESCRIPTION, "inputSchema": schema}
            for number in range(tools // servers)
        ]
        path = home.folder / f"{name}.json"
        path.write_text(json.dumps(listed))
        home.run(programs / "mcpd", "new", name, "--", *ECHO_SERVER, path)


def _list_from_many_hosts(home: Home, programs: Path, tools: int) -> tuple[float, float, float]:
    """The daemon's MiB after the first host and after the last, and its seconds for a later one."""
    path = home.run(programs / "mcpd", "socket", "@all").output.decode().strip()
    (daemon,) = home.daemons()
    memory, seconds = [], []
    for _ in range(_HOSTS):
        client = home.enter_context(socket.socket(socket.AF_UNIX))
        client.connect(path)
        host = LineChannel(client.fileno(), client.fileno())
        _list_tools(host, tools)
        memory.append(daemon.memory_info().rss / MIB)
        seconds.append(cpu_seconds(daemon))
    return memory[0], memory[-1], (seconds[-1] - seconds[0]) / (_HOSTS - 1)


def _cache_servers(home: Home, programs: Path, setting: Setting) -> None:
    """Saves servers that start on first use, and lets the daemon cache their lists."""
    names = server_names(setting.sizes.idle_servers)
    home.configure(**{name: {"command": setting.server, "autostart": False} for name in names})
    for name in names:
        home.run(programs / "mcpd", "tools", name)
    home.run(programs / "mcpd", "daemon", "stop")


def _bare_start(home: Home, programs: Path) -> float:
    return home.run(programs / "python", "-c", "pass").seconds


def _first_list(home: Home, programs: Path, tools: int) -> float:
    start = perf_counter()
    _list_tools(over_pipes(home, programs / "mcpd", "connect", "@all"), tools)
    seconds = perf_counter() - start
    home.kill_processes()
    return seconds
