"""Runs the required scenarios of each side and revision, and sums them up."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial

from conformance import client, server, suite

# Given a revision and scenarios, a side says for each of them in turn whether it passed.
Side = Callable[[str, list[str]], Iterable[bool]]

SIDES: dict[str, Side] = {
    "client": client.run,
    "server": server.run,
    "remote": partial(server.run, is_remote=True),
}


def run_in_own_network() -> int:
    """The suite's mock servers listen on every interface, so they get a network with just one."""
    script = 'ip link set lo up && exec "$@"'
    again = [sys.executable, "-m", "conformance", "--isolated", *sys.argv[1:]]
    try:
        return subprocess.call(["unshare", "-rn", "sh", "-c", script, "sh", *again])
    except FileNotFoundError:
        raise SystemExit("this needs Linux's unshare, or else see --isolated") from None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="run only these")
    parser.add_argument("--side", choices=SIDES)
    parser.add_argument("--revision", choices=suite.REVISIONS)
    parser.add_argument("--isolated", action="store_true", help="no one else is on this network")
    arguments = parser.parse_args()
    if not arguments.isolated:
        return run_in_own_network()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

    totals, failures = [], 0
    for side in [arguments.side] if arguments.side else SIDES:
        for revision in [arguments.revision] if arguments.revision else suite.REVISIONS:
            scenarios = suite.required(side, revision)
            if arguments.scenarios:
                scenarios = [name for name in scenarios if name in arguments.scenarios]
            if scenarios:
                passed = run(side, revision, scenarios)
                failures += len(scenarios) - passed
                totals.append(f"{side} {revision}: {passed} of {len(scenarios)}")
    if not totals:
        parser.error("no required scenario has such a name")
    print("", *totals, sep="\n")
    return 1 if failures else 0


def run(side: str, revision: str, scenarios: list[str]) -> int:
    """Returns how many passed."""
    passed = 0
    for scenario, has_passed in zip(scenarios, SIDES[side](revision, scenarios), strict=True):
        if has_passed:
            passed += 1
            print(f"ok      {side} {revision} {scenario}", flush=True)
        else:
            log = suite.log_file(side, revision, scenario)
            print(f"FAILED  {side} {revision} {scenario}: see {log}", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(main())
