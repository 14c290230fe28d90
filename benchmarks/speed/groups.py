"""Groups: the memory of many hosts and of long lists, a call, a cold start, and `find`."""

import itertools
import json
import random
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

from .calls import INITIALIZE, INITIALIZED, Call, check_replies, encode
from .channels import LineChannel
from .contestants import Mcpd, over_pipes
from .errors import Failure, WrongAnswer, excerpt
from .footprint import MIB, holders
from .group_lists import group_lists
from .home import Home
from .results import Outcome, Table, Trial
from .setting import ECHO_SERVER, Setting

_HOSTS = 5
_VERBS = ["get", "list", "create", "update", "delete", "search", "read", "write", "move", "compare"]
_NOUNS = [
    "issue",
    "file",
    "branch",
    "table",
    "row",
    "page",
    "message",
    "event",
    "user",
    "invoice",
    "image",
    "ticket",
    "build",
    "alert",
    "note",
    "channel",
    "commit",
    "query",
    "report",
    "label",
]
_NEEDLE = "calibrate_barometer"
_SYNONYMS = "adjust atmospheric pressure gauge"
_EMBEDDING_PATIENCE = 600


def groups(setting: Setting) -> Outcome:
    sizes = setting.sizes
    crowd = f"{_HOSTS} hosts with {sizes.idle_servers} servers"
    memory = Table(f"{crowd}: the daemon and every `connect`", "MiB proportional")
    calls = Table("One small call after another, alone and through a group", "µs")
    finding = Table(f"`find` among {sizes.tools:,} tools", "ms")
    with ExitStack() as stack:
        call_trials: dict[str, Trial] = {}
        find_trials: dict[str, Trial] = {}
        for how, programs in setting.installs.items():
            with Home() as home:
                mcpd = Mcpd(home, programs, setting.server, sizes.idle_servers)
                memory.samples[f"mcpd connect @all ({how})"] = [_memory(mcpd, setting.server)]

            mcpd = Mcpd(stack.enter_context(Home()), programs, setting.server, sizes.idle_servers)
            ways = {"echo0": (mcpd.channel(), "echo"), "@all": (_to_all(mcpd), "echo0__echo")}
            for name, (channel, tool) in ways.items():
                _shake_hands(channel)
                call_trials[f"mcpd {name} ({how})"] = partial(_call, channel, tool, sizes.calls)

            home = stack.enter_context(Home())
            _add_tools(Mcpd(home, programs, setting.server, 0), sizes.idle_servers, sizes.tools)
            find_trials[f"python -c pass ({how})"] = partial(_bare_start, home, programs)
            find_trials[f"mcpd find ({how})"] = partial(_find, home, programs)
        for how, programs in setting.search_installs.items():
            home = stack.enter_context(Home())
            _add_tools(Mcpd(home, programs, setting.server, 0), sizes.idle_servers, sizes.tools)
            _embed(home, programs, setting.model)
            find_trials[f"mcpd find, by meaning ({how})"] = partial(
                _find_by_meaning, home, programs
            )
        calls.measure(call_trials, sizes.rounds, lambda seconds: seconds * 1e6)
        finding.measure(find_trials, sizes.rounds, lambda seconds: seconds * 1e3)
    goals = [
        setting.goal(
            f"{crowd} on `@all`, MiB",
            "at most",
            50,
            lambda how: memory[f"mcpd connect @all ({how})"],
        ),
        setting.goal(
            "A call through a group ÷ to its server alone",
            "at most",
            1.25,
            lambda how: calls.ratio(f"mcpd @all ({how})", f"mcpd echo0 ({how})"),
        ),
        setting.goal(
            f"`mcpd find` among {sizes.tools:,} tools ÷ `python -c pass`",
            "at most",
            3,
            lambda how: finding.ratio(f"mcpd find ({how})", f"python -c pass ({how})"),
        ),
    ]
    if setting.search_installs:
        goals.append(
            setting.goal(
                f"`mcpd find` by meaning among {sizes.tools:,} tools ÷ `python -c pass`",
                "at most",
                6,
                lambda how: finding.ratio(
                    f"mcpd find, by meaning ({how})", f"python -c pass ({how})"
                ),
            )
        )
    lists = group_lists(setting)
    return Outcome([memory, calls, finding, *lists.tables], goals + lists.goals)


