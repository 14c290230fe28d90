"""The manual's commands run and print what it says, and it leaves nothing out."""

import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, time_server

from mcpd.cli.commands import all_commands
from mcpd.daemon.control import methods
from mcpd.daemon.control.connection import METHODS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def console_steps(page):
    """Each `$ command` with its `> ` continuations, and the output that follows it."""
    for block in re.findall(r"^```console\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        for command, output in re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:[^$].*\n)*)", block, re.M):
            yield command.replace("\n> ", "\n"), output


def matches(shown, output):
    """`...` stands for any text, also of several lines. A run of spaces may be of any length."""
    parts = [re.sub(r"(\\ )+", " +", re.escape(part)) for part in shown.split("...")]
    return re.fullmatch(".*".join(parts), output, re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/recipes.md",
        "docs/control-api.md",
        "docs/groups.md",
        "docs/calling.md",
        "docs/guides/projects.md",
        "docs/guides/server-author.md",
        "mcpd/cli/topics/agents.md",
    ],
)
def test_the_commands_run_and_print_what_is_shown(mcpd, page):
    if missing := [program for program in ("jq", "nc") if not shutil.which(program)]:
        pytest.skip(f"needs {missing}")
    steps = list(console_steps(page))
    script = "set -eo pipefail\n" + "".join(f"{command}echo ----\n" for command, _ in steps)
    path = f"{mcpd.env['PATH']}:{Path(time_server()[0]).parent}"
    printed = mcpd.shell(script, env={"PATH": path}).stdout.split("----\n")[:-1]
    assert steps
    for (command, shown), output in zip(steps, printed, strict=True):
        assert matches(shown, output), f"$ {command}{output}"


def test_every_command_and_option_is_documented():
    commands, manual = (
        (ROOT / "docs" / "commands.md").read_text(),
        "".join(map(Path.read_text, PAGES)),
    )
    for name, command in all_commands().items():
        assert re.search(rf"`mcpd {name}[ `]", commands), name
        for option in command.options:
            if not option.help.startswith(("private", "accepted")):
                assert any(re.search(rf"[`\[ ]{flag}\b", manual) for flag in option.flags), (
                    name,
                    option.form,
                )


def test_every_control_method_and_param_is_documented():
    page = (ROOT / "docs" / "control-api.md").read_text()
    modules = {function.__module__.rpartition(".")[2] for _, function in METHODS.values()}
    assert modules == set(methods.__all__)
    for name, (params, _) in METHODS.items():
        assert [word for word in (name, *params.__struct_fields__) if f"`{word}`" not in page] == []


def test_every_reported_field_is_documented(mcpd):
    mcpd.puppet()
    page = (ROOT / "docs" / "control-api.md").read_text()
    assert [field for field in mcpd.status() if f"`{field}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", heading) for heading in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)], path
