import json

import pytest
from support import is_alive, wait_for

# Each script teaches its server a tool, waits until the other one has too, and looks again.
SCRIPT = """
browse() (
    set -e
    mcpd call p grow name=only_$1 --session $1 > /dev/null
    touch $1.ready
    export MCPD_SESSION=$1
    mcpd call p wait path=$PWD/$2.ready > /dev/null
    mcpd tools p --json > $1.tools
    mcpd job wait $(mcpd call p about --detach) > $1.about
    mcpd call p only_$1 message=$1
    mcpd kill p --session $1
)
browse a b > a.out & first=$!
browse b a > b.out & wait $! && wait $first
"""


@pytest.mark.parametrize("share", ["all", "none"])
def test_two_scripts_each_keep_their_own_state_and_leave_no_process(mcpd, share):
    mcpd.puppet(share=share)
    mcpd.shell(SCRIPT)
    pids = set()
    for label in "ab":
        tools = json.loads((mcpd.folder / f"{label}.tools").read_text())
        assert [tool["name"] for tool in tools if "only" in tool["name"]] == [f"only_{label}"]
        assert (mcpd.folder / f"{label}.out").read_text() == f"{label}\n"
        pids.add(json.loads((mcpd.folder / f"{label}.about").read_text())["pid"])
    assert len(pids) == 2 and not any(map(is_alive, pids))
    assert "only" not in mcpd("tools", "p").stdout
    assert "session a had no process" in mcpd("kill", "p", "--session", "a").stderr
    wait_for(lambda: mcpd.status()["instances"] == (share == "all"))
