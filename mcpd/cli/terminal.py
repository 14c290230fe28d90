"""Progress bars and questions, for a person at a terminal."""

import os
import sys
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mcpd.cli import output, tables
from mcpd.core import arguments, jsontext
from mcpd.core.errors import McpdError


class ProgressBar:
    def __init__(self) -> None:
        self._progress = Progress(
            *(BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
            TextColumn("{task.description}", markup=False),
            console=Console(
                stderr=True, color_system=None if os.environ.get("NO_COLOR") else "auto"
            ),
            transient=True,
        )
        self._task = self._progress.add_task("", total=None)
        self._progress.start()

    def update(self, params: dict[str, Any]) -> None:
        done, total = (
            value if isinstance(value, int | float) else None
            for value in map(params.get, ("progress", "total"))
        )
        description = tables.cell(params.get("message") or ("" if total else done))
        self._progress.update(
            self._task, completed=done, total=total, description=description, refresh=True
        )

    def close(self) -> None:
        self._progress.stop()


def _read(prompt: str) -> str:
    output.write(prompt, output.STDERR)
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    return line.decode("utf-8", "replace").rstrip("\r\n")


def ask(question: dict[str, Any]) -> dict[str, object]:
    """The result of an `elicitation/create`."""
    schema = question.get("requestedSchema")
    required = schema.get("required", []) if isinstance(schema, dict) else []
    fields = {
        name: field
        for name, field in arguments.properties(schema).items()
        if isinstance(field, dict)
    }
    output.note(f"{question.get('message')}\n(Ctrl-D declines)")
    try:
        if not fields and _read("Accept? [y/N] ").strip().lower() not in ("y", "yes"):
            return {"action": "decline"}
        values = {
            name: _ask_field(name, field, schema, name in required)
            for name, field in fields.items()
        }
    except EOFError:
        output.note("")
        return {"action": "decline"}
    return {
        "action": "accept",
        "content": {name: value for name, value in values.items() if value is not None},
    }


def _ask_field(name: str, field: dict[str, Any], schema: object, required: bool) -> object:
    choices = arguments.choices(field, schema)
    hint = "/".join(map(str, choices)) or "/".join(arguments.types(field, schema))
    if "default" in field:
        hint += f", default {jsontext.dumps(field['default'])}"
    elif not required:
        hint += ", optional"
    if description := field.get("description"):
        output.note(f"  {description}")
    while True:
        text = _read(f"{field.get('title', name)} ({hint}): ")
        if not text and ("default" in field or not required):
            return field.get("default")
        try:
            if not text or (choices and text not in map(str, choices)):
                raise McpdError(
                    f"{name} must be one of {hint}" if choices else f"{name} is required"
                )
            return arguments.typed(name, text, schema)
        except McpdError as error:
            output.note(f"  {error}")
