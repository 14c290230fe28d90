"""A tool's arguments on one line, like `edit(path: string, edits: [{old: string}], dry?: boolean)`.

`mcpd tools` and `mcpd find` load this module, so it imports next to nothing.
"""

from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_LENGTH = 240
MAX_DEPTH = 4
MAX_CHOICES = 6


def signature(tool: "dict[str, Any]") -> str:
    return f"{tool.get('name')}{parameters(tool)}"


def parameters(tool: "dict[str, Any]") -> str:
    """The part in brackets. Nested shapes give way, the deepest first, until the line fits."""
    for depth in range(MAX_DEPTH, -1, -1):
        writer = _SignatureWriter()
        text = writer.members(Schema.of(tool.get("inputSchema")), depth)
        if len(text) <= MAX_LENGTH and not writer.is_full:
            return f"({text})"
    return f"({text[:MAX_LENGTH].rpartition(', ')[0]}, ...)"


class _SignatureWriter:
    """Stops writing once the line is too long anyway, so that a huge schema costs little."""

    def __init__(self) -> None:
        self._room = MAX_LENGTH
        self._enclosing: list[tuple[int, ...]] = []

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def members(self, schema: Schema, depth: int) -> str:
        required = schema.always_required()
        texts: list[str] = []
        self._enclosing.append(schema.identity())
        for name in sorted(schema.names(), key=lambda name: name not in required):
            if self.is_full or schema.is_exhausted:
                texts.append("...")
                break
            self._room -= len(name) + len(": , ")
            mark = "" if name in required else "?"
            texts.append(f"{name}{mark}: {self._shape(schema.member(name), depth)}")
        self._enclosing.pop()
        return ", ".join(texts)

    def _shape(self, schema: Schema, depth: int) -> str:
        types, choices = schema.types(), schema.choices()
        if 0 < len(choices) <= MAX_CHOICES:
            texts = [jsontext.dumps(choice) for choice in choices]
            for variant in schema.variants():
                if not variant.choices():
                    texts += [name for name in variant.types() if name != "null"]
            return "|".join(dict.fromkeys(texts))
        # The type null says little more about an argument than the question mark does.
        types = [name for name in types if name != "null"] or types
        return "|".join(self._of_type(schema, name, depth) for name in types) or "any"

    def _of_type(self, schema: Schema, name: str, depth: int) -> str:
        if not depth or schema.is_exhausted or schema.identity() in self._enclosing:
            return name
        if name == "array" and not schema.leading_items():
            return f"[{self._shape(schema.item(0), depth - 1)}]"
        if name == "object" and schema.names():
            return f"{{{self.members(schema, depth - 1)}}}"
        return name
