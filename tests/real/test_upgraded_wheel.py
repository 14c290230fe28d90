"""A wheel with a higher version, installed over a daemon that runs real servers."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support import ROOT, outside

UV = Path(sys.executable).with_name("uv")
SCENARIO = Path(__file__).with_name("upgrade_scenario.py")


def build(folder, version):
    source = folder / version
    leave_out = shutil.ignore_patterns(".*", "tests", "benchmarks", "conformance", "__pycache__")
    shutil.copytree(ROOT, source, ignore=leave_out)
    (source / "mcpd" / "version.py").write_text(f'VERSION = "{version}"\n')
    subprocess.run([UV, "build", "-q", "--offline", "--wheel", "-o", source, source], check=True)
    return next(source.glob("*.whl"))


@pytest.fixture
def scenario():
    """The command that runs it, on an installation that any user may change."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    outside("../browser/node_modules/.bin/playwright-mcp")
    with tempfile.TemporaryDirectory() as name:
        folder, venv = Path(name), Path(name, "venv")
        subprocess.run([UV, "venv", "-q", "--python", sys.executable, venv], check=True)
        (site,) = venv.glob("lib/*/site-packages")
        (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        install = [UV, "pip", "install", "-q", "--no-cache", "--no-deps", "--python", venv]
        subprocess.run([*install, "--compile-bytecode", build(folder, "98.0.0")], check=True)
        later = build(folder, "99.0.0")
        subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
        imports = f"PYTHONPATH={ROOT}:{ROOT / 'tests'}"
        yield ["env", imports, sys.executable, SCENARIO, venv / "bin", later]


def test_nothing_is_lost(mcpd, scenario):
    subprocess.run(scenario, env=mcpd.env, check=True)


def test_nothing_is_lost_under_systemd(scenario):
    programs = ("/lib/systemd/systemd", "unshare", "setpriv", "findmnt", "ip")
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, programs)):
        pytest.skip("needs root and systemd on Linux")
    folders = {ROOT, sys.prefix, sys.base_prefix, (ROOT / ".scratch").resolve()} - {"/usr"}
    inside = [ROOT / "tests" / "service" / "with-systemd", *sorted(map(str, folders)), "--"]
    if subprocess.run([*inside, "true"]).returncode:
        pytest.skip("cannot run systemd for a user here")
    subprocess.run([*inside, *scenario, "service"], check=True)
