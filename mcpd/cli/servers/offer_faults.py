"""What strict hosts and the official SDKs refuse in a server's handshake and lists, for `check`.

The SDKs' rules for an entry are those by which a group mends its members' entries: whatever a group
would have to mend is a fault here.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mcpd.core.groups.lists import entries, output_schema
from mcpd.schemas import changes, validity
from mcpd.wire import jsontext
from mcpd.wire.protocol import LISTS

_NAME_FOR_HOSTS = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CAPABILITIES = ("tools", "prompts", "resources", "logging", "completions", "experimental", "tasks")
_NOUNS = {"tools": "tool", "prompts": "prompt", "resources": "resource"}
_REFUSED = "an SDK refuses the whole list for that"


def in_handshake(result: dict[str, Any]) -> Iterator[str]:
    info, capabilities = result.get("serverInfo"), result.get("capabilities")
    for key in ("name", "version"):
        if not isinstance(info, dict) or not isinstance(info.get(key), str):
            yield f"handshake: serverInfo.{key} must be a string"
    if not isinstance(result.get("instructions", ""), str):
        yield "handshake: instructions must be a string, or left out"
    if not isinstance(capabilities, dict):
        yield "handshake: capabilities must be an object"
        return
    for name in _CAPABILITIES:
        features = capabilities.get(name, {})
        if not isinstance(features, dict):
            yield f"handshake: capabilities.{name} must be an object, or left out"
        elif not all(type(features.get(key, True)) is bool for key in ("listChanged", "subscribe")):
            yield f"handshake: the flags of capabilities.{name} must be true or false"


def in_page(method: str, page: str) -> Iterator[str]:
    key = LISTS[method][1]
    items, cursor = jsontext.member(page, key), jsontext.member(page, "nextCursor")
    if not items.startswith("["):
        yield f"{method}: the result has no array `{key}`"
    elif not all(item.startswith("{") for item in jsontext.elements(items)):
        yield f"{method}: an entry is no object; {_REFUSED}"
    if cursor and not cursor.startswith('"'):
        yield f"{method}: nextCursor must be a string, or left out; {_REFUSED}"


def in_list(method: str, items: list[jsontext.Verbatim]) -> Iterator[str]:
    noun = _NOUNS.get(LISTS[method][1], "template")
    names: Counter[str] = Counter()
    for number, item in enumerate(items, 1):
        entry = jsontext.loads(item)
        name = entry.get({"resource": "uri", "template": "uriTemplate"}.get(noun, "name"))
        subject = f"{noun} number {number}"
        if isinstance(name, str):
            subject = f"{noun} {name[:80]!r}"
            names[subject] += 1
        faults = [*_in_entry(method, item), *(_in_tool(entry) if noun == "tool" else ())]
        yield from (f"{subject}: {fault}" for fault in faults)
    for subject, count in names.items():
        if count > 1:
            yield f"{subject}: is listed {count} times"


def _in_entry(method: str, item: str) -> Iterator[str]:
    try:
        jsontext.check(item)
        item.encode()
    except jsontext.BadJson as bad:
        yield f"{bad}; {_REFUSED}"
        return
    # A group drops an output schema on mere doubt, so `_in_tool` judges that one.
    entry = {key: value for key, value in jsontext.members(item).items() if key != "outputSchema"}
    mended = entries.repaired(method, jsontext.encode(entry))
    if mended is None:
        needed = {"tools/list": "an inputSchema object", "resources/list": "a uri"}
        needed["resources/templates/list"] = "a uriTemplate"
        yield f"needs {' and '.join(filter(None, ['a name', needed.get(method)]))}; {_REFUSED}"
        return
    given = jsontext.loads(jsontext.dumps(entry))
    for place, value, _ in changes.unequal_parts("", given, jsontext.loads(str(mended, "utf-8"))):
        if place == "inputSchema.type":
            yield f'inputSchema must have "type": "object"; {_REFUSED}'
        else:
            yield f"{place} cannot be {changes.shown(value)[:80]}; {_REFUSED}"


def _in_tool(tool: dict[str, Any]) -> Iterator[str]:
    if isinstance(tool.get("name"), str) and not _NAME_FOR_HOSTS.fullmatch(tool["name"]):
        yield "some hosts take only names of up to 64 letters, digits, '_' and '-'"
    output = tool.get("outputSchema", {"type": "object"})
    if not isinstance(output, dict) or output.get("type") != "object":
        yield f'outputSchema must have "type": "object", or be left out; {_REFUSED}'
    for key in ("inputSchema", "outputSchema"):
        if isinstance(tool.get(key), dict):
            yield from (f"{key} {fault}" for fault in validity.faults_in(tool[key]))


def doubts(tools: list[jsontext.Verbatim]) -> Iterator[str]:
    """Only JavaScript can tell whether these compile, so they count as no fault."""
    for tool in map(jsontext.loads, tools):
        schema = tool.get("outputSchema")
        if isinstance(schema, dict) and (keyword := output_schema.doubtful_keyword(schema)):
            yield (
                f"tool {str(tool.get('name'))[:80]!r}: the TypeScript SDK may refuse the whole "
                f"list for the {keyword} in its outputSchema, so a group leaves that schema out"
            )


def in_log(log: str) -> Iterator[str]:
    """Looks at what the server has written to stdout since its last start."""
    last_run = re.split(r"(?m)^\S+ mcpd: started\b", log)[-1]
    if noise := re.findall(r"(?m)^\S+ stdout: (.*)", last_run):
        lines = f"{len(noise)} line{'s' * (len(noise) > 1)}"
        yield f"stdout: has {lines} that MCP does not allow, such as {noise[0][:80]!r}; use stderr"
