import json
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def test_a_short_chaos_run_breaks_no_promise():
    sizes = "--clients 6 --calls 4000 --server-kills 12 --client-kills 4 --daemon-kills 2"
    command = [sys.executable, "-m", "benchmarks.chaos", *sizes.split(), "--upgrades", "3"]
    runs = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout)
    figures, upgraded = runs["kills"], runs["upgrades"]
    assert (upgraded["faults"], upgraded["upgrades"]) == ([], 3)
    assert upgraded["calls during upgrades"] > 0
    assert figures["faults"] == []
    assert (figures["calls"], figures["server kills"], figures["daemon kills"]) == (4000, 12, 2)
    assert figures["succeeded"] > 2000
