"""What projects cost: a call from deep inside one, and the daemon's start with many trusted."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .calls import Call, check_printed
from .errors import Failure
from .home import Home
from .results import Outcome, Table, Trial
from .setting import Setting

_DEPTH = 10
_PLACES = ("in a project", "outside one")
# One process trusts them all, since a thousand commands would take minutes.
_TRUST_EACH = """
import sys
from mcpd.cli import read_line
from mcpd.cli.commands.trust import COMMANDS

for folder in sys.argv[1:]:
    COMMANDS["trust"].run(read_line("trust", COMMANDS["trust"], [folder]))
"""


def projects(setting: Setting) -> Outcome:
    count = setting.sizes.trusted_projects
    calls = Table(f"A warm call from a shell, {_DEPTH} folders deep", "ms")
    starts = Table("The daemon's start", "ms")
    call_trials: dict[str, Trial] = {}
    start_trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        for how, programs in setting.installs.items():
            home = stack.enter_context(Home())
            home.run(programs / "mcpd", "new", "echo", "--", *setting.server)
            home.run(programs / "mcpd", "trust", _project(home, "team", setting))
            call_trials[f"python -c pass ({how})"] = partial(_bare_start, home, programs)
            for place, top in zip(_PLACES, ("team", "plain"), strict=True):
                (deep := home.folder.joinpath(top, *"d" * _DEPTH)).mkdir(parents=True)
                call_trials[f"mcpd call {place} ({how})"] = partial(_call, home, programs, deep)
            for trusted in (0, count):
                home = stack.enter_context(Home())
                _trust_many(home, programs, trusted, setting)
                name = f"mcpd with {trusted} trusted projects ({how})"
                start_trials[name] = partial(_start, home, programs)
        calls.measure(call_trials, setting.sizes.rounds * 3, lambda seconds: seconds * 1e3)
        starts.measure(start_trials, setting.sizes.rounds, lambda seconds: seconds * 1e3)

    def against_python(place: str, how: str) -> float:
        return calls.ratio(f"mcpd call {place} ({how})", f"python -c pass ({how})")

    goals = [
        setting.goal(
            f"`mcpd call`, {_DEPTH} folders deep {place}, ÷ `python -c pass`",
            "at most",
            1.3,
            partial(against_python, place),
        )
        for place in _PLACES
    ]
    goals.append(
        setting.goal(
            f"The daemon's start with {count} trusted projects ÷ with none",
            "at most",
            1.05,
            lambda how: starts.ratio(
                f"mcpd with {count} trusted projects ({how})",
                f"mcpd with 0 trusted projects ({how})",
            ),
        )
    )
    return Outcome([calls, starts], goals)


def _project(home: Home, name: str, setting: Setting) -> Path:
    (folder := home.folder / name).mkdir()
    (folder / "mcpd.toml").write_text(f"[servers.echo]\ncommand = {json.dumps(setting.server)}\n")
    return folder


def _trust_many(home: Home, programs: Path, count: int, setting: Setting) -> None:
    folders = [_project(home, f"project{number}", setting) for number in range(count)]
    home.run(programs / "python", "-c", _TRUST_EACH, *folders)
    listed = json.loads(home.run(programs / "mcpd", "ls", "--all", "--json").output)
    if len(listed) != count:
        raise Failure(f"mcpd lists the servers of {len(listed)} projects, not of {count}")


def _bare_start(home: Home, programs: Path) -> float:
    return home.run(programs / "python", "-c", "pass").seconds


def _call(home: Home, programs: Path, directory: Path) -> float:
    call = Call()
    words = ("call", "echo", "echo", f"message={call.message}")
    done = home.run(programs / "mcpd", *words, cwd=directory)
    check_printed(call, done.output)
    return done.seconds


def _start(home: Home, programs: Path) -> float:
    seconds = home.run(programs / "mcpd", "daemon", "start").seconds
    home.run(programs / "mcpd", "daemon", "stop")
    return seconds
