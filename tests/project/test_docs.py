"""The manual's commands run and print what it says, and it leaves nothing out."""

import ast
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, request, time_server

from mcpd.cli import all_commands
from mcpd.daemon import main
from mcpd.daemon.control.connection import METHODS

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md")), ROOT / "mcpd/cli/help/agents.md"]
GUIDES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


def steps_of(page):
    """Each `$ command` with its `> ` continuations, and the output that follows it.

    A host's entry is a step too: its command is run as a host would, and must list some tools.
    """
    for kind, block in BLOCK.findall(page.read_text()):
        if kind == "json" and "mcpServers" in block:
            for entry in json.loads(block)["mcpServers"].values():
                yield as_a_host(entry), '...{"jsonrpc":"2.0","id":1,"result":{..."tools":[{...'
        elif kind == "console":
            for command, output in re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:[^$].*\n)*)", block, re.M):
                # A reader is asked before an uninstall, and a test has no terminal.
                command = re.sub("^mcpd uninstall", "mcpd uninstall --yes", command)
                yield command.replace("\n> ", "\n"), output


def as_a_host(entry):
    info = {"name": "host", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
    messages = [
        request(0, "initialize", hello),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        request(1, "tools/list"),
    ]
    printing = shlex.join(["printf", r"%s\n", *map(json.dumps, messages)])
    return f"{printing} | {shlex.join([entry['command'], *entry['args']])}\n"


def matches(shown, output):
    """`...` stands for any text, also of several lines. A run of spaces may be of any length."""
    parts = [re.sub(r"(\\ )+", " +", re.escape(part)) for part in shown.split("...")]
    return re.fullmatch(".*".join(parts), output, re.S)


def furnish(mcpd, text):
    """Gives the machine what a page takes for granted: its programs, and a host with servers."""
    needed = ["jq", "nc", "git", "perl"] + ["bwrap"] * ("--set sandbox" in text)
    if missing := [program for program in needed if not shutil.which(program)]:
        pytest.skip(f"needs {missing}")
    mcpd.env["PATH"] += f":{Path(time_server()[0]).parent}"
    del mcpd.env["MCPD_HOME"]
    servers = {name: {"command": f"mcp-server-{name}"} for name in ("time", "git")}
    config = Path(mcpd.env["HOME"], ".cursor", "mcp.json")
    config.parent.mkdir()
    config.write_text(json.dumps({"mcpServers": servers}))


@pytest.mark.slow
@pytest.mark.usefixtures("manager")
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page))], ids=name_of)
def test_the_commands_run_and_print_what_is_shown(mcpd, page):
    furnish(mcpd, page.read_text())
    steps = list(steps_of(page))
    script = "set -eo pipefail\n" + "".join(f"{command}echo ----\n" for command, _ in steps)
    printed = mcpd.shell(script).stdout.split("----\n")[:-1]
    for (command, shown), output in zip(steps, printed, strict=True):
        assert matches(shown, output), f"$ {command}{output}"


def test_a_guide_has_no_block_of_commands_that_is_not_run():
    for page in GUIDES:
        kinds = {kind for kind, _ in BLOCK.findall(page.read_text())}
        assert "console" in kinds and kinds <= {"console", "json", "toml"}, page


def test_a_command_in_a_sentence_exists_and_has_its_options():
    flags = {"help": set()}
    for name, command in all_commands().items():
        flags[name] = {flag for option in command.options for flag in option.flags}
        flags.setdefault(name.split()[0], set())  # A sentence may name `mcpd job` alone.
    for page in PAGES:
        for line in re.findall(r"`mcpd ([a-z][^`]*)`", BLOCK.sub("", page.read_text())):
            words = re.sub(r"[][]", "", line).split(" -- ")[0].split()
            has_verb = len(words) > 1 and any(name.startswith(f"{words[0]} ") for name in flags)
            name = " ".join(words[: 1 + has_verb])
            used = {word for word in words if re.match("--[a-z]", word)}
            assert name in flags and used <= {*flags[name], "--help"}, (name_of(page), line)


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
    main.load()
    modules = {function.__module__.rpartition(".")[2] for _, function in METHODS.values()}
    files = (ROOT / "mcpd/daemon/control/methods").glob("[a-z]*.py")
    assert modules == {"departure", *(file.stem for file in files)}
    for name, (params, _) in METHODS.items():
        assert [word for word in (name, *params.__struct_fields__) if f"`{word}`" not in page] == []


def test_every_reported_field_is_documented(mcpd):
    mcpd.puppet()
    page = (ROOT / "docs" / "control-api.md").read_text()
    assert [field for field in mcpd.status() if f"`{field}`" not in page] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_lead_somewhere():
    broken = [
        f"{name_of(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_index_leads_to_every_page():
    index = DOCS / "README.md"
    linked = {target for target, _ in links_of(index)}
    assert set(DOCS.rglob("*.md")) - linked == {index}


def test_the_messages_in_troubleshooting_are_in_the_source():
    source = "\n".join(
        node.value
        for file in (ROOT / "mcpd").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"^\| `(.*?)` \|", (DOCS / "troubleshooting.md").read_text(), re.M)
    parts = [part.strip() for cell in cells for part in re.split("`, `|…", cell)]
    assert len(parts) > 50
    assert [part for part in parts if part not in source] == []
