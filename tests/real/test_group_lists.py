"""The official SDKs accept a group's lists, whatever one of its members lists."""

import itertools
import json
import subprocess
import sys

import anyio
import mcp
import pytest
from support import MCPD, PATIENCE, ROOT, SERVERS, outside

from mcpd.core.groups.lists.entries import repaired

ODD = [None, True, False, 7, -1.5, "", "odd", [], [None], ["x"], {}, {"x": None}, {"x": 1}]
ODD += [float("nan"), float("inf"), "\ud800"]
ICON = {"src": "data:,", "mimeType": "image/png", "sizes": ["any"], "theme": "dark"}
COMMON = {"title": "T", "description": "D", "icons": [ICON], "_meta": {"k": 1}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
NOTES = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-31T10:00:00+01:00"}
HINTS = {"title": "T", "readOnlyHint": True, "destructiveHint": False, "openWorldHint": True}
SOUND = {
    "tools/list": {
        "inputSchema": SCHEMA,
        "outputSchema": SCHEMA,
        "annotations": HINTS,
        "execution": {"taskSupport": "forbidden"},
    },
    "prompts/list": {"arguments": [{"name": "a", "description": "D", "required": True}]},
    "resources/list": {"mimeType": "text/plain", "size": 1, "annotations": NOTES},
    "resources/templates/list": {"mimeType": "text/plain", "annotations": NOTES},
}
KEYWORDS = """type enum const required properties patternProperties additionalProperties items
    additionalItems contains propertyNames dependencies allOf anyOf oneOf not if then pattern format
    minimum exclusiveMaximum multipleOf maxLength minItems maxProperties uniqueItems nullable id $id
    $ref $defs definitions $anchor $async $schema $comment formatMinimum discriminator"""
PATTERNS = r"( (?P<x>a) (?i)a \Z \_ \- a{ a{,3} a*+ ] [\w-a] [b-a] (?=a)* \p{Nope} \1 * ^[a-z\-]+$"
REFERENCES = ["#", "#/$defs/gone", "#/properties/a", "#/required", "https://example.com/s", "#x"]


def spoiled(value):
    """The value, with each of its parts replaced in turn by each odd value."""
    yield from ODD
    if isinstance(value, dict):
        for key in value:
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: part} for part in spoiled(value[key]))
    elif isinstance(value, list):
        yield from ([part] for part in spoiled(value[0]))


def odd_output_schemas():
    pairs = list(itertools.product(KEYWORDS.split(), ODD))
    pairs += [("pattern", each) for each in PATTERNS.split()] + [("$ref", r) for r in REFERENCES]
    for keyword, value in pairs:
        yield {"type": "object", keyword: value}
        for typed in ({}, {"type": "string"}):
            yield SCHEMA | {"properties": {"a": typed | {keyword: value}}}


def entries(method, prefix, bodies):
    key = {"resources/list": "uri", "resources/templates/list": "uriTemplate"}.get(method, "name")
    for number, body in enumerate(bodies):
        identity = {"name": f"{prefix}{number}"}
        if key != "name":
            identity[key] = f"{prefix}://{number}"
        yield body | identity if isinstance(body, dict) else body


@pytest.fixture
def odd_group(mcpd):
    """Returns how many of the odd member's tools have what identifies a tool."""
    good = {method: list(entries(method, "good", [COMMON | SOUND[method]])) for method in SOUND}
    odd = {method: list(spoiled(COMMON | SOUND[method])) for method in SOUND}
    odd["tools/list"] += [{"inputSchema": {}, "outputSchema": s} for s in odd_output_schemas()]
    odd["resources/list"] += [{"annotations": {"lastModified": "2026-02-30T00:00:00Z"}}]
    odd = {method: list(entries(method, "odd", bodies)) for method, bodies in odd.items()}
    servers = {}
    for name, lists in (("good", good), ("odd", odd)):
        (mcpd.folder / name).write_text(json.dumps(lists))
        command = [sys.executable, str(SERVERS / "listed.py"), str(mcpd.folder / name)]
        servers[name] = {"command": command}
    mcpd.configure(**servers)
    mcpd("wait", *servers)
    tools = [each for each in odd["tools/list"] if isinstance(each, dict)]
    return sum(isinstance(tool.get("inputSchema"), dict) for tool in tools)


@pytest.mark.slow
def test_a_typescript_client_takes_the_lists(mcpd, odd_group):
    script = ROOT / "tests" / "sdk_clients" / "typescript_lists.cjs"
    env = mcpd.env | {"NODE_PATH": outside("node/node_modules")}

    def lists_of(*server):
        command = ["node", script, *server]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)

    (mcpd.folder / "alone").write_text('[{"name": "t", "inputSchema": {}}]')
    assert (
        "inputSchema"
        in lists_of(sys.executable, SERVERS / "listed.py", mcpd.folder / "alone").stderr
    )
    done = lists_of(MCPD, "connect", "@all")
    assert not done.returncode, done.stderr[-2000:]
    tools, prompts, resources, templates = json.loads(done.stdout)
    assert (len(tools), tools[0], prompts[0]) == (odd_group + 1, "good__good0", "good__good0")
    assert resources[0] == templates[0] == "good0" and min(len(resources), len(templates)) > 100


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_a_python_client_takes_the_lists(mcpd, odd_group, mode):
    async def main():
        server = mcp.StdioServerParameters(command=MCPD, args=["connect", "@all"], env=mcpd.env)
        async with mcp.Client(server, mode=mode) as client:
            assert len((await client.list_tools()).tools) == odd_group + 1
            assert (await client.list_prompts()).prompts[0].name == "good__good0"
            assert (await client.list_resources()).resources[0].name == "good0"
            assert (await client.list_resource_templates()).resource_templates[0].name == "good0"

    anyio.run(main)


@pytest.mark.parametrize(
    ("listed", "passed_on"),
    [
        ({"inputSchema": {}}, {"inputSchema": {"type": "object"}}),
        (
            {"inputSchema": SCHEMA | {"properties": {"a": True, "b": False}}, "description": None},
            {"inputSchema": SCHEMA | {"properties": {"a": {}, "b": {"not": {}}}}},
        ),
        ({"inputSchema": SCHEMA, "outputSchema": {"type": "array"}}, {"inputSchema": SCHEMA}),
        (
            {"inputSchema": SCHEMA, "outputSchema": SCHEMA | {"$ref": "#/x"}},
            {"inputSchema": SCHEMA},
        ),
        ({"inputSchema": SCHEMA | {"default": float("nan")}}, {"inputSchema": SCHEMA}),
    ],
)
def test_a_tool_loses_only_what_a_host_would_refuse(listed, passed_on):
    tool = json.dumps({"name": "t"} | listed).encode()
    assert json.loads(repaired("tools/list", tool)) == {"name": "t"} | passed_on


def test_a_sound_entry_is_passed_on_as_it_is():
    for method, body in SOUND.items():
        entry = json.dumps(next(entries(method, "x", [COMMON | body]))).encode()
        assert repaired(method, entry) is entry
    modern = b'{"name":"t", "inputSchema":{"type":"object"}, "outputSchema":{"type":"array"}}'
    assert repaired("tools/list", modern, modern=True) is modern
    address = {"type": "string", "pattern": r"^(?!\.)(?:[\w+\-.]*)@([a-z]+\.)+[a-z]{2,}$"}
    schema = SCHEMA | {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": address}}
    tool = json.dumps({"name": "t", "inputSchema": SCHEMA, "outputSchema": schema}).encode()
    assert repaired("tools/list", tool) is tool
