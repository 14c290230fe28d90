"""`python -m benchmarks.speed`: measures mcpd beside its baselines and its peers."""

import argparse
import fcntl
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import report
from .chart import chart
from .errors import Failure
from .install import ROOT, install_mcpd, install_model, install_peers
from .results import Outcome
from .sections import SECTIONS
from .setting import Setting, Sizes

PAGE = ROOT / "docs" / "benchmark.md"
CHARTED = {"shell": "lower", "throughput": "higher", "idle": "lower"}
QUICK = Sizes(idle_seconds=15)


def section_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in SECTIONS]:
        raise argparse.ArgumentTypeError(f"no section '{unknown[0]}' in {', '.join(SECTIONS)}")
    return names


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", type=section_names, metavar="SECTION,...", help=f"of {', '.join(SECTIONS)}")
    add("--no-peers", action="store_true", help="leave out the MCP peers, and idle more briefly")
    add("--write", action="store_true", help="put the figures and the chart in docs/")
    add("--earlier", type=Path, metavar="BIN", help="the folder with an earlier release's mcpd")
    add("--scratch", type=Path, default=ROOT / ".scratch" / "bench", help="where to install")
    options = parser.parse_args()
    if options.write and (options.only or options.no_peers):
        parser.error("--write needs a full run, without --only or --no-peers")
    return options


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(options: argparse.Namespace, scratch: Path) -> None:
    load = os.getloadavg()[0]
    say(f"Installing into {scratch}")
    installs = install_mcpd(scratch)
    earlier = options.earlier and options.earlier.resolve()
    if options.no_peers:
        setting = Setting(installs, sizes=QUICK, earlier=earlier)
    else:
        setting = Setting(installs, install_peers(scratch), earlier=earlier)
    if "groups" in (options.only or SECTIONS):
        try:
            with_search = install_mcpd(scratch, "search")
            model = install_model(scratch, with_search["uv"])
            setting = replace(setting, search_installs=with_search, model=model)
        except Failure as error:
            say(f"The search by meaning is left out: {error}")
    outcomes: dict[str, Outcome] = {}
    texts = []
    for name in options.only or SECTIONS:
        start = time.monotonic()
        outcomes[name] = SECTIONS[name](setting)
        say(f"Measured {name} in {time.monotonic() - start:.0f} s")
        for table in outcomes[name].tables:
            texts.append(report.table_text(table))
            print(f"\n{texts[-1]}\n", flush=True)
    goals = [goal for outcome in outcomes.values() for goal in outcome.goals]
    print(summary := report.goals_text(goals, list(installs)))
    if options.write:
        figures = "\n\n".join([summary, *texts, report.machine_text(setting, load)])
        PAGE.write_text(report.with_figures(PAGE.read_text("utf-8"), figures), "utf-8")
        panels = [(outcomes[name].tables[0], better) for name, better in CHARTED.items()]
        PAGE.with_suffix(".svg").write_text(chart(panels), "utf-8")


def main() -> None:
    options = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the homes end their processes
        signal.signal(number, signal.default_int_handler)
    try:
        options.scratch.mkdir(parents=True, exist_ok=True)
        with (options.scratch / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failure(f"another run is using {options.scratch}") from None
            run(options, options.scratch.resolve())
    except (Failure, OSError) as error:
        sys.exit(f"benchmark: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
