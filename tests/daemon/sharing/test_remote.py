"""A remote server is greeted in each client's own era, and with a host's own capabilities."""

import shlex
import sys

import pytest
from sharing_support import Host
from support import SERVERS, text_of, wait_for
from web_support import WebPuppet, listening


@pytest.fixture
def server():
    with WebPuppet() as puppet:
        yield puppet


@pytest.mark.slow
def test_a_server_that_refuses_what_mcpd_declares_works_for_a_host_that_declares_less(mcpd, server):
    server.refuses_forms = True
    host = Host(mcpd, "r", "--url", server.url)
    assert text_of(host.wire.call("next")) == "next done"
    mcpd.configure(shared={"url": server.url})
    mcpd("reload", status=None)
    refusal = mcpd("call", "shared", "next", status=3).stderr
    assert "client_capabilities={}" in refusal
    cure = shlex.split(refusal.partition("run: ")[2].partition(")")[0])
    mcpd("new", "own", "--url", server.url, "--set", cure[-1])


def test_the_clients_of_a_legacy_server_keep_one_session_whatever_their_era(mcpd, server):
    mcpd("new", "r", "--url", server.url)
    for modern in (True, False, True):
        assert "result" in Host(mcpd, "r", modern=modern).ask("tools/call", {"name": "next"})
    assert len({headers["Mcp-Session-Id"] for headers, _ in server.posted("tools/call")}) == 1
    assert len(server.posted("server/discover")) == 1
    wait_for(lambda: len(server.sessions) == 1)


@pytest.mark.slow
@pytest.mark.parametrize("share", ["all", "cwd", "auto"])
def test_each_client_of_a_server_with_both_eras_gets_its_own(mcpd, share):
    with listening(sys.executable, SERVERS / "web_server.py") as port:
        mcpd("new", "r", "--url", f"http://127.0.0.1:{port}/mcp", "--set", f"share={share}")
        for modern in (True, False):
            host = Host(mcpd, "r", modern=modern, capabilities={"elicitation": {}})
            assert text_of(host.ask("tools/call", {"name": "greet"})) == "hello Ada"
        log = mcpd("logs", "r").stdout
        assert "protocol 2026-07-28" in log and "protocol 2025-11-25" in log
