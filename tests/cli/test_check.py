"""`check`, by itself and beside the official SDKs."""

import json
import subprocess
import sys

import pytest
from support import DEMO, ROOT, SERVERS, everything, json_lines, outside, time_server

from mcpd.cli.servers import offer_faults
from mcpd.wire import jsontext

OBJECT = {"type": "object"}


def one(**fields):
    """An offer of one tool. A field that is `...` is left out."""
    tool = {"name": "t", "inputSchema": OBJECT} | fields
    return {"tools": [{key: value for key, value in tool.items() if value is not ...}]}


# Each offer, and a part of what `check` says of it. At least one of the SDKs refuses these.
REFUSED = [
    (one(inputSchema=...), "needs a name and an inputSchema"),
    (one(inputSchema=None), "needs a name and an inputSchema"),
    (one(inputSchema="{}"), "needs a name and an inputSchema"),
    (one(inputSchema={}), 'inputSchema must have "type": "object"'),
    (one(inputSchema={"type": "array"}), 'inputSchema must have "type": "object"'),
    (one(inputSchema=OBJECT | {"properties": []}), "inputSchema.properties cannot be []"),
    (one(inputSchema=OBJECT | {"properties": {"a": "string"}}), 'properties.a cannot be "string"'),
    (one(inputSchema=OBJECT | {"properties": {"a": True}}), "properties.a cannot be true"),
    (one(inputSchema=OBJECT | {"required": "a"}), 'inputSchema.required cannot be "a"'),
    (one(name=...), "tool number 1: needs a name"),
    (one(name=7), "tool number 1: needs a name"),
    (one(description=None), "description cannot be null"),
    (one(description=["a"]), 'description cannot be ["a"]'),
    (one(annotations={"readOnlyHint": "yes"}), 'annotations.readOnlyHint cannot be "yes"'),
    (one(outputSchema={"type": "array"}), 'outputSchema must have "type": "object"'),
    (one(outputSchema=None), 'outputSchema must have "type": "object"'),
    (one(outputSchema=OBJECT | {"properties": {"a": {"type": "str"}}}), "no valid JSON Schema"),
    (one(outputSchema=OBJECT | {"properties": {"a": {"$ref": "#/$defs/A"}}}), "leads nowhere"),
    (one(outputSchema=OBJECT | {"properties": {"enum": {"$ref": "#/A"}}}), "leads nowhere"),
    (one(outputSchema=OBJECT | {"properties": {"a": {"$ref": "other.json"}}}), "leads nowhere"),
    ({"page": {}}, "no array `tools`"),
    ({"page": {"tools": ["t"]}}, "an entry is no object"),
    ({"page": {"tools": [], "nextCursor": None}}, "nextCursor must be a string"),
    ({"handshake": {"serverInfo": {"name": "s"}}}, "serverInfo.version must be a string"),
    ({"handshake": {"instructions": None}}, "instructions must be a string"),
    ({"handshake": {"capabilities": {"tools": True}}}, "capabilities.tools must be an object"),
]
# The SDKs take these, and leave it to the host or its model to refuse them.
REFUSED_BY_HOSTS = [
    ({"tools": one()["tools"] * 2}, "tool 't': is listed 2 times"),
    (one(name="read file"), "some hosts take only names"),
    (one(name="x" * 65), "some hosts take only names"),
    (one(inputSchema=OBJECT | {"properties": {"a": {"type": "str"}}}), "at properties.a.type"),
    (one(inputSchema=OBJECT | {"properties": {"a": {"items": [{}]}}}), "at properties.a.items"),
]
SOUND = [
    one(),
    one(title="T", annotations={"readOnlyHint": True}, _meta={"a": 1}, more=None),
    one(outputSchema=OBJECT | {"$id": "out", "properties": {"a": {"pattern": r"^\p{L}+$"}}}),
    one(outputSchema=OBJECT | {"properties": {"a": {"$ref": "#"}}}),
    one(inputSchema=OBJECT | {"properties": {"a": {"$ref": "#b"}, "b": {"$anchor": "b"}}}),
    one(
        inputSchema={
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "object",
            "properties": {"a": {"items": [{}]}, "b": {"$ref": "#/properties/a"}},
        }
    ),
]


