"""The commands that follow something: `watch`, `logs -f` and `capture -f`."""

import json

import pytest
from support import DEMO, everything, json_lines, wait_for


@pytest.mark.parametrize("era", [[], ["--modern"]], ids=["legacy", "modern"])
def test_watch_prints_what_changes_and_exits_after_n(mcpd, era):
    mcpd.puppet("p", *era)
    watcher = mcpd.spawn("watch", "p", "file:///a", "-n", "2")
    wait_for(lambda: "file:///a" in json.dumps(mcpd.journal()))
    client = mcpd.wire()
    client.call("touch", uri="file:///other")
    client.call("touch", uri="file:///a")
    client.call("grow")
    update, change = json_lines(watcher.stdout.read().decode())
    assert update["params"]["uri"] == "file:///a"
    assert change["method"] == "notifications/tools/list_changed"
    assert watcher.wait() == 0


def test_watch_prints_log_messages_and_says_why_it_ends(mcpd):
    mcpd.puppet()
    watcher = mcpd.spawn("watch", "p", "u")
    wait_for(lambda: mcpd.journal(method="resources/subscribe"))
    mcpd.wire().call("log", level="debug")
    assert json.loads(watcher.stdout.readline())["params"]["level"] == "debug"
    mcpd("kill", "p")
    assert (watcher.wait(), watcher.stderr.read()) == (3, b"mcpd: p was removed or replaced\n")
    mcpd("new", "d", "--", *DEMO)
    assert "no subscriptions" in mcpd("watch", "d", "u", status=1).stderr


@pytest.mark.slow
def test_watch_leaves_out_the_log_line_about_its_own_subscription(mcpd):
    mcpd("new", "s", "--", *everything())
    watcher = mcpd.spawn("watch", "s", "demo://resource/dynamic/text/1")
    wait_for(lambda: "Received Subscribe" in mcpd("capture", "s").stdout)
    mcpd("call", "s", "toggle-subscriber-updates")
    heard = b""
    while b"resources/updated" not in heard:
        heard += watcher.stdout.readline() or pytest.fail("it ended")
    assert b"Received Subscribe" not in heard


def test_watch_ends_when_its_server_has_failed(mcpd):
    mcpd.puppet(restart=False)
    watcher = mcpd.spawn("watch", "p", "u")
    wait_for(lambda: mcpd.journal(method="resources/subscribe"))
    mcpd("call", "p", "crash", "status=5", status=3)
    assert (watcher.wait(), watcher.stderr.read()) == (3, b"mcpd: p exited with status 5\n")


def test_following_a_quiet_server_ends_with_the_pipe(mcpd):
    mcpd.puppet()
    script = """
        set -eo pipefail
        mcpd logs -f p | grep -m1 ready
        mcpd logs -f --all | grep -m1 ready
        mcpd capture -f p | grep -m1 -o initialize
        mcpd watch p | true
    """
    assert len(mcpd.shell(script).stdout.splitlines()) == 3


def test_all_logs_are_merged_by_time_and_follow_new_servers(mcpd):
    for name in ("b", "a", "gone"):
        mcpd.puppet(name)
    mcpd("kill", "gone")
    mcpd("call", "b", "raw", "err=last words\n")
    lines = wait_for(lambda: "last words" in (out := mcpd("logs", "--all").stdout) and out)
    assert [line.split()[0] for line in lines.splitlines()] == ["b", "b", "a", "a", "b"]
    follower = mcpd.spawn("logs", "--all", "-f", "-n", "1")
    assert follower.stdout.readline().endswith(b"stderr: last words\n")
    mcpd.puppet("new")
    assert follower.stdout.readline().startswith(b"new ")
    assert "NAME or --all" in mcpd("logs", status=2).stderr
