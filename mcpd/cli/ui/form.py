"""An elicitation as a dialogue, for whatever reads a person's lines."""

from collections.abc import Callable, Generator
from typing import Any

from mcpd.cli.ui import tables
from mcpd.schemas import arguments
from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext
from mcpd.wire.protocol import DECLINED

# Yields each prompt, is sent the line that was typed, and returns the elicitation's result.
Form = Generator[str, str, dict[str, object]]
Say = Callable[[str], None]

_SHORT_BOOLEANS = {"y": "yes", "n": "no"}


def fill(question: dict[str, Any], say: Say) -> Form:
    schema = Schema.of(question.get("requestedSchema"))
    for part in (question.get("message"), question.get("url"), "(Ctrl-D declines)"):
        if part:
            say(str(part))
    if not schema.names():
        line = yield "Accept? [y/N] "
        if line.strip().lower() not in ("y", "yes"):
            return DECLINED
    if question.get("mode") == "url":
        return {"action": "accept"}
    content = {}
    for name in schema.names():
        value = yield from _field(name, schema.member(name), name in schema.required(), say)
        if value is not None:
            content[name] = value
    return {"action": "accept", "content": content}


def _field(name: str, field: Schema, required: bool, say: Say) -> Generator[str, str, object]:
    """Asks until the value fits. Returns None for a field that is left out."""
    choices = [_as_typed(choice) for choice in field.choices()]
    defaults = field.values_of("default")
    hint = _hint(field, choices)
    if defaults:
        hint += f", default {jsontext.dumps(defaults[0])}"
    elif not required:
        hint += ", optional"
    if description := field.text_of("description"):
        say(f"  {description}")
    while True:
        text = yield tables.cell(f"{field.text_of('title') or name} ({hint}):") + " "
        if not text and defaults:
            return defaults[0]
        if not text and not required:
            return None
        if not text:
            say(f"  {name} is required")
        elif choices and text not in choices:
            say(f"  {name} must be one of {', '.join(choices)}")
        else:
            if field.types() == ["boolean"]:
                text = _SHORT_BOOLEANS.get(text.lower(), text)
            try:
                return arguments.typed(name, text, field)
            except arguments.WrongType as error:
                say(f"  {error.fault}")


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def _hint(field: Schema, choices: list[str]) -> str:
    if items := field.item(0).choices():
        return f"some of {jsontext.dumps(items)}"
    if field.types() == ["boolean"] and not choices:
        return "y/n"
    return "/".join(choices or field.types()) or "text"
