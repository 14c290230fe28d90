"""The official SDKs' clients of both eras, through `serve`."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from serve_support import Serve
from support import ROOT, SERVERS, Wire, outside

pytestmark = pytest.mark.slow

CLIENTS = ROOT / "tests" / "sdk_clients"


def use(client, tool, **arguments):
    client.send([tool, arguments])
    return client.receive()


def test_three_sdks_call_are_asked_and_outlive_a_restart(mcpd):
    commands = {
        "1.x": [outside("sdk-1.30/bin/python"), CLIENTS / "python_sdk.py", "1.x"],
        "2026-07-28": [sys.executable, CLIENTS / "python_sdk.py", "2026-07-28"],
        "ts": ["node", CLIENTS / "typescript_sdk.cjs"],
    }
    env = mcpd.env | {"NODE_PATH": outside("node/node_modules")}
    mcpd("new", "sdk", "--", sys.executable, SERVERS / "sdk2_server.py")
    with Serve(mcpd) as serve, ExitStack() as running:
        clients = {}
        for mode, command in commands.items():
            process = subprocess.Popen(
                [*command, f"{serve.url}/mcp/sdk", serve.token],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            running.enter_context(process)
            clients[mode] = Wire(process.stdout, process.stdin)
        for mode, client in clients.items():
            assert client.receive()["tools"] >= 3
            assert use(client, "add", a=1, b=2) == {"text": "3"}
            assert use(client, "greet") == {"text": f"hello {mode}"}
        mcpd("daemon", "restart")
        for mode, client in clients.items():
            assert use(client, "greet") == {"text": f"hello {mode}"}
