"""The benchmark's measuring code, at a tiny size. Nothing here depends on how long it takes."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sandbox_support import need_bubblewrap
from support import MCPD, ROOT, is_alive

from benchmarks.speed import report
from benchmarks.speed.calls import Call, check_printed, check_replies
from benchmarks.speed.chart import chart
from benchmarks.speed.contestants import Mcpd
from benchmarks.speed.errors import Failure, WrongAnswer
from benchmarks.speed.home import Home
from benchmarks.speed.peers import PACKAGES, Bridge, Peer
from benchmarks.speed.results import Goal, Table
from benchmarks.speed.sections import SECTIONS
from benchmarks.speed.setting import ECHO_SERVER, Pressure, Setting, Sizes

pytestmark = pytest.mark.slow

TINY = Setting(
    {"venv": Path(MCPD).parent},
    sizes=Sizes(
        rounds=3,
        peer_rounds=2,
        calls=5,
        calls_in_flight=20,
        window=4,
        large_reply=200_000,
        unread_replies=3,
        concurrent_calls=20,
        clients=3,
        servers=2,
        other_processes=5,
        tools=40,
        trusted_projects=2,
        idle_servers=2,
        idle_seconds=0.05,
        pressure=Pressure(
            stalled=(2, 3),
            flood=500_000,
            notified=2,
            notification=1 << 20,
            unfinished=2,
            line=1 << 20,
            added_servers=1,
            private_clients=2,
            hosts=1,
            calls=20,
            subscriptions=20,
            listeners=2,
            half_closed=2,
            rest=0.02,
        ),
    ),
    earlier=Path(MCPD).parent,
)


def reply_to(call, text=None, **result):
    content = [{"type": "text", "text": call.message * call.times if text is None else text}]
    return json.dumps({"id": call.id, "result": {"content": content, **result}}).encode()


@pytest.fixture(params=SECTIONS)
def section(request):
    if request.param == "sandbox":
        need_bubblewrap()
    return request.param


def test_a_section_measures_mcpd(section):
    outcome = SECTIONS[section](TINY)
    for table in outcome.tables:
        assert any(name.startswith("mcpd ") for name in table.samples)
        assert all(name in report.table_text(table) for name in table.samples)
    for goal in outcome.goals:
        needs_peer = any(word in goal.text for word in ("CLI", "proxy", "peer"))
        assert list(goal.measured) == ([] if needs_peer else ["venv"])


def test_a_wrong_answer_ends_a_section(section, tmp_path):
    # Its first answer is right, so that the fault is met by the load and not by the set-up.
    right_text = 'arguments["message"] *'
    wrong_text = '(arguments["message"] if next(turns) == 0 else "stale") *'
    source = Path(ECHO_SERVER[1]).read_text().replace(right_text, wrong_text)
    liar = tmp_path / "liar.py"
    first_turn = 1 if section == "idle" else 0  # `idle` calls each server only once
    liar.write_text(f"import itertools\nturns = itertools.count({first_turn})\n{source}")
    with pytest.raises(WrongAnswer, match="stale"):
        SECTIONS[section](replace(TINY, server=(sys.executable, str(liar))))


def test_every_call_needs_exactly_its_own_whole_reply():
    one, two = Call(), Call(size=1000)
    check_replies([one, two], [reply_to(two), reply_to(one)])
    for replies in (
        [reply_to(one)],
        [reply_to(one), reply_to(one), reply_to(two)],
        [reply_to(one, two.message), reply_to(two)],
        [reply_to(one), reply_to(two, two.message)],
        [reply_to(one, isError=True), reply_to(two)],
        [reply_to(one), reply_to(two)[:-1]],
    ):
        with pytest.raises(WrongAnswer):
            check_replies([one, two], replies)


def test_an_error_that_quotes_the_message_is_no_answer():
    call = Call()
    check_printed(call, f"{call.message}\n".encode())
    check_printed(call, json.dumps({"content": [{"text": call.message}]}).encode())
    with pytest.raises(WrongAnswer):
        check_printed(call, f"could not send {call.message}\n".encode())


def test_a_peer_that_cannot_run_is_named_with_the_cause():
    packages = [package for package in PACKAGES if not isinstance(package, Bridge)]
    peers = [Peer(package, Failure(f"no {package.program} here")) for package in packages]
    outcome = SECTIONS["idle"](replace(TINY, peers=peers))
    text = report.table_text(outcome.tables[0])
    for package in packages:
        assert f"No figure for {package.name}" in text and f"no {package.program} here" in text
    assert outcome.goals[1].verdict == "not measured"


def test_a_peer_that_fails_midway_keeps_no_figure():
    answers = iter([1.0, 1.0])

    def flaky():
        if (seconds := next(answers, None)) is None:
            raise WrongAnswer("wrong answer")
        return seconds

    table = Table("title", "ms", optional={"peer"})
    table.measure({"mcpd": lambda: 2.0, "peer": flaky}, 3, lambda seconds: seconds * 10)
    assert table.samples == {"mcpd": [20, 20, 20]}
    assert table.not_run == {"peer": "wrong answer"}


def test_a_home_gives_a_clean_environment_and_ends_its_daemon(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    with Home() as home:
        assert b"\nPYTHON" not in b"\n" + home.run("env").output
        Mcpd(home, Path(MCPD).parent, ECHO_SERVER)
        pids = [process.pid for process in home.processes()]
    assert len(pids) >= 2 and not any(map(is_alive, pids))
    assert not home.folder.exists()


@pytest.mark.parametrize(
    ("relation", "pip", "uv", "verdict"),
    [
        ("at most", 2, 1, "met"),
        ("at most", 1, 2.01, "missed"),
        ("at least", 2, 3, "met"),
        ("at least", 1.99, 3, "missed"),
        ("under", 1, 2, "missed"),
    ],
)
def test_a_goal_must_hold_for_both_installers(relation, pip, uv, verdict):
    assert Goal("text", relation, 2, {"pip": pip, "uv": uv}).verdict == verdict


def test_figures_replace_only_what_is_between_the_markers():
    page = (ROOT / "docs" / "benchmark.md").read_text("utf-8")
    written = report.with_figures(report.with_figures(page, "OLD FIGURES"), "NEW FIGURES")
    before, after = page.partition(report.BEGIN)[0], page.partition(report.END)[2]
    assert written == f"{before}{report.BEGIN}\n\nNEW FIGURES\n\n{report.END}{after}"
    with pytest.raises(Failure, match="markers"):
        report.with_figures("a page without them", "NEW FIGURES")


def test_the_bars_are_as_long_as_the_medians():
    table = Table("a < b", "ms", {"peer": [40, 40, 900], "mcpd (pip)": [10]})
    drawing = ElementTree.fromstring(chart([(table, "lower")]))
    _, short, long = (shape.get("width") for shape in drawing.findall("{*}rect"))
    assert float(long) == 4 * float(short)
