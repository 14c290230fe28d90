import json
import re
import sys

import pytest
from support import DEMO, PUPPET, is_alive, json_lines, request, wait_for

from mcpd.cli import all_commands


def test_new_runs_with_the_callers_directory_and_environment(mcpd):
    mcpd("daemon", "start", env={"STARTER": "x"})
    mcpd("new", "p", "--env", "A=${B}", "--", *PUPPET, "${C}", env={"CALLER": "y"})
    about = mcpd.json("call", "p", "about")
    assert (about["cwd"], about["argv"][-1]) == (str(mcpd.folder), "${C}")
    assert [about["env"].get(name) for name in ("A", "CALLER", "STARTER")] == ["${B}", "y", None]


def test_a_name_runs_one_command(mcpd):
    mcpd("new", "s", "--", *DEMO)
    pid = mcpd.status("s")["pid"]
    mcpd("new", "s", "--", *DEMO)
    assert "--replace" in mcpd("new", "s", "--", *PUPPET, status=2).stderr
    assert mcpd.status("s")["pid"] == pid
    mcpd("new", "s", "--replace", "--", *PUPPET)
    assert mcpd.json("call", "s", "about")["pid"] == mcpd.status("s")["pid"]
    assert not is_alive(pid)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-command"], ["command not found: no-such-command", "PATH searched: /"]),
        (["/etc/passwd"], ["Permission denied"]),
        (["sh", "-c", "printf 'no key' >&2; exit 9"], ["status 9", "no key"]),
        (["sleep", "600"], ["start_timeout"]),
        (["cat"], ["refused the handshake"]),
    ],
)
def test_a_server_that_cannot_start_says_why_and_leaves_its_name_free(mcpd, command, said):
    message = mcpd("new", "s", "--set", "start_timeout=3s", "--", *command, status=3).stderr
    assert [part for part in said if part not in message] == []
    assert mcpd.json("ls", "--json") == []
    assert said[0] in mcpd("logs", "s").stdout
    mcpd("new", "s", "--", *DEMO)


def test_a_scripts_missing_interpreter_is_blamed(mcpd):
    (script := mcpd.folder / "server").write_text("#!/no/such/python\n")
    script.chmod(0o700)
    assert "interpreter" in mcpd("new", "s", "--", script, status=3).stderr


def test_the_timeout_includes_the_start(mcpd):
    mcpd("new", "s", "--timeout", "500ms", "--", "sleep", "600", status=124)


@pytest.mark.parametrize("name", ["a/b", ".hidden", "é", "x" * 65, ""])
def test_a_bad_name_is_refused(mcpd, name):
    assert "no server name" in mcpd("new", name, "--", *DEMO, status=2).stderr


def test_an_unknown_key_gets_the_nearest_one(mcpd):
    assert (
        "did you mean 'timeout'"
        in mcpd("new", "s", "--set", "timout=1", "--", *DEMO, status=2).stderr
    )


def test_a_server_stopped_by_hand_stays_stopped(mcpd):
    mcpd.puppet()
    pid = mcpd.status()["pid"]
    mcpd("stop", "p")
    assert not is_alive(pid)
    assert "mcpd start p" in mcpd("call", "p", "echo", status=3).stderr
    for extra in ([], ["--no-wait"]):
        mcpd("send", "p", *extra, json.dumps(request(1, "ping")), status=3)
    assert mcpd.status()["state"] == "stopped"
    mcpd("start", "p")
    pid = mcpd.json("call", "p", "about")["pid"]
    mcpd("restart", "p")
    assert mcpd.json("call", "p", "about")["pid"] != pid
    mcpd("kill", "p")
    mcpd("status", "p", status=2)


def test_looking_never_starts_the_daemon(mcpd):
    mcpd.configure(s={"command": DEMO})
    (server,) = mcpd.json("ls", "--json")
    assert (server["name"], server["state"], server["pid"]) == ("s", "stopped", None)
    offline = mcpd.status("s")
    for words in (
        ["ls"],
        ["status", "s"],
        ["logs", "s"],
        ["stop", "s"],
        ["kill", "s"],
        ["daemon", "stop"],
    ):
        mcpd(*words)
    mcpd("capture", "s", status=4)
    mcpd("daemon", "status", status=4)
    mcpd("stop", "other", status=2)
    assert not mcpd.daemons()
    mcpd("start", "s")
    assert (mcpd.json("ls", "--json")[0].keys(), mcpd.status("s").keys()) == (
        server.keys(),
        offline.keys(),
    )


