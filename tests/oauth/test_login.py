"""One login serves every client, and lasts."""

import json
import os
import shlex
import socket
import stat
import subprocess
import threading
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from support import reason_of, text_of, tool_call, wait_for
from web_support import BROWSER, WebPuppet, log_in


@pytest.mark.slow
def test_twenty_clients_share_one_refresh_and_the_login_lasts(mcpd, issuer, server):
    added = mcpd("add", "r", "--url", server.url, "--set", "share=none", "--set", "record=true")
    assert "run: mcpd login r" in added.stderr
    assert "run: mcpd login r" in mcpd("call", "r", "x", status=3).stderr
    log_in(mcpd)
    wires = mcpd.wires("r", 20)
    for wire in wires:
        assert text_of(wire.call("next")) == "next done"

    issuer.access_tokens.clear()
    issuer.may_answer.clear()
    for wire in wires:
        wire.send(tool_call(1, "read"))
    wait_for(
        lambda: (
            sum(b'"name":"read"' in asked[3].replace(b" ", b"") for asked in server.requests) == 20
        )
    )
    issuer.may_answer.set()
    assert [text_of(wire.reply(1)) for wire in wires] == ["read done"] * 20
    assert issuer.grants == ["authorization_code", "refresh_token"]
    assert server.ran.count("read") == 20
    assert "oops: Bearer ***" in wires[0].call("500")["error"]["message"]
    shown = mcpd("capture", "r").stdout + json.dumps(mcpd.status("r"))

    mcpd("daemon", "restart")
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    mcpd.kill_daemon()
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    assert issuer.grants.count("refresh_token") == 3

    store = mcpd.home / "state" / "logins" / "r.json"
    assert stat.S_IMODE(store.stat().st_mode) == 0o600
    assert json.loads(store.read_text())["version"] == 1
    others = [path for path in mcpd.home.rglob("*") if path.is_file() and path != store]
    shown += "".join(path.read_text() for path in others)
    assert "read done" in shown and not [token for token in issuer.issued if token in shown]
    assert not [asked for asked in issuer.requests if asked[2]["Authorization"]]


@pytest.mark.slow
def test_an_outage_a_wider_scope_a_revocation_and_a_logout(mcpd, issuer, server):
    mcpd("new", "r", "--url", server.url)
    assert mcpd.status("r")["login"] == "none"
    log_in(mcpd)
    assert (mcpd.status("r")["state"], mcpd.status("r")["login"]) == ("ready", "active")
    wire = mcpd.wire("r")

    issuer.access_tokens.clear()
    issuer.is_down = True
    assert "cannot get a token" in wire.call("read")["error"]["message"]
    issuer.is_down = False
    assert text_of(wire.call("read")) == "read done"

    error = wire.call("write")["error"]
    assert error["code"] == -31007
    assert error["message"] == "r needs a wider login (scope write); run: mcpd login r"
    assert "needed a wider login" in mcpd("doctor", status=1).stdout
    log_in(mcpd)
    assert text_of(wire.call("write")) == "write done"
    assert list(issuer.access_tokens.values())[-1] == ["read", "write"]

    issuer.access_tokens.clear()
    issuer.refresh_tokens.clear()
    grants = len(issuer.grants)
    assert [reason_of(wire.call("read")) for _ in range(3)] == ["login_required"] * 3
    assert "run: mcpd login r" in mcpd("restart", "r", status=3).stderr
    status = mcpd.status("r")
    assert (status["state"], status["restarts"], status["login"]) == ("failed", 0, "revoked")
    assert len(issuer.grants) == grants + 1
    assert "fix: mcpd login r" in mcpd("doctor", status=1).stdout

    log_in(mcpd)
    assert text_of(wire.call("read")) == "read done"
    mcpd("logout", "r")
    assert reason_of(wire.call("read")) == "login_required"
    assert not list((mcpd.home / "state" / "logins").iterdir())


def test_ending_a_session_starts_no_refresh(mcpd, issuer, server):
    mcpd("new", "r", "--url", server.url)
    log_in(mcpd)
    mcpd("call", "r", "read")
    issuer.access_tokens.clear()
    mcpd("stop", "r")
    assert server.requests[-1][0] == "DELETE" and issuer.grants == ["authorization_code"]


class StayHere(urllib.request.HTTPRedirectHandler):
    def http_error_302(self, request, response, *details):
        return response


def test_a_pasted_redirect_logs_in_and_the_login_is_for_that_url_alone(mcpd, issuer, server):
    mcpd("new", "r", "--url", server.url)
    issuer.expires_in = 0.001
    login = mcpd.spawn("login", "r", "--no-browser", text=True)
    opener = urllib.request.build_opener(StayHere, urllib.request.ProxyHandler({}))
    redirect = opener.open(address := login.stdout.readline().strip()).headers["Location"]
    stale = redirect.replace("state=", "state=x")
    _, said = login.communicate(f"{address}\n{stale}\n {redirect}\r\n")
    assert login.returncode == 0 and said.count("not this login's redirect") == 2

    issuer.expires_in = 3600
    assert mcpd("call", "r", "read").stdout == "read done\n"
    assert issuer.issued[0] not in str([asked[2]["Authorization"] for asked in server.requests])

    with WebPuppet(issuer=issuer) as other:
        assert "mcpd login r" in mcpd("new", "r", "--replace", "--url", other.url).stderr
        assert not [asked for asked in other.requests if asked[2]["Authorization"]]


