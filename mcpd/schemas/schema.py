"""Reads a JSON Schema as a server wrote it, however odd. Nothing is validated or fetched here.

A schema is spread over `$ref`, `allOf`, `anyOf` and `oneOf`. A `Schema` gathers all those parts, so
that it can say what a value may be. Its `variants` take the alternatives apart again.

This module imports nothing, since `mcpd tools` loads it.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Part = dict[str, Any]

MAX_PARTS = 1000
MAX_VARIANTS = 200
MAX_EFFORT = 300_000

_ALTERNATIVES = ("anyOf", "oneOf")
_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


class _Document:
    """What the parts of one schema share: the root that references point into, and a count."""

    def __init__(self, root: object) -> None:
        self.root = root
        self.effort = 0  # the nodes that have been looked at


class Schema:
    def __init__(self, node: object, document: _Document, *, is_variant: bool = False) -> None:
        self._node = node
        self._document = document
        self._is_variant = is_variant
        combiners = ("allOf",) if is_variant else (*_ALTERNATIVES, "allOf")
        self.parts = _gather(node, document, combiners)

    @classmethod
    def of(cls, root: object) -> "Schema":
        return cls(root, _Document(root))

    @property
    def is_exhausted(self) -> bool:
        """References can make a small schema endless to walk, so whoever walks one asks this."""
        return self._document.effort > MAX_EFFORT

    def values_of(self, keyword: str) -> "list[Any]":
        return [part[keyword] for part in self.parts if keyword in part]

    def text_of(self, keyword: str) -> str:
        return next((value for value in self.values_of(keyword) if isinstance(value, str)), "")

    def choices(self) -> "list[Any]":
        """The values that `enum` and `const` name."""
        found = []
        for part in self.parts:
            found += [part["const"]] if "const" in part else _listed(part, "enum")
        self._document.effort += len(found) // 20  # values cost less than nodes
        return found

    def types(self) -> list[str]:
        """The names of the types that a value may have. With none, any value fits."""
        names = [name for part in self.parts for name in _declared_types(part)]
        names += [
            _TYPE_NAMES.get(kind, "null") for kind in dict.fromkeys(map(type, self.choices()))
        ]
        if not names and self.values_of("properties"):
            return ["object"]
        if not names and self.values_of("items"):
            return ["array"]
        return list(dict.fromkeys(names))

    def takes_any_text(self) -> bool:
        return any(
            "string" in _declared_types(part) and "enum" not in part and "const" not in part
            for part in self.parts
        )

    def unresolved_reference(self) -> str:
        """A `$ref` that leads outside the schema, or nowhere."""
        for reference in self.values_of("$ref"):
            if _resolve(reference, self._document.root) is None:
                return str(reference)
        return ""

    # Objects

    def _property_tables(self) -> "list[Part]":
        return [table for table in self.values_of("properties") if isinstance(table, dict)]

    def names(self) -> list[str]:
        """The properties that the schema lists."""
        return list(dict.fromkeys(name for table in self._property_tables() for name in table))

    def lists(self, name: str) -> bool:
        return any(name in table for table in self._property_tables())

    def required(self) -> list[str]:
        names = [name for part in self.parts for name in _listed(part, "required")]
        for table in self._property_tables():
            for name, node in table.items():
                # Draft 3 put the keyword on the property, and some servers still do.
                if isinstance(node, dict) and node.get("required") is True:
                    names.append(name)
        return list(dict.fromkeys(name for name in names if isinstance(name, str)))

    def always_required(self) -> set[str]:
        """The properties that every alternative requires, where `required` has those of any."""
        objects = [variant for variant in self.variants() if variant.names()]
        if not objects:
            return set()
        return set.intersection(*(set(variant.required()) for variant in objects))

    def member(self, name: str) -> "Schema":
        if self.lists(name):
            return self._joined([table[name] for table in self._property_tables() if name in table])
        return self.other_members()

    def other_members(self) -> "Schema":
        return self._joined(self.values_of("additionalProperties"))

    def provides_for_more(self) -> bool:
        """Whether the schema's author expects properties that are not listed."""
        if self.unresolved_reference() or self.values_of("patternProperties"):
            return True
        stated = self.values_of("additionalProperties") + self.values_of("unevaluatedProperties")
        if stated:
            return any(value is not False for value in stated)
        return not self._property_tables()

    # Arrays

    def leading_items(self) -> int:
        """How many places of a tuple have a schema of their own."""
        return max((len(_leading(part)) for part in self.parts), default=0)

    def item(self, index: int) -> "Schema":
        nodes = []
        for part in self.parts:
            leading = _leading(part)
            nodes.append(leading[index] if index < len(leading) else part.get("items"))
        return self._joined(nodes)

    def _joined(self, nodes: list[object]) -> "Schema":
        nodes = [node for node in nodes if isinstance(node, dict)]
        if len(nodes) > 1:
            return Schema({"allOf" if self._is_variant else "anyOf": nodes}, self._document)
        return Schema(nodes[0] if nodes else None, self._document)

    # Alternatives

    def variants(self) -> "list[Schema]":
        """One schema for each way of choosing among the alternatives. All its parts hold."""
        found = []
        # Each entry has the nodes chosen so far, and the ids of the lists they were chosen from.
        unfinished: list[tuple[list[object], set[int]]] = [([self._node], set())]
        for _ in range(MAX_VARIANTS):
            if not unfinished:
                break
            chosen, decided = unfinished.pop()
            variant = Schema({"allOf": chosen}, self._document, is_variant=True)
            options = variant._undecided(decided)
            if not options:
                found.append(variant)
            decided = decided | {id(options)}
            for option in reversed(options[:MAX_VARIANTS]):
                unfinished.append(([*chosen, option], decided))
        return found or [self]

    def _undecided(self, decided: set[int]) -> list[object]:
        for part in self.parts:
            for keyword in _ALTERNATIVES:
                options = _listed(part, keyword)
                if options and id(options) not in decided:
                    return options
        return []

    def identity(self) -> tuple[int, ...]:
        """Equal for two schemas that describe their contents with the same definitions."""
        keywords = ("properties", "items", "prefixItems", "additionalProperties")
        return tuple(id(part) for part in self.parts if any(key in part for key in keywords))


def _listed(part: "Part", keyword: str) -> "list[Any]":
    value = part.get(keyword)
    return value if isinstance(value, list) else []


def _declared_types(part: "Part") -> list[str]:
    return [name for name in _listed(part, "type") or [part.get("type")] if isinstance(name, str)]


def _leading(part: "Part") -> list[object]:
    return _listed(part, "prefixItems") or _listed(part, "items")


def _gather(node: object, document: _Document, combiners: tuple[str, ...]) -> "list[Part]":
    """The node, and all that it refers to or is combined from. References may form a circle."""
    found: dict[int, Part] = {}
    reached = [node]
    for current in reached:  # the list grows as it is walked
        if len(found) == MAX_PARTS:
            break
        if isinstance(current, dict) and id(current) not in found:
            found[id(current)] = current
            if "$ref" in current:
                reached.append(_resolve(current["$ref"], document.root))
            for keyword in combiners:
                reached += _listed(current, keyword)
    document.effort += len(reached)
    return list(found.values())


def _resolve(reference: object, root: object) -> object:
    """What a JSON Pointer into the same schema points at, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    if "%" in reference:
        from urllib.parse import unquote

        reference = unquote(reference)
    node = root
    for step in reference.split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        if isinstance(node, dict):
            node = node.get(step)
        elif isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return node
