"""How long each kind of process may be unused. The limits are asked for, and not waited for."""

import asyncio

import pytest

from mcpd import paths
from mcpd.daemon.control.definition import New
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller


class Sink:
    def deliver(self, messages):
        pass

    def close(self):
        pass


@pytest.mark.parametrize(
    ("params", "caller", "limits"),
    [
        ({"connect": True}, {}, [600, 0, 600]),
        ({"connect": True}, {"is_host": False}, [600, 600, 600]),
        ({"connect": True, "set": ["share=none"]}, {}, [600, 0, 600]),
        ({"connect": True, "set": ["idle_timeout=5"]}, {}, [5, 5, 5]),
        ({"connect": True, "set": ["idle_timeout=0"]}, {}, [0, 0, 0]),
        ({}, {}, [0, 0, 0]),
        ({"set": ["share=auto"]}, {}, [600, 0, 600]),
        ({"set": ["share=auto"]}, {"is_host": False}, [600, 600, 0]),
        ({"set": ["share=cwd"]}, {}, [0, 0, 600]),
        ({}, {"session": "x"}, [3600, 3600, 3600]),
    ],
)
def test_the_limit_before_a_call_after_it_and_once_its_client_has_left(
    mcpd, monkeypatch, params, caller, limits
):
    monkeypatch.setenv("MCPD_HOME", str(mcpd.home))

    async def main():
        definition = New(name="s", command=["s"], **params).definition({})
        server = Server("s", definition, mcpd.home, paths.server_socket("s"), asyncio.Future, None)
        attachment = server.attach(Sink(), Caller(**{"is_host": True, "cwd": "/"} | caller))
        found = [server.idle_limit(attachment.instance)[0]]
        attachment.client.has_called = True
        found.append(server.idle_limit(attachment.instance)[0])
        attachment.leave()
        found.append(server.idle_limit(attachment.instance)[0])
        server.close("the test is over")
        return found

    assert asyncio.run(main()) == limits
