"""The releases of mcpd, taken from the git history. These tests skip in a copy that has none."""

import compileall
import functools
import io
import shutil
import subprocess
import sys
import tarfile

import pytest
import support
from support import ROOT

from mcpd.version import VERSION

COMMITS = {"0.1.0": "e6cc9e7", "0.2.0": "9ab9c57"}


@pytest.fixture(params=COMMITS)
def release(request):
    """Each released version in turn."""
    return request.param


@pytest.fixture(scope="session")
def package_of(tmp_path_factory):
    """Gives the folder that holds a release's package, or the working tree's for "current"."""

    @functools.cache
    def package_of(version):
        package = tmp_path_factory.mktemp("release") / "mcpd"
        if version == "current":
            shutil.copytree(ROOT / "mcpd", package)
        else:
            extract(COMMITS[version], package.parent)
        compileall.compile_dir(package, quiet=1)
        return package

    return package_of


def extract(commit, folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "mcpd"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)


@pytest.fixture
def install(mcpd, monkeypatch, package_of):
    """`install("0.2.0")` or `install("current")` replaces the files of `mcpd`, as pip does."""
    site, script = mcpd.folder / "site", mcpd.folder / "bin" / "mcpd"
    script.parent.mkdir()
    script.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(site)!r})\n"
        "from mcpd.cli import main\nmain()\n"
    )
    script.chmod(0o755)

    def install(version):
        package = package_of(version)
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(package, site / "mcpd")
        monkeypatch.setattr(support, "MCPD", str(script))
        assert mcpd("--version").stdout.split()[-1] == (version if version in COMMITS else VERSION)

    return install
