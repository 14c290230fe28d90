import json
import subprocess
import sys
import venv

import pytest
from support import MCPD, ROOT

from mcpd.service.installed import own_command

REPORT = "import json, mcpd.service.installed as p; print(json.dumps(p.own_command()))"


@pytest.mark.parametrize("run_as", [MCPD, "-c", "/nowhere/mcpd", str(ROOT / "mcpd")])
def test_it_is_the_script_however_mcpd_was_run(monkeypatch, run_as):
    monkeypatch.setattr(sys, "argv", [run_as])
    assert own_command() == [MCPD]


def test_a_link_is_kept_and_made_absolute(monkeypatch, tmp_path):
    (tmp_path / "mcpd").symlink_to(MCPD)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["./mcpd"])
    assert own_command() == [str(tmp_path / "mcpd")]


@pytest.mark.parametrize(
    ("name", "shebang", "is_usable"),
    [
        ("plain", "{python}", True),
        ("a space", "{python}", False),
        ("foreign", sys.executable, False),
        ("none", None, False),
    ],
)
def test_a_script_counts_only_if_it_runs_this_python(tmp_path, name, shebang, is_usable):
    venv.create(tmp_path / name, symlinks=True)
    python, script = tmp_path / name / "bin/python", tmp_path / name / "bin/mcpd"
    if shebang:
        script.write_text(f"#!{shebang.format(python=python)}\n")
        script.chmod(0o755)
    command = json.loads(subprocess.check_output([python, "-c", REPORT], cwd=ROOT))
    assert command == ([str(script)] if is_usable else [str(python), "-m", "mcpd"])
