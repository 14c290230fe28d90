import shlex
import signal
import sys
import tempfile
from pathlib import Path

import fork_server
import pytest
from hypothesis import HealthCheck, settings

from mcpd import Client

pytest.register_assert_rewrite("support")

from support import ROOT, Mcpd  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="start every mcpd command by exec")


def pytest_configure(config):
    config.addinivalue_line("markers", "cold: starts mcpd by exec, and not by tests/fork_server.py")
    # Without cached bytecode, every worker would compile mcpd and the tests anew.
    sys.dont_write_bytecode = False


def pytest_itemcollected(item):
    if item.path.parent.name in ("compat", "real"):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    fork_server.is_enabled = not (marks & {"cold", "slow"} or item.config.getoption("cold"))


@pytest.fixture
def mcpd():
    # Not `tmp_path`, whose length would move the sockets out of the folder.
    with tempfile.TemporaryDirectory(prefix="mcpd-test-") as folder:
        instance = Mcpd(Path(folder).resolve())
        yield instance
        instance.clean_up()


@pytest.fixture
def client(mcpd, monkeypatch):
    for name, value in mcpd.env.items():
        monkeypatch.setenv(name, value)
    with Client(timeout=60) as client:
        yield client


@pytest.fixture
def manager(mcpd):
    """Puts a stand-in for `systemctl` on PATH, and gives the folder with its state."""
    if sys.platform != "linux":
        pytest.skip("the stand-in for a service manager is systemd's")
    state = Path(mcpd.env["HOME"], "manager")
    state.mkdir()
    (state / "refused").touch()
    stand_in = shlex.join([sys.executable, str(ROOT / "tests" / "service" / "systemctl.py")])
    (state / "systemctl").write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
    (state / "systemctl").chmod(0o755)
    mcpd.env["PATH"] = f"{state}:{mcpd.env['PATH']}"
    return state