def test_client_credentials_need_no_person(mcpd, issuer, server):
    oauth = {"client_id": "ci", "client_secret": "${SECRET}", "grant": "client_credentials"}
    mcpd.configure(
        r={"url": server.url, "oauth": oauth, "env_command": {"SECRET": "echo s:cret-1"}},
        wrong={"url": server.url, "oauth": oauth, "env": {"SECRET": "another"}},
    )
    assert mcpd("call", "r", "read").stdout == "read done\n"
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    assert "gave no token (invalid_grant)" in mcpd("call", "wrong", "read", status=3).stderr
    assert set(issuer.grants) == {"client_credentials"}
    assert "cret-1" not in (mcpd.home / "state" / "logins" / "r.json").read_text()


@pytest.mark.slow
def test_a_wider_scope_and_the_registered_client_are_kept(mcpd, issuer, server):
    def log_in_and_get_scopes():
        log_in(mcpd)
        return issuer.asked("/authorization")[-1]["scope"]

    mcpd("new", "r", "--url", server.url)
    assert log_in_and_get_scopes() == "read"
    assert reason_of(mcpd.wire("r").call("write")) == "login_required"
    assert log_in_and_get_scopes() == "read write"
    mcpd("daemon", "restart")
    assert log_in_and_get_scopes() == "read write"
    assert text_of(mcpd.wire("r").call("write")) == "write done"
    mcpd("set", "r", "oauth.scopes=read")
    assert log_in_and_get_scopes() == "read"
    assert len(issuer.asked("/registration")) == 1


@pytest.mark.slow
def test_a_client_that_cannot_serve_is_replaced_within_one_login(mcpd, issuer, server):
    def beyond_its_scopes(asked):
        if asked["scope"] != issuer.clients[asked["client_id"]]["scope"]:
            return 302, {"error": "invalid_scope"}

    mcpd("new", "r", "--url", server.url)
    log_in(mcpd)
    issuer.clients.clear()
    log_in(mcpd)

    port = urlsplit(issuer.asked("/authorization")[-1]["redirect_uri"]).port
    with socket.create_server(("127.0.0.1", port)):
        assert "registers anew" in log_in(mcpd)

    issuer.quirks["/authorization"] = beyond_its_scopes
    assert reason_of(mcpd.wire("r").call("write")) == "login_required"
    assert "registers anew" in log_in(mcpd)
    assert text_of(mcpd.wire("r").call("write")) == "write done"
    assert len(issuer.asked("/registration")) == 4


@pytest.mark.slow
def test_a_slow_refresh_outlasts_a_restart_of_the_daemon(mcpd, issuer, server):
    mcpd("add", "r", "--url", server.url)
    log_in(mcpd)
    issuer.access_tokens.clear()
    issuer.may_answer.clear()
    mcpd.wire("r").send(tool_call(1, "read"))
    wait_for(lambda: "refresh_token" in issuer.grants)
    threading.Timer(4, issuer.may_answer.set).start()
    mcpd("daemon", "restart")
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_tokens_that_cannot_be_saved_are_saved_later(mcpd, issuer, server, is_killed):
    mcpd("add", "r", "--url", server.url)
    log_in(mcpd)
    folder = mcpd.home / "state" / "logins"
    aside = folder.rename(mcpd.folder / "aside")
    folder.touch()  # With a file in the folder's place, no save can succeed.
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    folder.unlink()
    os.replace(aside / "r.json", kept := mcpd.folder / "r.json")
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):  # The daemon's next try may have come first.
        os.link(kept, folder / "r.json")
    if is_killed:
        wait_for(lambda: issuer.issued[-1] in (folder / "r.json").read_text())
        mcpd.kill_daemon()
    mcpd("daemon", "stop", status=None)
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"


@pytest.mark.parametrize("command", ["rm", "logout"])
def test_a_login_under_way_does_not_undo_a_removal_or_a_logout(mcpd, server, command):
    mcpd("add", "r", "--url", server.url)
    login = mcpd.spawn("login", "r", "--no-browser", text=True)
    address = login.stdout.readline().strip()
    mcpd(command, "r")
    subprocess.run([*shlex.split(BROWSER), address], env=mcpd.env, check=True)
    said = login.communicate()[1]
    assert login.returncode == 3 and "logged out or removed" in said
    assert not (mcpd.home / "state" / "logins" / "r.json").exists()


def test_a_logout_forgets_the_need_of_a_wider_scope(mcpd, issuer, server):
    mcpd("add", "r", "--url", server.url)
    log_in(mcpd)
    assert reason_of(mcpd.wire("r").call("write")) == "login_required"
    mcpd("logout", "r")
    log_in(mcpd)
    assert issuer.asked("/authorization")[-1]["scope"] == "read"
