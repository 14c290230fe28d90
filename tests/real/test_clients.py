"""The official SDKs' clients through `mcpd connect`, with the environment that they pass on."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from sharing_support import Host
from support import (
    MCPD,
    PUPPET,
    ROOT,
    SERVERS,
    Wire,
    everything,
    is_alive,
    json_lines,
    outside,
    time_server,
    wait_for,
)

CLIENTS = ROOT / "tests" / "sdk_clients"


@pytest.fixture
def sdk_client(mcpd):
    del mcpd.env["MCPD_HOME"]  # an SDK would not pass it on

    def start(mode, *words, cwd=None):
        env = dict(mcpd.env)
        if mode == "ts":
            env["NODE_PATH"] = outside("node/node_modules")
            command = ["node", CLIENTS / "typescript_sdk.cjs"]
        else:
            python = outside("sdk-1.30/bin/python") if mode == "1.x" else sys.executable
            command = [python, CLIENTS / "python_sdk.py", mode]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = running.enter_context(
            subprocess.Popen([*command, MCPD, "connect", *words], env=env, cwd=cwd, **pipes)
        )
        return Wire(process.stdout, process.stdin)

    with ExitStack() as running:
        yield start


def use(client, tool, **arguments):
    client.send([tool, arguments])
    return client.receive()


def test_three_sdks_share_one_server_everything(mcpd, sdk_client):
    words = ["all", "--set", "share=all", "--", *everything()]
    clients = {mode: sdk_client(mode, *words) for mode in ("1.x", "2026-07-28", "ts")}
    assert len({client.receive()["tools"] for client in clients.values()}) == 1
    for mode, client in clients.items():
        client.send(*(["echo", {"message": f"{mode} {n}"}] for n in range(20)))
    for mode, client in clients.items():
        assert [client.receive()["text"] for _ in range(20)] == [
            f"Echo: {mode} {n}" for n in range(20)
        ]
    for mode, client in clients.items():
        assert f"Name: {mode}" in use(client, "trigger-elicitation-request")["text"]
    status = mcpd.status("all")
    assert (status["clients"], status["instances"], status["restarts"]) == (3, 1, 0)


@pytest.mark.parametrize("protocol", ["auto", "2026-07-28"])
def test_each_sdk_works_with_a_2x_server_of_either_era(mcpd, sdk_client, protocol):
    mcpd(
        "new",
        "s",
        "--set",
        f"protocol={protocol}",
        "--",
        sys.executable,
        SERVERS / "sdk2_server.py",
    )
    for mode in ("1.x", "2026-07-28", "auto", "ts"):
        client = sdk_client(mode, "s")
        assert client.receive()["tools"] == 3
        assert use(client, "greet") == {"text": f"hello {mode}"}
        assert use(client, "touch", uri="note://a") == {"text": "touched"}


@pytest.mark.parametrize("mode", ["1.x", "2026-07-28", "ts"])
def test_a_client_outlives_the_server_and_the_daemon(mcpd, sdk_client, mode):
    mcpd("add", "p", "--", *PUPPET)
    client = sdk_client(mode, "p")
    client.receive()

    def server_pid():
        return json.loads(use(client, "about")["text"])["pid"]

    pids = [server_pid()]
    os.kill(pids[0], signal.SIGKILL)
    wait_for(lambda: mcpd.status()["pid"] != pids[0])
    pids.append(server_pid())
    mcpd.kill_daemon()
    wait_for(lambda: mcpd.status()["clients"])
    pids.append(server_pid())
    mcpd("daemon", "restart")
    pids.append(server_pid())
    assert len(set(pids)) == 4
    assert [is_alive(pid) for pid in pids] == [False, False, False, True]
    assert "about" in [
        line["message"].get("params", {}).get("name")
        for line in json_lines(mcpd("capture", "p").stdout)
    ]


@pytest.mark.parametrize(("share", "processes"), [("all", 1), ("auto", 4)])
def test_unlike_clients_in_unlike_places_share_only_a_server_that_is_for_all(
    mcpd, sdk_client, share, processes
):
    clients, words = [], ["time", "--set", f"share={share}", "--", *time_server()]
    for number, mode in enumerate(["1.x", "2026-07-28", "ts"]):
        (project := mcpd.folder / mode).mkdir()
        mcpd.env["TERM"] = f"terminal-{number}"
        clients.append(sdk_client(mode, *words, cwd=project))
    with_roots = Host(mcpd, *words, roots=["file:///elsewhere"])
    for client in clients:
        client.receive()
        assert "UTC" in use(client, "get_current_time", timezone="UTC")["text"]
    assert with_roots.ask("tools/list", {})["result"]["tools"]
    # A client that is slow with its handshake may have left a spare process, which ends.
    wait_for(lambda: mcpd.status("time")["instances"] == processes)
    assert mcpd.status("time")["clients"] == 4
