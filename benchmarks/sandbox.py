"""An mcpd with a home of its own, for the chaos and soak runs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import tomli_w

MCPD = str(Path(sys.executable).with_name("mcpd"))


class Sandbox:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.journal = home / "journal"
        self.env = {"HOME": str(home), "MCPD_HOME": str(home), "PATH": os.environ["PATH"]}

    def run(self, *words: str) -> str:
        return subprocess.run(
            [MCPD, *words], env=self.env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def json(self, *words: str) -> Any:
        return json.loads(self.run(*words, "--json"))

    def daemon(self) -> psutil.Process:
        return psutil.Process(self.json("daemon", "status")["pid"])

    def processes(self) -> list[psutil.Process]:
        """All that were started in here: no others have this HOME."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found


@contextmanager
def sandbox(names: list[str], **settings: object) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="mcpd-") as folder:
        box = Sandbox(Path(folder))
        command = [
            sys.executable,
            str(Path(__file__).with_name("journal_server.py")),
            str(box.journal),
        ]
        servers = {name: {"command": command, **settings} for name in names}
        (box.home / "config.toml").write_text(tomli_w.dumps({"servers": servers}))
        try:
            box.run("start", *names)
            yield box
        finally:
            box.run("daemon", "stop")
            for process in box.processes():
                with suppress(psutil.Error):
                    process.kill()


def call(id: int, key: str) -> bytes:
    params = {"name": "echo", "arguments": {"key": key}}
    return (
        json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode()
        + b"\n"
    )
