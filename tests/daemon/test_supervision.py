"""Deaths, hangs, and what a server leaves behind."""

import json
import os
import shlex
import signal
import subprocess
import time

import psutil
import pytest
from support import PUPPET, is_alive, reason_of, text_of, tool_call, wait_for

RUNAWAYS = {
    "child": "sleep 600",
    "setsid": "setsid sleep 600",
    "deaf": "sh -c 'trap \"\" TERM; exec sleep 600'",
    "no environment": "setsid env -i sleep 600",
    "no pipes": "setsid sleep 600 >/dev/null 2>&1",
}


def start_runaways(mcpd):
    """Their parent, a shell, has exited by the time this returns."""
    script = "\n".join(f"{command} & echo $! >>pids" for command in RUNAWAYS.values())
    mcpd("call", "p", "shell", f"command={script}")
    pids = list(map(int, (mcpd.folder / "pids").read_text().split()))
    wait_for(lambda: all(psutil.Process(pid).name() == "sleep" for pid in pids))
    return dict(zip(RUNAWAYS, pids, strict=True))


def survivors(pids):
    return [name for name, pid in pids.items() if is_alive(pid)]


def test_stop_ends_a_wrapper_and_all_that_got_away(mcpd):
    mcpd("new", "p", "--", "sh", "-c", f"{shlex.join(PUPPET)} --stubborn; true")
    pids = start_runaways(mcpd) | {
        "wrapper": mcpd.status()["pid"],
        "server": mcpd.json("call", "p", "about")["pid"],
    }
    assert len(survivors(pids)) == len(set(pids.values())) == 7
    mcpd.puppet("bystander")
    mcpd("stop", "p")
    assert survivors(pids) == []
    assert mcpd.status("bystander")["restarts"] == 0


def test_a_death_is_seen_though_a_grandchild_holds_stdout(mcpd):
    mcpd.puppet()
    pids = start_runaways(mcpd)
    assert "status 7" in mcpd("call", "p", "crash", status=3).stderr
    assert mcpd("call", "p", "echo", "message=next").stdout == "next\n"
    assert mcpd.status()["last_stderr"] == ["puppet is crashing"]
    assert survivors(pids) == []


def test_stdin_is_closed_first_with_time_to_exit(mcpd):
    mcpd("new", "p", "--", "sh", "-c", f"{shlex.join(PUPPET)}; sleep 0.5; touch cleaned")
    mcpd("stop", "p")
    assert (mcpd.folder / "cleaned").exists()


def test_the_next_daemon_ends_what_a_killed_one_left(mcpd):
    mcpd.puppet("p", "--stubborn")
    pids = start_runaways(mcpd) | {"server": mcpd.status()["pid"]}
    mcpd.kill_daemon()
    assert len(survivors(pids)) == 6
    mcpd.puppet("next")
    assert survivors(pids) == []


def test_a_reused_pid_is_never_hit(mcpd):
    mcpd.puppet()
    mcpd.kill_daemon()
    (record,) = (mcpd.home / "run" / "processes").iterdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as innocent:
        record.write_text(json.dumps(json.loads(record.read_text()) | {"leader": innocent.pid}))
        mcpd.puppet("next")
        assert innocent.poll() is None


@pytest.mark.parametrize("death", ["crash", "close_stdout"])
def test_a_death_mid_call_is_an_error_and_never_a_second_run(mcpd, death):
    mcpd.puppet()
    wire, pid = mcpd.wire(), mcpd.status()["pid"]
    wire.send(tool_call(1, "wait"), tool_call(2, death))
    assert [reason_of(wire.receive()) for _ in range(2)] == ["server_exited"] * 2
    assert text_of(wire.call("echo", message="next")) == "next"
    assert [call["params"]["name"] for call in mcpd.journal(method="tools/call")] == [
        "wait",
        death,
        "echo",
    ]
    assert wire.heard_of("notifications/tools/list_changed")
    assert (mcpd.status()["restarts"], is_alive(pid)) == (1, False)