def faults_in(offer):
    handshake = {"capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    page = json.dumps(offer.get("page", {"tools": offer.get("tools", [])}))
    return [
        *offer_faults.in_handshake(handshake | offer.get("handshake", {})),
        *offer_faults.in_page("tools/list", page),
        *offer_faults.in_list("tools/list", jsontext.elements(json.dumps(offer.get("tools", [])))),
    ]


@pytest.mark.parametrize(
    ("offer", "words"),
    [
        *REFUSED,
        *REFUSED_BY_HOSTS,
        (one(inputSchema=OBJECT | {"default": float("nan")}), "NaN is not JSON"),
        (one(description="\ud800"), "description cannot be"),
    ],
)
def test_a_fault_is_named(offer, words):
    assert words in "\n".join(faults_in(offer))


@pytest.mark.parametrize("offer", SOUND)
def test_a_sound_list_passes(offer):
    assert faults_in(offer) == []


def offering(mcpd, name, offer):
    (file := mcpd.folder / f"{name}.json").write_text(json.dumps(offer))
    return [sys.executable, str(SERVERS / "changing.py"), str(file)]


def test_check_reports_faults_and_costs_by_member_and_calls_no_tool(mcpd):
    offer = one(name="a\nb") | {"noise": "Listening...", "handshake": {"instructions": "Hello."}}
    mcpd("new", "bad", "--", *offering(mcpd, "bad", offer))
    mcpd("new", "good", "--", *DEMO)
    assert mcpd("check", "good").stderr == "no faults found\n"
    bad, good = mcpd.json("check", "@all", "--json", status=1)["servers"]
    assert [fault.partition(":")[0] for fault in bad["faults"]] == [r"tool 'a\nb'", "stdout"]
    assert bad["costs"]["instructions"] == {"count": 1, "bytes": 6, "tokens": 2}
    assert bad["costs"]["tools"]["bytes"] == len('{"name":"a\\nb","inputSchema":{"type":"object"}}')
    assert (good["faults"], good["costs"]["tools"]["count"]) == ([], 3)
    lines = mcpd("check", "@all", status=1).stdout.splitlines()
    assert lines[1].startswith("FAULT  bad: stdout: has 1 line") and lines[-1].startswith("total")
    assert not (mcpd.folder / "bad.json.calls").exists()

    offering(mcpd, "bad", one())
    mcpd("restart", "bad")
    mcpd("check", "bad")
    mcpd("stop", "bad")
    mcpd("check", "bad", status=3)
    assert "FAULT  bad: bad is stopped" in mcpd("check", "@all", status=1).stdout
    mcpd("check", "nobody", status=2)


def test_an_output_schema_that_may_not_compile_gets_a_hint(mcpd):
    parts = {"pattern": "(?P<a>x)"}, {"nullable": True}, {"type": "string", "pattern": "^a+$"}
    offers = [
        one(name=f"t{number}", outputSchema=OBJECT | {"properties": {"a": part}})
        for number, part in enumerate(parts)
    ]
    mcpd("new", "s", "--", *offering(mcpd, "s", {"tools": [each["tools"][0] for each in offers]}))
    first, second = mcpd.json("check", "s", "--json")["servers"][0]["hints"]
    assert "'t0'" in first and "the pattern in" in first
    assert "'t1'" in second and "the nullable in" in second
    assert f"hint   s: {first}" in mcpd("check", "s").stdout


def test_the_tools_that_a_pin_withholds_are_judged_and_compared(mcpd):
    settings = ("--set", "pin=true", "--set", 'deny_tools=["denied*"]')
    mcpd("add", "s", *settings, "--", *offering(mcpd, "s", one()))
    mcpd("diff", "s")
    (before := mcpd.folder / "before.json").write_text(mcpd("tools", "s", "--json").stdout)
    offers = one(description="new"), one(name="a b"), one(name="denied too")
    offering(mcpd, "s", {"tools": [offer["tools"][0] for offer in offers]})
    mcpd("restart", "s")
    (report,) = mcpd.json("check", "s", "--json", status=1)["servers"]
    assert [fault.partition(":")[0] for fault in report["faults"]] == ["tool 'a b'"]
    changes = mcpd.json("diff", "s", before, "--breaking", "--json")
    assert sorted(change["tool"] for change in changes) == ["a b", "t"]
    assert mcpd.json("tools", "s", "--json") == []


def test_a_groups_withheld_tools_are_compared_under_the_groups_names(mcpd):
    mcpd("add", "s", "--set", "pin=true", "--", *offering(mcpd, "s", one()))
    (mcpd.home / "config.toml").write_text('[groups.g]\nservers = ["s"]\ndeny_tools = ["*denied"]')
    mcpd("reload")
    mcpd("diff", "s")
    (before := mcpd.folder / "before.json").write_text(mcpd("tools", "@g", "--json").stdout)
    offers = one(description="new"), one(name="a b"), one(name="denied")
    offering(mcpd, "s", {"tools": [offer["tools"][0] for offer in offers]})
    mcpd("restart", "s")
    changes = mcpd.json("diff", "@g", before, "--breaking", "--json")
    assert sorted(change["tool"] for change in changes) == ["s__a_b", "s__t"]
    mcpd("stop", "s")
    assert "left out s" in mcpd("diff", "@g", before, status=1).stderr


@pytest.mark.slow
def test_check_agrees_with_the_official_sdks(mcpd):
    offers = [offer for offer, _ in REFUSED] + SOUND
    commands = [offering(mcpd, f"s{number}", offer) for number, offer in enumerate(offers)]
    scripts, env = ROOT / "tests" / "sdk_clients", {"NODE_PATH": outside("node/node_modules")}
    python, typescript = (
        json_lines(
            subprocess.check_output(
                [*program, *map(json.dumps, commands)], env=mcpd.env | env, text=True
            )
        )
        for program in (
            [sys.executable, scripts / "list_verdicts.py"],
            ["node", scripts / "list_verdicts.cjs"],
        )
    )
    mcpd.configure(**{f"s{n}": {"command": command} for n, command in enumerate(commands)})
    passed = [mcpd("check", f"s{n}", status=None).returncode for n in range(len(offers))]
    print(f"of {len(REFUSED)}, Python refuses {python.count(False)}, TS {typescript.count(False)}")
    assert [both == (True, True) for both in zip(python, typescript, strict=True)] == [
        offer in SOUND for offer in offers
    ]
    assert passed == [0 if offer in SOUND else 1 for offer in offers]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_real_servers_pass_and_raise_no_alarm_over_twenty_restarts(mcpd):
    commands = {
        "everything": everything(),
        "files": [outside("node/node_modules/.bin/mcp-server-filesystem"), str(mcpd.folder)],
        "memory": [outside("node/node_modules/.bin/mcp-server-memory")],
        "git": [outside("sdk-1.30/bin/mcp-server-git")],
        "time": time_server(),
        "models": [sys.executable, str(SERVERS / "pydantic_models.py")],
    }
    for name, command in commands.items():
        mcpd("add", name, "--set", "pin=true", "--", *command)
        mcpd("check", name)
        for _ in range(20):
            mcpd("restart", name)
            mcpd("diff", name)
        assert "changed" not in mcpd("logs", name).stdout
        mcpd("stop", name)
