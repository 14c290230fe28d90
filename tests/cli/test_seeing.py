"""`info`, `tools`, `resources` and `prompts`, and whether a call can be written from them."""

import json
import socket
import subprocess
import sys

import jsonschema
import pytest
from support import DEMO, MCPD, SERVERS, everything, json_lines, outside, time_server

MODELS = [sys.executable, SERVERS / "pydantic_models.py"]
NODE = "node/node_modules/.bin/mcp-server"
REAL = {
    "memory": lambda: [outside(f"{NODE}-memory")],
    "filesystem": lambda: [outside(f"{NODE}-filesystem"), "."],
    "git": lambda: [outside("sdk-1.30/bin/mcp-server-git")],
    "everything": everything,
}


def stand_in(mcpd, tools):
    """A server named `s` that has those tools, and runs none of them."""
    (mcpd.folder / "tools.json").write_text(json.dumps(tools))
    mcpd("new", "s", "--", sys.executable, SERVERS / "listed.py", "tools.json")


def check_examples(mcpd, tools):
    """Runs the last line of each tool's description through a shell."""
    stand_in(mcpd, tools)
    shown = [mcpd("tools", "--", "s", tool["name"]).stdout for tool in tools]
    done = mcpd.shell("\n".join(["set -e", *(text.splitlines()[-1] for text in shown)]))
    assert tools and done.stderr == ""
    for tool, sent in zip(tools, json_lines(done.stdout), strict=True):
        jsonschema.validate(sent, tool["inputSchema"], format_checker=jsonschema.FormatChecker())


@pytest.mark.slow
@pytest.mark.parametrize("server", REAL)
def test_every_example_of_a_real_server_fits_its_schema(mcpd, server):
    mcpd("new", "real", "--", *REAL[server]())
    check_examples(mcpd, mcpd.json("tools", "real", "--json"))


@pytest.mark.slow
def test_a_misspelt_dry_run_changes_no_file(mcpd):
    mcpd("new", "fs", "--", *REAL["filesystem"]())
    (file := mcpd.folder / "note").write_text("old")
    edit = ["call", "fs", "edit_file", f"path={file}", "edits.0.oldText=old", "edits.0.newText=new"]
    assert "'dryRun'" in mcpd(*edit, "dry_run=true", status=2).stderr
    assert "+new" in mcpd(*edit, "dryRun=true").stdout
    assert file.read_text() == "old"
    mcpd(*edit)
    assert file.read_text() == "new"


@pytest.mark.parametrize("count", [2, 100])
def test_a_long_signature_widens_only_a_short_list(mcpd, count):
    long = {"type": "object", "properties": {"x" * 60: {}}}
    tools = [{"name": f"t{n}", "description": "DOES", "inputSchema": {}} for n in range(count)]
    stand_in(mcpd, [tools[0] | {"inputSchema": long}, *tools[1:]])
    header, first, *others = mcpd("tools", "s").stdout.splitlines()
    assert {line.index("DOES") for line in others} == {header.index("DESCRIPTION")}
    assert (first.index("DOES") == header.index("DESCRIPTION")) == (count == 2)


def test_examples_survive_awkward_names_and_values(mcpd):
    def tool(name, **properties):
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {"name": name, "inputSchema": schema}

    check_examples(
        mcpd,
        [
            tool("a b", text={"const": 'it\'s $(touch x) "q"'}, line={"const": "a\nb"}),
            tool("-dash", number={"enum": [1, "1"]}, empty={"const": ""}),
            tool("-odd", **{"a=b": {"type": "integer"}, "-c": {}, "@d": {}}),
            tool("paths", **{"a.b": {"type": "integer"}, "c[]": {}, "~ *": {}}),
        ],
    )
    assert not (mcpd.folder / "x").exists()


