import json
import os
import re
import stat

import pytest
from support import PUPPET, json_lines, text_of


def recording(mcpd):
    return mcpd.home / "state" / "recordings" / "p.jsonl"


def start(mcpd, **settings):
    mcpd.configure(p={"command": PUPPET, "record": True, **settings})
    mcpd("start", "p")


def seqs(text):
    return [entry["seq"] for entry in json_lines(text)]


def test_the_recording_is_the_capture_and_reads_with_the_daemon_down(mcpd):
    start(mcpd)
    mcpd("call", "p", "echo", "message=日本語")
    live = mcpd("capture", "p").stdout
    mcpd("daemon", "stop")
    assert mcpd("capture", "p").stdout == live == recording(mcpd).read_text(encoding="utf-8")
    assert seqs(mcpd("capture", "p", "-n", 2).stdout) == seqs(live)[-2:]
    assert seqs(mcpd("capture", "p", "--since", 3).stdout) == seqs(live)[3:]
    assert stat.S_IMODE(recording(mcpd).stat().st_mode) == 0o600
    assert not mcpd.daemons()


def test_without_record_nothing_is_kept(mcpd):
    start(mcpd, record=False)
    mcpd("daemon", "stop")
    assert "mcpd set p record=true" in mcpd("capture", "p", status=4).stderr


def test_it_goes_on_after_a_crash_has_cut_its_last_line(mcpd):
    start(mcpd)
    mcpd("call", "p", "echo", "message=before")
    before = seqs(mcpd("capture", "p").stdout)
    mcpd.kill_daemon()
    os.truncate(recording(mcpd), recording(mcpd).stat().st_size - 10)
    assert seqs(mcpd("capture", "p").stdout) == before[:-1]
    mcpd("call", "p", "echo", "message=after")
    done = mcpd("capture", "p")
    after = seqs(done.stdout)
    assert after == [seq for seq in range(1, after[-1] + 1) if seq != before[-1]]
    assert f"seq {before[-1]} " in done.stderr and "after" in done.stdout
    assert "1 reply compared" in mcpd("replay", "p", recording(mcpd)).stderr


@pytest.mark.slow
def test_it_is_rotated_and_holds_what_memory_has_lost(mcpd):
    start(mcpd, capture_size="1MiB")
    wire = mcpd.wire()
    for _ in range(20):
        wire.call("big", size=3 << 20)
    files = sorted(recording(mcpd).parent.iterdir())
    assert [file.name for file in files] == ["p.jsonl", *(f"p.jsonl.{n}" for n in range(1, 5))]
    assert max(file.stat().st_size for file in files) <= 10 << 20
    live = seqs(mcpd("capture", "p").stdout)
    mcpd("daemon", "stop")
    done = mcpd("capture", "p")
    kept = seqs(done.stdout)
    assert len(kept) > 24 and kept == list(range(kept[0], live[-1] + 1)) == live[-len(kept) :]
    assert f"seq 1 to {kept[0] - 1}" in done.stderr


def test_a_reader_that_does_not_read_holds_up_no_call_and_is_told_what_it_missed(mcpd):
    mcpd.puppet(capture_size="256KiB")
    follower = mcpd.spawn("capture", "p", "-f")
    first = json.loads(follower.stdout.readline())["seq"]
    wire = mcpd.wire()
    for _ in range(500):  # 10 MB, which no pipe holds
        assert len(text_of(wire.call("big", size=20_000))) == 20_000
    (newest,) = seqs(mcpd("capture", "p", "-n", 1).stdout)
    seen = [first]
    while seen[-1] < newest:
        seen.append(json.loads(follower.stdout.readline())["seq"])
    mcpd("kill", "p")
    notes = follower.communicate()[1].decode()
    gaps = [range(int(a), int(b) + 1) for a, b in re.findall(r"seq (\d+) to (\d+)", notes)]
    assert gaps and follower.returncode == 0
    assert sorted([*seen, *(seq for gap in gaps for seq in gap)]) == list(range(1, newest + 1))