@pytest.mark.slow
def test_a_server_that_keeps_dying_fails_and_a_request_tries_again(mcpd):
    script = f"test -e broken && echo 'no licence' >&2 && exit 5; exec {shlex.join(PUPPET)}"
    mcpd("new", "p", "--", "sh", "-c", script)
    (mcpd.folder / "broken").touch()
    os.kill(mcpd.status()["pid"], signal.SIGKILL)
    status = mcpd.wait_for_state("p", "failed")
    assert status["reason"] == "keeps failing soon after it starts: exited with status 5"
    assert (status["last_stderr"][-1], status["last_exit"]["status"]) == ("no licence", 5)
    assert "no licence" in mcpd("call", "p", "echo", status=3).stderr
    (mcpd.folder / "broken").unlink()
    assert mcpd("call", "p", "echo", "message=mended").stdout == "mended\n"


def test_without_restart_only_a_request_starts_it_again(mcpd):
    mcpd.puppet(restart=False)
    mcpd("call", "p", "crash", status=3)
    assert mcpd.wait_for_state("p", "failed")["pid"] is None
    mcpd("call", "p", "echo")


@pytest.mark.slow
def test_a_hung_idle_server_is_restarted_and_probes_stay_out_of_the_capture(mcpd):
    mcpd.puppet(probe_interval="100ms")
    wait_for(lambda: len(mcpd.journal(method="ping")) > 2)
    os.kill(pid := mcpd.status()["pid"], signal.SIGSTOP)
    wait_for(lambda: mcpd.status()["restarts"])
    assert not is_alive(pid)
    assert "hung" in mcpd("logs", "p").stdout
    assert "ping" not in mcpd("capture", "p").stdout


def test_a_timeout_cancels_and_progress_restarts_the_clock(mcpd):
    mcpd.puppet(timeout="1s")
    assert mcpd("call", "p", "echo", "message=slow", "delay=2", "steps=20").stdout == "slow\n"
    assert "timeout of 1s" in mcpd("call", "p", "wait", status=124).stderr
    wait_for(lambda: mcpd.journal(method="notifications/cancelled"))


def test_the_next_daemon_ends_an_env_command_that_hung(mcpd):
    mcpd("new", "s", "--no-wait", "--set", "env_command.A=echo $$ >pid; sleep 600", "--", "true")
    pid = int(wait_for(lambda: mcpd.shell("cat pid || true").stdout))
    wait_for(lambda: list(mcpd.home.glob("run/processes/*.json")))
    mcpd.kill_daemon()
    mcpd.puppet("next")
    assert not is_alive(pid)


def test_a_server_that_waits_for_a_header_is_named_as_a_cause(mcpd):
    silent = ["sh", "-c", "cat >/dev/null"]
    failed = mcpd("new", "s", "--set", "start_timeout=200ms", "--", *silent, status=3)
    assert "Content-Length" in failed.stderr
    slow = ["--set", "env_command.A=sleep 600"]
    failed = mcpd("new", "s", "--set", "start_timeout=200ms", *slow, "--", *silent, status=3)
    assert "no process was started" in failed.stderr and "Content-Length" not in failed.stderr


@pytest.mark.slow
def test_a_daemon_that_stood_still_past_the_timeout_first_reads_what_has_come(mcpd):
    mcpd.puppet(timeout=3)
    wire, done, daemon = mcpd.wire(), mcpd.folder / "done", mcpd.daemon_pid()
    wire.send(*(tool_call(id, "wait", path=str(done)) for id in range(3)), tool_call(3, "wait"))
    # This call prints more than a pipe holds, so its reply comes only after many reads.
    large = (
        f"while [ ! -e {done} ]; do sleep 0.05; done; head -c 300000 /dev/zero | tr '\\0' x; echo"
    )
    wire.send(tool_call(4, "shell", command=large))
    wait_for(lambda: len(mcpd.journal(method="tools/call")) == 5)
    os.kill(daemon, signal.SIGSTOP)
    try:
        done.touch()
        time.sleep(4)
    finally:
        os.kill(daemon, signal.SIGCONT)
    replies = {reply["id"]: reply for reply in (wire.receive() for _ in range(5))}
    assert reason_of(replies.pop(3)) == "timeout"
    assert all("result" in reply for reply in replies.values())
