"""The next version must read the snapshot that this one writes, so its schema is written down.

`python tests/daemon/test_snapshot_format.py` prints the present schema, in the form of those files.
"""

from pathlib import Path

from msgspec import inspect

from mcpd.daemon.upgrade import snapshot

OPTIONAL = " (has a default)"


def describe(kind, records):
    """Adds the records that the type names to `records`."""
    if isinstance(kind, inspect.Metadata):
        return describe(kind.type, records)
    if hasattr(kind, "fields"):
        if all(kind.cls is not each.cls for each in records):
            records.append(kind)
        tag = getattr(kind, "tag", None)
        return kind.cls.__name__ + (f"({kind.tag_field}={tag})" if tag else "")
    if isinstance(kind, inspect.CustomType):
        return kind.cls.__name__
    if isinstance(kind, inspect.UnionType):
        return " | ".join(sorted(describe(each, records) for each in kind.types))
    if isinstance(kind, inspect.EnumType):
        return " | ".join(sorted(repr(member.value) for member in kind.cls))
    if isinstance(kind, inspect.LiteralType):
        return " | ".join(sorted(map(repr, kind.values)))
    name = type(kind).__name__.removesuffix("Type").lower()
    parts = [getattr(kind, part, None) for part in ("key_type", "value_type", "item_type")]
    parts += getattr(kind, "item_types", ())
    details = ", ".join(describe(part, records) for part in parts if part)
    return f"{name}[{details}]" if details else name


def schema():
    """A line for each field of each record."""
    lines, records = set(), [inspect.type_info(snapshot.DaemonRecord)]
    for record in records:
        by_position = getattr(record, "array_like", issubclass(record.cls, tuple))
        for position, field in enumerate(record.fields):
            key = f"{position}.{field.name}" if by_position else field.encode_name
            line = f"{record.cls.__name__}.{key}: {describe(field.type, records)}"
            lines.add(line if field.required else line + OPTIONAL)
    return lines


def test_the_schema_changes_only_with_the_format_or_by_a_field_with_a_default():
    file = Path(__file__).with_name(f"snapshot_format_{snapshot.FORMAT}.txt")
    written, present = set(file.read_text().splitlines()), schema()
    records = {line.partition(".")[0] for line in written}
    added = present - written
    required = {e for e in added if e.partition(".")[0] in records and not e.endswith(OPTIONAL)}
    cure = "unless only a class was renamed, this takes a new FORMAT and a conversion in `decode`"
    assert not (written - present) | required, cure
    assert not added, f"add these lines to {file.name}"


if __name__ == "__main__":
    print(*sorted(schema()), sep="\n")
