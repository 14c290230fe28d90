"""Calls through `mcpd connect` while servers, clients and the daemon are killed.

A second run upgrades the daemon again and again instead, and there no call may fail at all.
The seed fixes what happens after how many calls. Exits 1 if a promise was broken.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.journaled import Journaled, call, journaled
from benchmarks.sandbox import MCPD

SERVERS = ["a", "b"]
IN_FLIGHT = 8
CANCELLED_SHARE = 0.02
PATIENCE = 60
POLL = 0.005


class Chaos:
    def __init__(self, box: Journaled, options: argparse.Namespace) -> None:
        self.box = box
        self.options = options
        self.random = random.Random(options.seed)
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self.succeeded: set[str] = set()
        self.hosts: list[asyncio.subprocess.Process] = []
        self._vanished: set[asyncio.subprocess.Process] = set()
        self._keys = itertools.count()
        self._is_upgrading = False
        kinds = (
            ["server"] * options.server_kills
            + ["client"] * options.client_kills
            + ["daemon"] * options.daemon_kills
            + ["upgrade"] * options.upgrades
        )
        moments = self.random.sample(range(options.calls), len(kinds))
        self._plan = sorted(zip(moments, kinds, strict=True), reverse=True)

    async def _take_turn(self) -> bool:
        """Calls wait for a kill that is due, so that the kills spread over the whole run."""
        if self._is_upgrading:  # Calls go on throughout, and come on top of the planned ones.
            await asyncio.sleep(POLL)
            self.counts["calls during upgrades"] += 1
            return True
        slack = self.options.clients * IN_FLIGHT
        while self._plan and self.counts["calls"] > self._plan[-1][0] + slack:
            if self._is_upgrading:
                return True
            await asyncio.sleep(POLL)
        if self.counts["calls"] >= self.options.calls:
            return False
        self.counts["calls"] += 1
        return True

    async def client(self, server: str) -> None:
        """One host after another, as they vanish."""
        while self.counts["calls"] < self.options.calls or self._is_upgrading:
            pipe = asyncio.subprocess.PIPE
            host = await asyncio.create_subprocess_exec(
                MCPD, "connect", server, env=self.box.env, stdin=pipe, stdout=pipe
            )
            try:
                await self._converse(host)
            except (ConnectionError, EOFError, TimeoutError) as error:
                if host not in self._vanished:
                    self.faults.append(f"a surviving client was left without an answer: {error!r}")
                    with suppress(ProcessLookupError):
                        host.kill()
            if host in self.hosts:
                self.hosts.remove(host)
            await host.wait()

    async def _converse(self, host: asyncio.subprocess.Process) -> None:
        assert host.stdin and host.stdout
        self.hosts.append(host)
        awaited: dict[int, str] = {}
        cancelled: dict[int, str] = {}
        ids = itertools.count()
        while True:
            while len(awaited) < IN_FLIGHT and await self._take_turn():
                id, key = next(ids), str(next(self._keys))
                host.stdin.write(call(id, key))
                if self.random.random() < CANCELLED_SHARE:
                    host.stdin.write(
                        b'{"method":"notifications/cancelled","params":{"requestId":%d}}\n' % id
                    )
                    cancelled[id] = key
                    self.counts["cancelled"] += 1
                else:
                    awaited[id] = key
                await host.stdin.drain()
            if not awaited:
                break
            self._check(
                await asyncio.wait_for(host.stdout.readuntil(), PATIENCE), awaited, cancelled
            )
        host.stdin.close()
        for line in (await host.stdout.read()).splitlines():
            self._check(line, awaited, cancelled)

    def _check(self, line: bytes, awaited: dict[int, str], cancelled: dict[int, str]) -> None:
        message = json.loads(line)
        if "method" in message:
            return
        # A reply may cross its cancellation.
        key = awaited.pop(message["id"], None) or cancelled.pop(message["id"], None)
        if key is None or message.get("result", {"key": key})["key"] != key:
            self.faults.append(f"a second answer, or someone else's: {message}")
        elif "result" in message:
            self.succeeded.add(key)
        else:
            self.counts[f"answered {message['error']['data']['reason']}"] += 1

    async def killer(self) -> None:
        while self._plan:
            moment, kind = self._plan[-1]
            while self.counts["calls"] < moment:
                await asyncio.sleep(POLL)
            if kind == "upgrade":
                await self._upgrade()
                self._plan.pop()
                continue
            deadline = time.monotonic() + PATIENCE
            while not await self._kill(kind, moment):
                if time.monotonic() > deadline or (
                    kind == "client" and self.counts["calls"] >= self.options.calls
                ):
                    break
                await asyncio.sleep(POLL)
            else:
                self.counts[f"{kind} kills"] += 1
            self._plan.pop()

    async def _upgrade(self) -> None:
        self._is_upgrading = True
        command = await asyncio.create_subprocess_exec(
            MCPD, "daemon", "upgrade", env=self.box.env, stderr=asyncio.subprocess.PIPE
        )
        _, said = await command.communicate()
        self._is_upgrading = False
        if command.returncode:
            self.faults.append(f"an upgrade has failed: {said.decode()}")
        else:
            self.counts["upgrades"] += 1

    async def _kill(self, kind: str, moment: int) -> bool:
        if kind == "client":
            if hosts := [
                host
                for host in self.hosts
                if host not in self._vanished and host.returncode is None
            ]:
                self._vanished.add(host := hosts[moment % len(hosts)])
                host.kill()
            return bool(hosts)
        sign = "daemon run" if kind == "daemon" else "journal_server"
        victims = []
        for process in self.box.processes():
            with suppress(psutil.Error):
                # A daemon that is still starting has no servers, and may be a race's loser.
                if sign in " ".join(process.cmdline()) and process.children():
                    victims.append(process)
        with suppress(psutil.Error, ZeroDivisionError):
            victims[moment % len(victims)].kill()
            return True
        return False

    async def run(self) -> None:
        clients = [self.client(SERVERS[n % len(SERVERS)]) for n in range(self.options.clients)]
        await asyncio.gather(self.killer(), *clients)


def settled_descriptors(box: Journaled) -> int:
    box.run("restart", *SERVERS)
    daemon, counts = box.daemon(), []
    for _ in range(5):  # the last command's connection takes a moment to close
        time.sleep(0.1)
        counts.append(daemon.num_fds())
    return int(min(counts))


def run(options: argparse.Namespace) -> dict[str, object]:
    started = time.monotonic()
    with journaled(SERVERS) as box:
        descriptors = settled_descriptors(box)
        children = box.daemon().children()
        chaos = Chaos(box, options)
        asyncio.run(chaos.run())
        found: dict[str, object] = {}
        if options.upgrades:
            found["failed"] = [each for each in chaos.counts if each.startswith("answered")]
            found["other children"] = set(children) ^ set(box.daemon().children())
        leaked = settled_descriptors(box) - descriptors
        box.run("daemon", "stop")
        journal = Counter(box.journal.read_text().split())
        found |= {
            "run twice": [key for key, runs in journal.items() if runs > 1],
            "answered but never run": sorted(chaos.succeeded - journal.keys()),
            "descriptors left over": leaked,
            "processes left over": box.processes(),
            "sockets left over": list(box.home.rglob("*.sock")),
            "internal errors": (box.home / "state" / "daemon.log")
            .read_text()
            .partition("internal error")[2],
        }
    faults = chaos.faults + [f"{what}: {which}" for what, which in found.items() if which]
    figures = {
        **chaos.counts,
        "succeeded": len(chaos.succeeded),
        "run": len(journal),
        "seconds": round(time.monotonic() - started),
    }
    return {**dict(sorted(figures.items())), "faults": faults[:20]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {
        "seed": 1,
        "clients": 20,
        "calls": 100_000,
        "server-kills": 200,
        "client-kills": 100,
        "daemon-kills": 10,
        "upgrades": 100,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    no_kills = {name: 0 for name in options if name.endswith("_kills")}
    runs = {"kills": run(argparse.Namespace(**options | {"upgrades": 0}))}
    if options["upgrades"]:
        runs["upgrades"] = run(argparse.Namespace(**options | no_kills))
    print(json.dumps(runs, indent=2))
    return any(figures["faults"] for figures in runs.values())


if __name__ == "__main__":
    sys.exit(main())