def _to_all(mcpd: Mcpd) -> LineChannel:
    client = mcpd.home.enter_context(socket.socket(socket.AF_UNIX))
    client.connect(mcpd.home.run(mcpd.program, "socket", "@all").output.decode().strip())
    return LineChannel(client.fileno(), client.fileno())


def _shake_hands(channel: LineChannel) -> None:
    """As a host does before its first call."""
    for lines in ([INITIALIZE], [INITIALIZED, encode(id=0, method="tools/list")]):
        channel.send(lines)
        if "result" not in json.loads(reply := channel.receive()[0]):
            raise WrongAnswer(f"wrong answer: {excerpt(reply)}")


def _call(channel: LineChannel, tool: str, count: int) -> float:
    calls = [Call() for _ in range(count)]
    requests = [call.request().replace(b'"echo"', f'"{tool}"'.encode()) for call in calls]
    replies = []
    start = perf_counter()
    for request in requests:
        channel.send([request])
        replies += channel.receive()
    seconds = perf_counter() - start
    check_replies(calls, replies)
    return seconds / count


def _memory(mcpd: Mcpd, server: Sequence[str]) -> float:
    """After every host has called every server. Only Linux tells the proportional size."""
    for _ in range(_HOSTS):
        host = over_pipes(mcpd.home, mcpd.program, "connect", "@all")
        _shake_hands(host)
        for name in mcpd.names:
            _call(host, f"{name}__echo", 1)
    processes = holders(mcpd.home, server, len(mcpd.names))
    if len(processes) != _HOSTS + 1:
        raise Failure(f"{len(processes)} processes stand for the daemon and {_HOSTS} hosts")
    if sys.platform != "linux":
        return sum(process.memory_info().rss for process in processes) / MIB
    return sum(process.memory_full_info().pss for process in processes) / MIB


def _add_tools(mcpd: Mcpd, servers: int, tools: int) -> None:
    """The tools are made of few words, so that a query matches a large share of them."""
    chance, numbers = random.Random(0), itertools.count()

    def tool() -> dict[str, object]:
        verb, (noun, *others) = chance.choice(_VERBS), chance.sample(_NOUNS, 4)
        properties = {f"{other}_id": {"type": "string"} for other in others}
        return {
            "name": f"{verb}_{noun}_{next(numbers)}",
            "description": f"Use this to {verb} one {noun}, given its {', '.join(others)}.",
            "inputSchema": {"type": "object", "properties": properties},
        }

    for number in range(servers):
        listed = [tool() for _ in range(tools // servers)]
        if number == 0:
            listed[0] |= {"name": _NEEDLE, "description": "Resets a given weather instrument."}
        path = mcpd.home.folder / f"tools{number}.json"
        path.write_text(json.dumps(listed))
        mcpd.home.run(mcpd.program, "new", f"many{number}", "--", *ECHO_SERVER, path)


def _bare_start(home: Home, programs: Path) -> float:
    return home.run(programs / "python", "-c", "pass").seconds


def _embed(home: Home, programs: Path, model: Path | None) -> None:
    home.run(programs / "mcpd", "find", "--setup", str(model))
    deadline = perf_counter() + _EMBEDDING_PATIENCE
    while not home.run(programs / "mcpd", "find", _SYNONYMS).output:
        if perf_counter() > deadline:
            raise Failure(f"the tools were not embedded within {_EMBEDDING_PATIENCE} s")
        sleep(1)


def _find_by_meaning(home: Home, programs: Path) -> float:
    """Every tool has the word `given`, so only its meaning sets the needle apart."""
    done = home.run(programs / "mcpd", "find", _SYNONYMS, "given")
    if not done.output.startswith(f"many0 {_NEEDLE}(".encode()):
        raise WrongAnswer(f"mcpd find printed {excerpt(done.output)}")
    return done.seconds


def _find(home: Home, programs: Path) -> float:
    done = home.run(programs / "mcpd", "find", "calibrate", "the", "barometer", "report")
    if not done.output.startswith(f"many0 {_NEEDLE}(".encode()):
        raise WrongAnswer(f"mcpd find printed {excerpt(done.output)}")
    return done.seconds