def test_the_capture_has_each_clients_own_view_and_outlives_a_restart(mcpd):
    mcpd.puppet()
    mcpd("send", "p", json.dumps(request("mine", "ping")))
    mcpd("restart", "p")
    lines = json_lines(mcpd("capture", "p").stdout)
    assert [line["seq"] for line in lines] == list(range(1, 9))
    assert [line["client"] for line in lines] == ["mcpd"] * 3 + ["c1"] * 2 + ["mcpd"] * 3
    assert [(line["direction"], line["message"]["id"]) for line in lines[3:5]] == [
        ("client_to_server", "mine"),
        ("server_to_client", "mine"),
    ]
    assert json_lines(mcpd("capture", "p", "-n", "2").stdout) == lines[-2:]
    assert json_lines(mcpd("capture", "p", "--since", "3").stdout) == lines[3:]


def test_the_capture_says_what_is_missing(mcpd):
    mcpd.puppet(capture_size=2000)
    mcpd("send", "p", *(json.dumps(request(id, "ping")) for id in range(20)))
    done = mcpd("capture", "p")
    assert f"seq 1 to {json_lines(done.stdout)[0]['seq'] - 1}" in done.stderr


def test_logs_follow_and_work_with_the_daemon_down(mcpd):
    mcpd.puppet("p", "--banner", "hello\n")
    follower = mcpd.spawn("logs", "p", "-f")
    mcpd("call", "p", "raw", "err=later\n")
    wait_for(lambda: b"stderr: later" in follower.stdout.readline())
    mcpd("daemon", "stop")
    assert "stdout: hello" in mcpd("logs", "p").stdout
    assert mcpd("logs", "p", "-n", "1").stdout.endswith("exited with status 0\n")


def test_every_command_has_help_with_an_example(mcpd):
    overview = mcpd("--help").stdout
    lines = overview.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    for name in all_commands():
        assert re.search(" " + name.replace(" ", r" \S*") + r"(?![\w-])", overview), name
        assert f"mcpd {name}" in mcpd(*name.split(), "--help").stdout.partition("example:")[2]
    assert "did you mean 'status'" in mcpd("stauts", status=2).stderr
    assert "options come after" in mcpd("--timeout", "3", "ls", status=2).stderr
    assert "it has --json, " in mcpd("status", "p", "--session", "a", status=2).stderr
    assert "daemon restart" in mcpd("daemon", status=2).stderr
    assert mcpd("--version").stdout == mcpd.shell(f"{sys.executable} -m mcpd --version").stdout


@pytest.mark.parametrize("command", ["new", "add"])
def test_the_same_command_again_changes_nothing_and_says_what_it_ignored(mcpd, command):
    mcpd(command, "p", "--env", "WHO=first", "--set", "deny_tools=crash", "--", *PUPPET)
    assert mcpd(command, "p", "--", *PUPPET).stderr == ""
    said = mcpd(command, "p", "--env", "WHO=second", "--set", "timeout=5", "--", *PUPPET).stderr
    assert "keeps its own timeout, env.WHO" in said
    assert mcpd("reload").stderr == "nothing changed\n"
    assert mcpd.json("call", "p", "about")["env"]["WHO"] == "first"
    mcpd("call", "p", "crash", status=2)


@pytest.mark.parametrize("value", ["a,b", "[a,b]"])
def test_a_list_that_lost_its_quotes_is_refused(mcpd, value):
    assert '["a",' in mcpd("new", "s", "--set", f"deny_tools={value}", "--", *DEMO, status=2).stderr


def test_defaults_reach_an_unsaved_server_at_a_reload(mcpd):
    mcpd.puppet()
    (mcpd.home / "config.toml").write_text('[defaults]\ndeny_tools = ["echo"]')
    assert mcpd("reload").stderr == "changed: p\n"
    mcpd("call", "p", "echo", status=2)


def test_rm_goes_past_an_unknown_name_and_beats_an_add_that_waits(mcpd):
    mcpd("add", "s", "--", *DEMO)
    adding = mcpd.spawn("add", "s", "--replace", "--", "sh", "-c", "cat >/dev/null")
    mcpd.wait_for_state("s", "starting")
    mcpd("rm", "unknown", "s", status=2)
    assert adding.wait() == 3
    assert list((mcpd.home / "servers.d").iterdir()) == []


def test_secrets_are_masked_whole(mcpd):
    secret = "correct 'horse' battery"
    mcpd("new", "p", "--", *PUPPET, "-e", f"DB_PASSWORD={secret}")
    assert mcpd.status()["command"][-1] == "DB_PASSWORD=***"
    refusal = json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"message": "x" * 3950 + secret}})
    options = ["--set", "protocol=2025-11-25", "--env", f"KEY={secret}", "--env", f"SAY={refusal}"]
    said = mcpd(
        "new", "q", *options, "--", "sh", "-c", 'echo "$SAY"; cat >/dev/null', status=3
    ).stderr
    assert "x***" in said


def test_an_earlier_servers_recording_fills_no_gap(mcpd):
    mcpd.puppet(record=True)
    mcpd("call", "p", "echo", "message=earlier")
    mcpd("kill", "p")
    mcpd.puppet(capture_size=1)
    mcpd("call", "p", "echo")
    done = mcpd("capture", "p")
    assert done.stdout == "" and "seq 1 to" in done.stderr
