"""Installs mcpd as a user does, and the pinned peers, into the scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .errors import Failure, excerpt
from .home import Word
from .peers import PACKAGES, Package, Peer

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
NODE_MAJOR = 24

_PATIENCE = 900


def output_of(*command: Word, programs: Path | None = None) -> str:
    """Installers keep the user's environment, which says how to reach the registries."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if programs:
        env["PATH"] = f"{programs}{os.pathsep}{env['PATH']}"
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot run {name}: {error}") from error
    if done.returncode:
        raise Failure(f"{name} exited {done.returncode}: {excerpt(done.stderr or done.stdout)}")
    return done.stdout.decode().strip()


def install_mcpd(scratch: Path, extra: str = "") -> dict[str, Path]:
    """Builds a wheel of the checkout as it is now. Returns each installation's `bin`."""
    shutil.rmtree(scratch / "wheel", ignore_errors=True)
    output_of(UV, "build", "--wheel", "--out-dir", scratch / "wheel", ROOT)
    (wheel,) = (scratch / "wheel").glob("*.whl")
    requirement = f"{wheel}[{extra}]" if extra else wheel
    with_pip, with_uv = (scratch / f"{extra or 'mcpd'}-{how}" / "bin" for how in ("pip", "uv"))
    if not (with_pip / "pip").exists():
        output_of(sys.executable, "-m", "venv", with_pip.parent)
    output_of(with_pip / "pip", "uninstall", "--yes", "mcp-sessiond")
    output_of(with_pip / "pip", "install", requirement)
    _install_with_uv(with_uv.parent, requirement)
    return {"pip": with_pip, "uv": with_uv}


def install_model(scratch: Path, programs: Path) -> Path:
    """The folder of the model for the search by meaning, which is downloaded once."""
    home = scratch / "model"
    if not (home / "state" / "search" / "model.json").exists():
        output_of("env", f"MCPD_HOME={home}", programs / "mcpd", "find", "--setup")
    return home / "state" / "search" / "model"


def install_peers(scratch: Path) -> list[Peer]:
    """A peer that cannot be installed carries the cause."""
    node: Path | Failure
    try:
        node = _find_node(scratch)
    except Failure as error:
        node = Failure(f"it needs Node {NODE_MAJOR}, on PATH or through micromamba: {error}")
    return [_install_peer(scratch, package, node) for package in PACKAGES]


def _install_peer(scratch: Path, package: Package, node: Path | Failure) -> Peer:
    folder = scratch / package.registry / re.sub(r"[^\w.]+", "-", package.requirement).strip("-")
    finished = folder / ".installed"
    try:
        if package.registry == "PyPI":
            peer = Peer(package, folder / "bin" / package.program)
            if not finished.exists():
                _install_with_uv(folder, "--compile-bytecode", package.requirement)
        elif isinstance(node, Failure):
            return Peer(package, node)
        else:
            peer = Peer(package, folder / "node_modules" / ".bin" / package.program, node)
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
                options = ("--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder)
                output_of("npm", "install", *options, package.requirement, programs=node)
    except Failure as error:
        return Peer(package, Failure(f"it could not be installed: {error}"))
    finished.touch()
    return peer


def _install_with_uv(folder: Path, *words: Word) -> None:
    output_of(UV, "venv", "--clear", "--python", sys.executable, folder)
    output_of(UV, "pip", "install", "--python", folder, *words)


def _find_node(scratch: Path) -> Path:
    """The folder of a Node that is new enough."""
    if found := shutil.which("node"):
        major = output_of(found, "--version").removeprefix("v").partition(".")[0]
        if int(major) >= NODE_MAJOR:
            return Path(found).parent
    prefix = scratch / f"node-{NODE_MAJOR}"
    if not (prefix / "bin" / "npm").exists():
        channel = ("--override-channels", "--channel", "conda-forge")
        output_of("micromamba", "create", "-y", "-p", prefix, *channel, f"nodejs={NODE_MAJOR}")
    return prefix / "bin"
