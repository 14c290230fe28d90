"""The official suite: which scenarios a revision requires, and how to run one of them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
MCPD = str(Path(sys.executable).with_name("mcpd"))
FOLDER = ROOT / ".scratch" / "conformance"
RESULTS = FOLDER / "results"
REVISIONS = ("2025-11-25", "2026-07-28")

_PROGRAMS = FOLDER / "node_modules" / ".bin"


def _run(*words: str) -> subprocess.CompletedProcess[str]:
    # The suite needs a newer node than many machines have, so one is installed beside it.
    env = os.environ | {"PATH": f"{_PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        [_PROGRAMS / "conformance", *words],
        cwd=ROOT,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _role(side: str) -> str:
    """To the suite, mcpd in front of a remote server is a server like any other."""
    return "server" if side == "remote" else side


def required(side: str, revision: str) -> list[str]:
    listing = _run("list", "--requirements", revision).stdout
    section = re.search(
        rf"^{_role(side).title()} scenarios .*\n((?:  - .*\n)+)", listing, re.MULTILINE
    )
    if not section:
        raise SystemExit(f"the suite lists no {side} scenarios for {revision}:\n{listing}")
    return re.findall(r"  - (\S+)", section[1])


def log_file(side: str, revision: str, scenario: str) -> Path:
    return RESULTS / f"{side}-{revision}" / f"{scenario.replace('/', '-')}.log"


def passes(side: str, revision: str, scenario: str, *options: str) -> bool:
    """Runs one scenario, and keeps what the suite printed in its `log_file`."""
    done = _run(_role(side), "--scenario", scenario, "--spec-version", revision, *options)
    log = log_file(side, revision, scenario)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(done.stdout)
    # The suite also exits with 0 when it skips a scenario, so some check must have passed.
    return done.returncode == 0 and bool(re.search(r"^Passed: [1-9]", done.stdout, re.MULTILINE))
