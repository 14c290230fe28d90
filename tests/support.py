"""What the tests share: an mcpd of their own, a raw client, and the outside servers and data."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import fork_server
import psutil
import pytest

from benchmarks.sandbox import MCPD, Sandbox

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
SERVERS = ROOT / "tests" / "servers"
PUPPET = [sys.executable, str(SERVERS / "puppet.py")]
DEMO = [sys.executable, "-m", "mcpd.demo"]
M = "io.modelcontextprotocol/"
MODERN_META = {M + "protocolVersion": "2026-07-28", M + "clientCapabilities": {"elicitation": {}}}
PATIENCE = 60


def outside(path):
    """A program or package that `make test-all` installs. A test that needs one is `slow`."""
    found = ROOT / ".scratch" / "servers" / path
    if not found.exists():
        pytest.skip(f"needs {'node and ' * path.startswith('node')}{path}; see `make test-all`")
    return str(found)


def everything():
    return [outside("node/node_modules/.bin/mcp-server-everything")]


def time_server():
    return [outside("sdk-1.30/bin/mcp-server-time")]


def shared(pattern):
    found = sorted(SHARED.glob(pattern))
    if not found:
        pytest.skip(f"needs ../shared/{pattern}")
    return found[0]


def wait_for(condition, what="the condition"):
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"gave up waiting for {what}"
        time.sleep(min(0.01 + waited / 10, 0.1))  # Many conditions run a command.
    return value


def is_alive(pid):
    try:
        process = psutil.Process(pid)
        # Until its last thread has gone, a zombie still holds its sockets.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def request(id, method, params=None):
    return {"jsonrpc": "2.0", "id": id, "method": method} | (
        {} if params is None else {"params": params}
    )


def tool_call(id, tool, meta=None, **arguments):
    return request(
        id, "tools/call", {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {})
    )


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def reason_of(reply):
    return reply["error"]["data"]["reason"]


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def recorded_server(mcpd, messages, *held):
    replies = {message["id"]: message for message in messages if "method" not in message}
    pairs = [
        (message, replies[message["id"]])
        for message in messages
        if "method" in message and "id" in message
    ]
    (mcpd.folder / "pairs.json").write_text(json.dumps(pairs))
    return [sys.executable, str(SERVERS / "recorded.py"), str(mcpd.folder / "pairs.json"), *held]


class Wire:
    """A raw client on a pair of binary files."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.heard = []  # what came while a reply was awaited
        self._ids = itertools.count(1000)

    def send(self, *messages):
        lines = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
        self.writer.write(b"\n".join([*lines, b""]))
        self.writer.flush()

    def receive(self):
        line = self.reader.readline()
        assert line, "the connection was closed"
        return json.loads(line)

    def until(self, matches):
        while not matches(message := self.receive()):
            self.heard.append(message)
        return message

    def reply(self, id):
        return self.until(lambda message: "method" not in message and message["id"] == id)

    def expect(self, method):
        if earlier := self.heard_of(method):
            self.heard.remove(earlier[0])
            return earlier[0]
        return self.until(lambda message: message.get("method") == method)

    def heard_of(self, method):
        return [message for message in self.heard if message.get("method") == method]

    def ask(self, method, params=None):
        self.send(request(id := next(self._ids), method, params))
        return self.reply(id)

    def call(self, tool, **arguments):
        return self.ask("tools/call", {"name": tool, "arguments": arguments})

    def initialize(self, version="2025-11-25", **capabilities):
        info = {"name": "test", "version": "1"}
        reply = self.ask(
            "initialize",
            {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info},
        )
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return reply

    def close(self):
        for file in (self.writer, self.reader):
            with suppress(OSError):
                file.close()


class SocketWire(Wire):
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.socket.settimeout(PATIENCE)
        super().__init__(self.socket.makefile("rb"), self.socket.makefile("wb"))

    def close(self):
        super().close()
        self.socket.close()


class Mcpd(Sandbox):
    """The command line, with a HOME and an MCPD_HOME under `folder`."""

    def __init__(self, folder):
        super().__init__(folder, Path(MCPD).parent)
        self._wires = []
        self._children = []

    def __call__(self, *words, status=0, input=None, env=None, **options):
        """Runs a command and checks its exit status, unless `status` is None."""
        if isinstance(input, str):
            input = input.encode()
        options = (
            {"cwd": self.folder}
            | ({"stdin": subprocess.DEVNULL} if input is None else {})
            | options
        )
        done = fork_server.run(
            [MCPD, *map(str, words)],
            input=input,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )
        done.stdout, done.stderr = (
            data.decode("utf-8", "surrogateescape") for data in (done.stdout, done.stderr)
        )
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, **options).stdout)

    def shell(self, script, status=0, env=None):
        done = subprocess.run(
            ["bash", "-c", script],
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == status, f"exit {done.returncode}: {done.stderr}"
        return done

    def spawn(self, *words, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.folder, **pipes, **options}
        self._children.append(
            fork_server.start([MCPD, *map(str, words)], env=self.env | (env or {}), **options)
        )
        return self._children[-1]

    def puppet(self, name="p", *flags, **settings):
        """Starts a puppet whose input `journal(name)` returns."""
        sets = [
            word
            for key, value in settings.items()
            for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        self(
            "new", name, *sets, "--", *PUPPET, "--journal", self.folder / f"{name}.journal", *flags
        )

    def journal(self, name="p", method=None):
        whole_lines = (self.folder / f"{name}.journal").read_text().rpartition("\n")[0]
        return [
            message
            for message in json_lines(whole_lines)
            if method in (None, message.get("method"))
        ]

    def status(self, name="p"):
        return self.json("status", name, "--json")

    def wait_for_state(self, name, state):
        return wait_for(
            lambda: (status := self.status(name))["state"] == state and status,
            f"{name} to be {state}",
        )

    def daemon_pid(self):
        return self.json("daemon", "status", "--json")["pid"]

    def kill_daemon(self):
        """Waits for its end, since a command that reaches a dying daemon is lost with it."""
        os.kill(pid := self.daemon_pid(), signal.SIGKILL)
        wait_for(lambda: not is_alive(pid), "the daemon to end")

    def wire(self, name="p"):
        """A client on a server's socket or, for None, on the control socket."""
        return self.wires(name, 1)[0]

    def wires(self, name, count):
        path = self("socket", *[name] * bool(name)).stdout.strip()
        self._wires += (SocketWire(path) for _ in range(count))
        return self._wires[-count:]

    def connect(self, *words, **options):
        process = self.spawn("connect", *words, **options)
        wire = Wire(process.stdout, process.stdin)
        wire.process = process
        return wire

    def _stop_daemon(self):
        self("daemon", "stop", "--timeout", PATIENCE, status=None)

    def _end_processes(self):
        deadline = time.monotonic() + 15
        while left := self.processes():
            assert time.monotonic() < deadline, [process.cmdline() for process in left]
            # A `connect` may have launched a daemon that was not yet listening for the stop.
            if self.daemons():
                self._stop_daemon()
            time.sleep(0.01)

    def clean_up(self):
        for wire in self._wires:
            wire.close()
        self._stop_daemon()  # This comes first, since one of the children may be the daemon.
        for child in self._children:
            child.kill()
            with suppress(OSError), child:
                pass
        try:
            self._end_processes()
        except BaseException:
            self.kill_processes()
            raise
        for log in self.folder.rglob("daemon.log"):
            if log.is_file():
                assert "internal error" not in log.read_text(), log.read_text()
