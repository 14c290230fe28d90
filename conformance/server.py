"""The server side: the suite is the client of `mcpd serve`, in front of `server_fixture`.

The fixture is a process under `share = "auto"`, or a remote server with the default settings.
Nothing tells mcpd which era to use.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from conformance import suite
from conformance.server_answers import ANSWERS

_FIXTURE = [sys.executable, "-m", "conformance.server_fixture"]


def run(revision: str, scenarios: list[str], *, is_remote: bool = False) -> Iterator[bool]:
    # One after another: a legacy server's questions are refused while several clients call it.
    with _serving(is_remote) as url:
        for scenario in scenarios:
            yield _passes("remote" if is_remote else "server", revision, scenario, url)


@contextmanager
def _serving(is_remote: bool) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="mcpd-") as home, ExitStack() as stack:
        env = os.environ | {"HOME": home, "MCPD_HOME": home}
        definition = ["--set", "share=auto", "--", *_FIXTURE]
        if is_remote:
            definition = ["--url", stack.enter_context(_listening([*_FIXTURE, "http"], env))]
        stack.callback(subprocess.run, [suite.MCPD, "daemon", "stop"], env=env, check=False)
        new = [suite.MCPD, "new", "fixture", *definition]
        subprocess.run(new, cwd=suite.ROOT, env=env, check=True)
        serve = [suite.MCPD, "serve", "--port", "0", "--no-auth"]  # The suite sends no token.
        yield f"{stack.enter_context(_listening(serve, env))}/mcp/fixture"


@contextmanager
def _listening(command: list[str], env: dict[str, str]) -> Iterator[str]:
    """Runs a program whose first line is its URL."""
    with subprocess.Popen(
        command, cwd=suite.ROOT, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def _passes(side: str, revision: str, scenario: str, url: str) -> bool:
    log = suite.log_file(side, revision, scenario)
    folder = log.with_suffix("")
    shutil.rmtree(folder, ignore_errors=True)
    if not suite.passes(side, revision, scenario, "--url", url, "-o", str(folder)):
        return False

    (report,) = folder.rglob("checks.json")
    checks = json.loads(report.read_text())
    faults = [
        f"the check {check['id']} ended as {check['status']}"
        for check in checks
        if check["status"] not in ("SUCCESS", "INFO")
    ]
    seen = json.dumps([check.get("details") for check in checks])
    faults += [f"no check saw {text!r}" for text in ANSWERS.get(scenario, ()) if text not in seen]
    with log.open("a") as file:
        file.writelines(f"UNEXPECTED: {fault}\n" for fault in faults)
    return not faults
