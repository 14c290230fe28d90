import re

import pytest
from project_support import declare, entry
from pty_support import CTRL_C, Terminal
from support import PUPPET, tool_call, wait_for


def row_of(lines, name):
    headers, *rows = [re.split(r"  +", line.strip()) for line in lines if line.strip()]
    return next((dict(zip(headers, row, strict=True)) for row in rows if row[0] == name), None)


def test_without_a_terminal_it_prints_the_figures_once(mcpd):
    mcpd.puppet()
    mcpd("call", "p", "echo")
    mcpd("call", "p", "fail", status=1)
    mcpd.wire().ask("ping")
    row = row_of(mcpd("top").stdout.splitlines(), "p")
    assert [row[key] for key in ("STATE", "CLIENTS", "CALLS", "ERRORS")] == ["ready", "1", "2", "1"]
    assert float(row["MEMORY"].removesuffix(" MiB")) > 1
    assert re.fullmatch(r"[\d.]+ m?s", row["P99"]) and row["CPU"].endswith("%")


def test_it_starts_no_daemon(mcpd):
    assert "no servers" in mcpd("top").stderr
    mcpd.configure(saved={"command": PUPPET})
    assert row_of(mcpd("top").stdout.splitlines(), "saved")["STATE"] == "idle"
    assert not mcpd.daemons()


@pytest.mark.parametrize("key", ["q", CTRL_C, None])
def test_follows_the_servers_until_it_is_left(mcpd, key):
    with Terminal(mcpd, "top", columns=80) as top:
        top.shows("no servers")
        mcpd.puppet("puppet")
        top.shows("puppet", "ready")
        assert top.colours == {"green"}
        mcpd("call", "puppet", "fail", status=1)
        top.until(lambda: re.search(r"puppet +ready .* 1 +[\d.]+ ms", top.text))
        mcpd("daemon", "stop")
        top.shows("no servers")
        top.type(key) if key else top.process.terminate()
        top.ends()
        assert top.raw.count(b"\x1b[?1049h") == top.raw.count(b"\x1b[?1049l") == 1


def test_a_small_window_shows_the_busiest_and_no_color_none(mcpd):
    idle = {name: {"command": PUPPET, "autostart": False} for name in "abcde"}
    mcpd.configure(**idle, zealous={"command": PUPPET})
    mcpd("start", "zealous")
    with Terminal(mcpd, "top", rows=6, columns=80, env={"NO_COLOR": "1"}) as top:
        top.shows("and 4 less busy")
        wire = mcpd.wire("zealous")
        top.until(lambda: wire.call("echo") and "zealous" in top.text)
        assert not top.colours


def test_a_narrow_window_loses_whole_columns(mcpd):
    mcpd.puppet("a-name-of-some-length")
    with Terminal(mcpd, "top", columns=50) as top:
        top.shows("a-name-of-some-length  ready")
        assert top.lines[2].split() == ["NAME", "STATE", "CALLS/S", "ERRORS", "P99"]


def test_a_projects_servers_are_told_from_the_users(mcpd):
    mcpd.configure(saved={"command": PUPPET})
    shop = declare(mcpd.folder / "shop", db=entry())
    mcpd("trust", shop)
    lines = mcpd("top", cwd=shop).stdout.splitlines()
    assert [row_of(lines, name)["PROJECT"] for name in ("saved", "db")] == ["-", "shop"]
    assert "PROJECT" not in mcpd("top").stdout


def test_status_has_the_figures_per_tool(mcpd):
    mcpd.puppet()
    wire = mcpd.wire()
    for delay in (0, 0, 0, 0.3):
        wire.call("echo", delay=delay)
    wire.call("fail")
    status = mcpd.status()
    echo, fail = status["tools"]["echo"], status["tools"]["fail"]
    assert [(t["calls"], t["errors"]) for t in (status, echo, fail)] == [(5, 1), (4, 0), (1, 1)]
    assert echo["latency_p50_ms"] <= echo["latency_p99_ms"] >= 300
    assert fail["latency_p50_ms"] == fail["latency_p99_ms"] > 0
    assert wait_for(
        lambda: wire.call("echo") and mcpd.status()["tools"]["echo"]["calls_per_second"]
    )


def test_cpu_and_memory_are_those_of_the_process_tree(mcpd):
    mcpd.puppet()
    alone = mcpd.status()["rss_bytes"]
    busy = f"{PUPPET[0]} -c 'ballast = b\"x\" * (100 << 20)\nwhile True: pass'"
    mcpd.wire().send(tool_call(1, "shell", command=busy))
    wait_for(lambda: mcpd.status()["rss_bytes"] > alone + (100 << 20))
    wait_for(lambda: mcpd.status()["cpu_percent"] > 5)


def test_the_tables_tell_an_idle_server_from_a_stopped_one(mcpd):
    lazy = {"command": "true", "autostart": False}
    mcpd.configure(lazy=lazy, halted=lazy)
    mcpd("daemon", "start")
    mcpd("stop", "halted")
    for command in ("ls", "top"):
        rows = [line.split()[:2] for line in mcpd(command).stdout.splitlines()[1:]]
        assert rows == [["halted", "stopped"], ["lazy", "idle"]]
    assert [server["state"] for server in mcpd.json("ls", "--json")] == ["stopped"] * 2
