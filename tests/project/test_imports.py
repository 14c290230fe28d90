"""The commands that scripts call in loops load next to nothing, and the daemon loads little."""

import json
import subprocess
import sys

import pytest
from support import DEMO, MCPD, ROOT, request


def loaded_by(mcpd, *words):
    command = [sys.executable, "-X", "importtime", *words]
    done = subprocess.run(
        command, env=mcpd.env, input="", capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "words",
    [
        ["call", "d", "add", "a=1", "b:=2", "--timeout", "60"],
        ["send", "d", json.dumps(request(1, "ping"))],
        ["connect", "d"],
        ["ls"],
        ["status", "d"],
        ["has-session", "-t", "d"],
    ],
)
def test_the_hot_commands_load_only_c_modules_of_the_standard_library(mcpd, words):
    mcpd("new", "d", "--", *DEMO)
    extra = loaded_by(mcpd, MCPD, *words) - loaded_by(mcpd, "-c", "pass")
    assert "mcpd.client.connection" in extra
    assert {name for name in extra if not name.startswith("mcpd")} <= {
        "_json",
        "_socket",
        "gc",
        "select",
    }


def test_the_check_fails_on_a_circle_that_is_only_for_types(tmp_path):
    (package := tmp_path / "ring").mkdir()
    (package / "__init__.py").write_text("")
    (package / "a.py").write_text("import ring.b")
    (package / "b.py").write_text("TYPE_CHECKING = False\nif TYPE_CHECKING:\n    import ring.a")
    command = [sys.executable, ROOT / "scripts" / "find_circles.py", "ring"]
    done = subprocess.run(command, env={"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "ring.a -> ring.b" in done.stderr


def test_a_daemon_loads_no_library_that_its_first_answers_do_not_need(mcpd):
    """Whatever asyncio and msgspec load themselves is beyond mcpd's choice."""
    start = "import mcpd.cli.commands.daemon, mcpd.service.systemd, mcpd.daemon.main"
    start += ", mcpd.daemon.control.methods.daemon, mcpd.daemon.control.methods.servers"
    extra = loaded_by(mcpd, "-c", start) - loaded_by(mcpd, "-c", "import asyncio, msgspec")
    public = {name.partition(".")[0] for name in extra if not name.startswith("_")}
    assert public - sys.stdlib_module_names - {"org"} == {"mcpd", "tomli_w"}
    assert not public & {"difflib", "hashlib", "http", "random", "shutil", "sqlite3", "tempfile"}
    late = ("mcpd.daemon.sandbox", "mcpd.hosts.formats", "mcpd.oauth.account", "mcpd.web.client")
    late += ("mcpd.daemon.control.methods.tools", "mcpd.daemon.upgrade.departure")
    assert not [name for name in extra if name.startswith(late)]


def test_an_upgrade_loads_nothing_to_name_the_helpers_of_the_search(mcpd):
    """By then the files have been replaced."""
    start = "import mcpd.daemon.main; from mcpd.daemon.search.finder import Finder"
    asked = loaded_by(mcpd, "-c", f"{start}; assert Finder(bool).helper_pids == []")
    assert asked == loaded_by(mcpd, "-c", start)


def test_an_idle_daemon_loads_the_rest_by_itself(mcpd):
    """An upgrade in place may replace the files at any time after that."""
    command = [sys.executable, "-v", MCPD, "daemon", "run"]
    with subprocess.Popen(command, env=mcpd.env, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            last = "import 'mcpd.daemon.upgrade.departure'"
            assert any(line.startswith(last) for line in daemon.stderr)
        finally:
            daemon.kill()
