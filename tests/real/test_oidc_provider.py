"""A login's whole life, at a real authorization server and through a real browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from urllib.parse import urlencode

import pytest
from support import PATIENCE, ROOT, SERVERS
from web_support import listening

INSTALLED = ROOT / ".scratch" / "oidc"
CHROMIUM = [
    *("chromium", "--headless", "--no-sandbox", "--no-first-run", "--no-proxy-server"),
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def log_in(mcpd, home):
    login = mcpd.spawn("login", "r", "--no-browser", text=True)
    command = [*CHROMIUM, f"--user-data-dir={home}/profile", login.stdout.readline().strip()]
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    browser = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        _, said = login.communicate(timeout=3 * PATIENCE)
    finally:
        os.killpg(browser.pid, signal.SIGKILL)
        browser.wait()
    assert login.returncode == 0, said
    return said


def test_a_login_a_refresh_a_restart_and_a_revocation(mcpd, tmp_path):
    if not (shutil.which("chromium") and (INSTALLED / "node_modules").exists()):
        pytest.skip("needs chromium, node and oidc-provider; see `make test-all`")

    def events():
        return mcpd("call", "r", "events").stdout.split()

    with listening("node", SERVERS / "oidc_provider.mjs", INSTALLED) as port:
        mcpd("add", "r", "--url", f"http://127.0.0.1:{port}/mcp")
        # This provider gives a refresh token only after it has asked for consent.
        said = log_in(mcpd, tmp_path / "first")
        mcpd.shell(re.search("will not last.*(mcpd set .*)", said)[1])
        assert "will not last" not in log_in(mcpd, tmp_path / "second")
        assert events() == ["registration", "authorization_code", "authorization_code"]

        mcpd("call", "r", "expire")
        assert events().count("refresh_token") == 1
        mcpd("daemon", "restart")
        mcpd("call", "r", "expire")
        assert events().count("refresh_token") == 2

        (login,) = json.loads((mcpd.home / "state" / "logins" / "r.json").read_text())["logins"]
        form = {"token": login["refresh_token"], "client_id": login["registration"]["client_id"]}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"{login['token_endpoint']}/revocation", urlencode(form).encode()).close()
        assert "run: mcpd login r" in mcpd("call", "r", "events", status=3).stderr
        assert mcpd.status("r")["login"] == "revoked"
        log_in(mcpd, tmp_path / "third")
        assert events().count("registration") == 1
