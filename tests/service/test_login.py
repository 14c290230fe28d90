"""The service under a real `systemd --user`, as a throwaway user who logs in and out."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import MCPD, PUPPET, ROOT, wait_for

pytestmark = pytest.mark.slow

WITH_SYSTEMD = Path(__file__).with_name("with-systemd")
PATH = f"{Path(MCPD).parent}:/usr/bin:/bin"
SERVER = shlex.join(PUPPET)
UNIT = "~/.config/systemd/user/mcpd.service"
SHELL = """
import json, subprocess, sys
print("ready", flush=True)
for line in sys.stdin:
    command = ["bash", "-ec", json.loads(line)]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""
# As the first release wrote it. Users keep such a file when they upgrade.
FIRST_UNIT = f"""
[Unit]
Description=mcpd, which keeps MCP servers running

[Service]
Type=notify
ExecStart=:{MCPD} daemon run
ExecReload=:{MCPD} reload
WorkingDirectory=/
Environment=HOME=/home/tester
Environment=PATH={PATH}
Restart=on-failure
RestartSec=1
RestartPreventExitStatus=2
WatchdogSec=60
KillMode=mixed
TimeoutStopSec=30
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class User:
    """Runs shell scripts inside."""

    def __init__(self, process):
        self._process = process

    def __call__(self, script, status=0):
        print(
            json.dumps(f"PATH={shlex.quote(PATH)}\n{script}"), file=self._process.stdin, flush=True
        )
        returncode, stdout, stderr = json.loads(self._process.stdout.readline())
        assert status in (None, returncode), f"exit {returncode}: {stdout}{stderr}"
        return stdout.strip()

    def json(self, script):
        return json.loads(self(script))

    def write(self, path, text):
        self(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}")

    def unit(self, name):
        return self(f"systemctl --user show --value -p {name} mcpd", status=None)

    def daemon(self):
        return self.json("mcpd daemon status --json")

    def is_in_the_unit(self):
        return (self.unit("ActiveState"), self.unit("MainPID")) == (
            "active",
            str(self.daemon()["pid"]),
        )

    def log_out(self):
        self("touch ~/logged-out; systemctl --user exit")
        wait_for(lambda: "systemd" not in self("cat /proc/[0-9]*/comm", None).split(), "the logout")

    def log_in(self):
        self("rm ~/logged-out")
        wait_for(lambda: self.unit("ActiveState") in ("active", "failed"), "the login")


@pytest.fixture
def user():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("needs root on Linux, to make a user and run systemd for it")
    for program in ("/lib/systemd/systemd", "unshare", "setpriv", "findmnt"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    folders = sorted({str(ROOT), sys.prefix, sys.base_prefix} - {"/usr"})
    command = [WITH_SYSTEMD, *folders, "--", sys.executable, "-c", SHELL]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        if process.stdout.readline() != "ready\n":
            pytest.skip(f"systemd --user cannot run here: {process.stderr.read().strip()}")
        yield User(process)


def test_the_unit_of_the_first_release_takes_over_at_login_and_keeps_the_daemon(user):
    user.write(UNIT, FIRST_UNIT)
    user("systemctl --user enable mcpd")
    user.log_out()
    cron = f"env -i HOME=$HOME PATH=/bin NOTE=from-cron {MCPD}"
    user(f"{cron} new unsaved -- {SERVER}; {cron} add resting -- {SERVER}; {cron} stop resting")
    fallback = user.daemon()
    assert fallback["path"] == PATH

    user.log_in()
    assert user.is_in_the_unit() and user.daemon()["pid"] != fallback["pid"]
    assert user.json("mcpd call unsaved about")["env"]["NOTE"] == "from-cron"
    wait_for(lambda: user.json("mcpd status resting --json")["stopped_by_hand"])
    assert "service: enabled, running" in user("mcpd doctor")

    # Only the service takes over, and nothing takes over from it.
    pid = user.daemon()["pid"]
    assert "already runs" in user("mcpd daemon run 2>&1", status=2)
    assert user.daemon()["pid"] == pid


def test_restarts_past_the_start_limit_and_a_crash_stay_in_the_unit(user):
    user(f"mcpd new p -- {SERVER}; mcpd service install")
    assert user.is_in_the_unit()
    # systemd allows five starts in ten seconds, and a slow machine might take longer for six.
    user.write(f"{UNIT}.d/limit.conf", "[Unit]\nStartLimitIntervalSec=1h\n")
    user("systemctl --user daemon-reload")
    for _ in range(6):
        user("mcpd daemon restart")
        assert user.is_in_the_unit()
    assert user("mcpd call p echo message=kept") == "kept"

    user("systemctl --user reset-failed mcpd")
    pid = user.unit("MainPID")
    user(f"kill -KILL {pid}")
    wait_for(lambda: user.unit("MainPID") not in (pid, "0") and user.unit("SubState") == "running")
    assert user.is_in_the_unit()

    user(f"mcpd new q -- {SERVER}; mcpd service uninstall")
    assert user.unit("LoadState") == "not-found"
    assert user("mcpd call q echo message=kept") == "kept"


def test_the_variables_of_the_shell_of_drop_ins_and_of_the_manager(user):
    proxy = "http://me:p%40ss@127.0.0.1:9"
    user(f"https_proxy={proxy} SSL_CERT_FILE='/my ca.pem' OTHER=1 mcpd service install")
    user.write("~/more.env", "FILED=from-a-file\n")
    user.write(
        f"{UNIT}.d/override.conf",
        '[Service]\nEnvironment="REGION=far away" \\\n  MORE=1\nEnvironmentFile=-%h/more.env\n',
    )
    user("systemctl --user daemon-reload; systemctl --user set-environment COMMON=to-all")
    user.write(
        "~/.config/mcpd/config.toml",
        f"[servers.p]\ncommand = {json.dumps(PUPPET)}\n"
        "env = { SEEN = '${REGION}, ${FILED}, ${COMMON}' }\n",
    )
    user("mcpd daemon stop")
    assert "ok     server p: idle" in user("mcpd doctor")
    env = user.json("mcpd call p about")["env"]
    assert (env["https_proxy"], env["SSL_CERT_FILE"]) == (proxy, "/my ca.pem")
    assert env["SEEN"] == "far away, from-a-file, to-all"
    assert "OTHER" not in user(f"cat {UNIT}")


def test_a_bad_config_at_login_leaves_the_daemon_that_runs(user):
    user("mcpd service install")
    user.log_out()
    user(f"mcpd new p -- {SERVER}")
    pid = user.daemon()["pid"]
    user.write("~/.config/mcpd/config.toml", "[servers.a]\ncomand = 'x'\n")
    user.log_in()
    assert (user.unit("ActiveState"), user.unit("NRestarts")) == ("failed", "0")
    assert user.daemon()["pid"] == pid
    user("rm ~/.config/mcpd/config.toml; mcpd daemon restart")
    assert user.is_in_the_unit() and user("mcpd call p echo message=kept") == "kept"


def test_a_read_only_folder_is_named(user):
    """It needs no service, but a user whom permissions bind, which root is not."""
    user(f"mcpd add p -- {SERVER}; chmod 500 ~/.config/mcpd/servers.d ~/.local/state/mcpd")
    said = user("mcpd rm p 2>&1", status=2)
    assert (
        said == "mcpd: cannot delete /home/tester/.config/mcpd/servers.d/p.toml: Permission denied"
    )
    assert user("mcpd call p echo message=kept") == "kept"
    said = user("mcpd doctor", status=1)
    assert "disk: cannot write in /home/tester/.local/state/mcpd: Permission denied" in said


def test_uninstall_leaves_no_unit_process_or_key(user):
    entry = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"API_KEY": "s3cret-value"}}
    text = json.dumps({"mcpServers": {"p": entry}})
    user.write("~/.cursor/mcp.json", text)
    user("mcpd import cursor --rewrite; mcpd service install; mcpd call p echo message=hi")
    # A sandboxed server may close folders in its home.
    user("cd ~/.local/state/mcpd; mkdir -p homes/p/a/b; touch homes/p/a/b/c; chmod -R a-w homes/p")
    user("chmod 400 ~/.cursor/mcp.json")
    assert "Permission denied" in user("mcpd uninstall --purge --yes 2>&1", status=2)
    user("test -f ~/.config/mcpd/servers.d/p.toml; chmod 600 ~/.cursor/mcp.json")
    user("mcpd uninstall --purge --yes")
    assert user("cat ~/.cursor/mcp.json") == text
    assert (user("find ~ -name '*mcpd*'"), user.unit("LoadState")) == ("", "not-found")
    assert not user("grep -alE 'pup[p]et|daemon.ru[n]' /proc/[0-9]*/cmdline", status=None)
