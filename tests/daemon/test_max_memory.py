"""A process that has stayed too large is restarted between two calls."""

import json

import pytest
from support import PUPPET, text_of, tool_call, wait_for

GROW = f"{PUPPET[0]} -c 'import time; held = b\"x\" * (150 << 20); time.sleep(99)' &"


@pytest.mark.slow
def test_a_tree_that_has_grown_is_restarted_once_its_calls_have_ended(mcpd):
    limits = {"p": "100MiB", "roomy": "1GiB", "unused": "1KiB"}
    mcpd.configure(**{name: {"command": PUPPET, "max_memory": limits[name]} for name in limits})
    wire, done = mcpd.wire(), mcpd.folder / "done"
    pids = {name: mcpd.wait_for_state(name, "ready")["pid"] for name in limits}
    mcpd.wire("roomy").call("shell", command=GROW)
    wire.send(tool_call(1, "wait", path=str(done)))
    wire.call("shell", command=GROW)

    assert "above its max_memory of 100 MiB" in wait_for(lambda: mcpd.status()["pending_restart"])
    status = mcpd.status()
    assert 150 << 20 < status["memory_bytes"] <= status["rss_bytes"]
    wire.send(tool_call(2, "about"))
    done.touch()
    assert text_of(wire.reply(1)) == "released"
    assert json.loads(text_of(wire.reply(2)))["pid"] != pids["p"]
    assert mcpd.status()["memory_bytes"] < 100 << 20 and mcpd.status()["restarts"] == 0
    for name in ("roomy", "unused"):
        assert mcpd.status(name)["pid"] == pids[name]
        assert "restarting" not in mcpd("logs", name).stdout
