"""Imports run one way, and the commands that scripts call in loops load next to nothing."""

import ast
import json
import subprocess
import sys

import pytest
from support import DEMO, MCPD, ROOT, request

FORBIDDEN = {
    "core": (
        "asyncio",
        "time",
        "os",
        "socket",
        "mcpd.cli",
        "mcpd.daemon",
        "mcpd.hosts",
        "mcpd.paths",
        "mcpd.config",
    ),
    "daemon": ("mcpd.cli", "mcpd.client", "mcpd.connection", "mcpd.hosts"),
    "hosts": ("mcpd.cli", "mcpd.daemon"),
}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_run_one_way(package):
    imported = {
        name for file in (ROOT / "mcpd" / package).rglob("*.py") for name in imports_of(file)
    }
    assert [
        name for name in imported for bad in FORBIDDEN[package] if f"{name}.".startswith(f"{bad}.")
    ] == []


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
    ],
)
def test_the_hot_commands_load_only_c_modules_of_the_standard_library(mcpd, words):
    mcpd("new", "d", "--", *DEMO)
    extra = loaded_by(mcpd, MCPD, *words) - loaded_by(mcpd, "-c", "pass")
    assert "mcpd.connection" in extra
    assert {name for name in extra if not name.startswith("mcpd")} <= {
        "_json",
        "_socket",
        "select",
    }
