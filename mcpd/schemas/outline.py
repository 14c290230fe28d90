"""The whole shape of a schema as indented lines, one for each property."""

from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext

MAX_LINES = 5000
MAX_DEPTH = 20
MAX_CHOICES = 100

_CONSTRAINTS = (
    *("default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems"),
    *("uniqueItems", "deprecated"),
)
# Zod states these bounds for every integer, and they tell a reader nothing.
_SAFE_INTEGERS = (2**53 - 1, 1 - 2**53)


def outline(root: object) -> list[str]:
    """Each definition is spelled out once, so a recursive schema ends and a large one is quick."""
    schema, writer = Schema.of(root), _OutlineWriter()
    if schema.types() not in ([], ["object"]) or schema.unresolved_reference():
        writer.lines.append(_label(schema))
    writer.contents(schema, "the whole", 0)
    if writer.is_cut:
        writer.lines.append("... and more, which --json shows")
    return writer.lines


class _OutlineWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.is_cut = False
        self._shown: dict[tuple[int, ...], str] = {}  # the place where each definition stands

    def _add(self, depth: int, text: str) -> None:
        self.lines.append("  " * depth + " ".join(text.split()))

    def _has_room(self, schema: Schema, depth: int) -> bool:
        has_room = len(self.lines) < MAX_LINES and depth < MAX_DEPTH and not schema.is_exhausted
        self.is_cut |= not has_room
        return has_room

    def contents(self, schema: Schema, place: str, depth: int) -> None:
        """What the objects and arrays that it allows hold."""
        variants = [variant for variant in schema.variants() if variant.identity()]
        if len(variants) == 1:
            self._variant(variants[0], place, depth)
            return
        for number, variant in enumerate(variants, 1):
            if self._has_room(schema, depth):
                self._add(depth, f"{'either' if number == 1 else 'or'} {_label(variant)}")
                self._variant(variant, f"{place} (form {number})", depth + 1)

    def _variant(self, schema: Schema, place: str, depth: int) -> None:
        if schema.identity() in self._shown:
            if _has_lines(schema):
                self._add(depth, f"as in {self._shown[schema.identity()]}")
            return
        self._shown[schema.identity()] = place
        prefix = f"{place}." if depth else ""
        required = set(schema.required())
        for name in schema.names():
            if not self._has_room(schema, depth):
                return
            self._entry(name, schema.member(name), name in required, prefix + name, depth)
        if schema.other_members().types():
            self._entry("ANY NAME", schema.other_members(), False, f"{prefix}*", depth)
        for index in range(schema.leading_items()):
            self._entry(f"[{index}]", schema.item(index), False, f"{place}[{index}]", depth)
        items = schema.item(schema.leading_items())
        if _constraints(items):
            self._entry("each item", items, False, f"{place}[]", depth)
        elif items.identity() and self._has_room(schema, place.count("[]")):
            self.contents(items, f"{place}[]", depth)

    def _entry(self, name: str, schema: Schema, required: bool, place: str, depth: int) -> None:
        if not self._has_room(schema, depth):
            return
        facts = [_label(schema), *["required"] * required, *_constraints(schema)]
        description = " ".join(schema.text_of("description").split())
        self._add(depth, f"{name} ({', '.join(facts)})")
        if description:
            self.lines[-1] += f"  {description}"
        self.contents(schema, place, depth + 1)


def _has_lines(schema: Schema) -> bool:
    return bool(schema.names() or schema.item(0).identity())


def _constraints(schema: Schema) -> list[str]:
    facts = []
    for keyword in _CONSTRAINTS:
        for value in schema.values_of(keyword)[:1]:
            if value not in _SAFE_INTEGERS:
                facts.append(f"{keyword} {jsontext.dumps(value)}")
    return facts


def _label(schema: Schema, levels: int = 2) -> str:
    """The types or the values that it allows, like `array of string or null`."""
    if reference := schema.unresolved_reference():
        return f"defined at {reference}, which is not fetched"
    choices = schema.choices()
    texts = [jsontext.dumps(choice) for choice in choices[:MAX_CHOICES]]
    if len(choices) > MAX_CHOICES:
        texts.append(f"{len(choices) - MAX_CHOICES:,} more")
    for variant in schema.variants():
        if variant.choices():
            continue
        for name in variant.types():
            items = variant.item(0)
            is_list = name == "array" and not variant.leading_items()
            if is_list and levels and not schema.is_exhausted and items.types():
                label = _label(items, levels - 1)
                name = f"array of ({label})" if " or " in label else f"array of {label}"
            texts.append(name)
    return " or ".join(dict.fromkeys(texts)) or "any"