@pytest.mark.slow
def test_a_pydantic_server_can_be_seen_in_full(mcpd):
    mcpd("new", "m", "--", *MODELS)
    assert "plant  (tree: {label: string, parent: object," in mcpd("tools", "m").stdout
    shown = mcpd("tools", "m", "enrol").stdout
    assert "      street (string, required, minLength 8)  With the house's number.\n" in shown
    assert "output:\n  street (" in shown
    assert mcpd("call", "m", "enrol", "--help").stdout == shown
    assert "--base64" in mcpd("call", "m", "--help").stdout
    example = f"{shown.splitlines()[-1]} person.home.zip=12345 --structured"
    assert json.loads(mcpd.shell(example).stdout)["zip"] == 12345
    check_examples(mcpd, mcpd.json("tools", "m", "--json"))

    info = mcpd.json("info", "m", "--json")
    assert (info["name"], info["version"], info["protocol"]) == ("models", "1.2", "2025-11-25")
    assert "tools" in info["capabilities"]
    assert mcpd("info", "m").stdout.endswith(
        "instructions:\nEnrol people first.\nThen plant trees.\n"
    )
    assert "Then plant trees." in mcpd("info", "@all").stdout
    assert "people://{name}/card" in mcpd("resources", "m", "--templates").stdout
    assert mcpd("read", "m", "people://Ada/card", "--raw").stdout == "This is Ada."
    prompt = mcpd("prompts", "m", "introduce").stdout
    assert "  name (required)  Whom to introduce.\n  tone (optional)\n" in prompt
    assert mcpd.shell(prompt.splitlines()[-1]).stdout == "Introduce TEXT.\n"
    assert mcpd("prompt", "m", "introduce", "--help").stdout == prompt
    assert "did you mean 'introduce'" in mcpd("prompts", "m", "intro", status=2).stderr
    assert "did you mean 'introduce'" in mcpd("prompt", "m", "intro", status=1).stderr
    assert "did you mean" not in mcpd("prompt", "m", "introduce", status=1).stderr

    for line, offered in {
        "prompts m ": ["introduce"],
        "prompt m introduce name=a ": ["tone="],
        "read m pe": ["people://"],
        "call m enrol pe": ["person.", "person="],
        "call m enrol person.home.z": ["person.home.zip="],
        "call m enrol person.colours=g": ["person.colours=green"],
        "call m plant tree.children.": ["tree.children.0."],
        "call m plant tree:=@too": ["tree:=@tools.json"],
        "call m plant --base64 a=too": ["a=tools.json"],
    }.items():
        printed = mcpd("completion", "fish", f"--line=mcpd {line}").stdout
        assert [entry.partition("\t")[0] for entry in printed.splitlines()] == offered, line


def test_odd_schemas_are_shown_and_nothing_is_fetched(mcpd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        fields = {"old": {"type": "string", "required": True}, "far": {"$ref": url}}
        schema = {"properties": fields, "required": True}
        hints = {"readOnlyHint": True, "destructiveHint": False}
        stand_in(mcpd, [{"name": "t", "inputSchema": schema, "annotations": hints}, {"name": "u"}])
        shown = mcpd("tools", "s", "t").stdout
        assert "old (string, required)" in shown and f"far (defined at {url}" in shown
        assert "hints: read-only, not destructive" in shown
        assert mcpd.json("call", "s", "t", "old=1", "far.a=1") == {"old": "1", "far": {"a": "1"}}
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "arguments:\n  none" in mcpd("tools", "s", "u").stdout


@pytest.mark.slow
def test_a_list_that_the_server_lacks_is_named(mcpd):
    mcpd("new", "t", "--", *time_server())
    assert "t has refused prompts/list" in mcpd("prompts", "t", status=1).stderr


def test_listing_tools_loads_next_to_nothing(mcpd):
    def loaded_by(*words):
        command = [sys.executable, "-X", "importtime", *words]
        done = subprocess.run(command, env=mcpd.env, capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    mcpd("new", "d", "--", *DEMO)
    extra = loaded_by(MCPD, "tools", "d") - loaded_by("-c", "pass")
    assert "mcpd.schemas.signature" in extra
    outside_mcpd = {name for name in extra if not name.startswith("mcpd")}
    assert outside_mcpd <= {"_json", "_socket", "gc", "select", "__future__"}
