"""Two clients of the daemon under load: `AsyncClient`, and `mcpd serve` with unread replies."""

import json
import subprocess
from contextlib import ExitStack
from functools import partial

from benchmarks.sandbox import peak_mebibytes

from .calls import Call, check_replies
from .contestants import Mcpd
from .errors import Failure, excerpt
from .home import Home
from .loads import in_flight
from .proxies import over_serve
from .results import Outcome, Table, Trial
from .setting import HERE, Setting


def concurrent(setting: Setting) -> Outcome:
    count = setting.sizes.concurrent_calls
    table = Table(f"{count:,} concurrent calls", "calls a second")
    with ExitStack() as stack:
        trials: dict[str, Trial] = {}
        for how, programs in setting.installs.items():
            home = stack.enter_context(Home())
            mcpd = Mcpd(home, programs, setting.server)
            script = HERE / "async_caller.py"
            caller = home.spawn(programs / "python", "-P", script, mcpd.names[0], piped=True)
            trials[f"mcpd socket ({how})"] = partial(in_flight, mcpd.channel(), count, count)
            trials[f"mcpd AsyncClient ({how})"] = partial(_all_at_once, home, caller, count)
        table.measure(trials, setting.sizes.rounds // 2, lambda seconds: 1 / seconds)
    goal = setting.goal(
        f"Rate of {count:,} concurrent calls on `AsyncClient` ÷ the raw socket's",
        "at least",
        0.5,
        lambda how: table.ratio(f"mcpd AsyncClient ({how})", f"mcpd socket ({how})"),
    )
    return Outcome([table], [goal])


def _all_at_once(home: Home, caller: subprocess.Popen[bytes], count: int) -> float:
    assert caller.stdin and caller.stdout
    calls = [Call() for _ in range(count)]
    caller.stdin.write(json.dumps([call.message for call in calls]).encode() + b"\n")
    caller.stdin.flush()
    if not (line := caller.stdout.readline()):
        raise Failure(f"the program has ended: {excerpt(home.log.read_bytes())}")
    seconds, results = json.loads(line)
    pairs = zip(calls, results, strict=True)
    check_replies(calls, (json.dumps({"id": c.id, "result": r}).encode() for c, r in pairs))
    return float(seconds) / count


def unread(setting: Setting) -> Outcome:
    count, size = setting.sizes.unread_replies, setting.sizes.large_reply
    table = Table(f"`serve` with {count} unread replies of {size / 2**20:g} MiB", "MiB at its peak")
    for how, programs in setting.installs.items():
        with Home() as home:
            mcpd = Mcpd(home, programs, setting.server)
            others = home.processes()
            channel = over_serve(mcpd)
            (serve,) = (process for process in home.processes() if process not in others)
            calls = [Call(size) for _ in range(count)]
            for call in calls:  # One at a time, or the daemon's own budget would drop the session.
                channel.send([call.request()])
                channel.wait_for_latest()
            table.samples[f"mcpd serve ({how})"] = [peak_mebibytes(serve)]
            check_replies(calls[-1:], [channel.read_latest()])
    goal = setting.goal(
        f"{table.title}, MiB", "at most", 400, lambda how: table[f"mcpd serve ({how})"]
    )
    return Outcome([table], [goal])
