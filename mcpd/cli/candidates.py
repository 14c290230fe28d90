"""What a word may be completed to, in a shell or in `attach`. Nothing here starts a process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mcpd.cli.requests import objects_in
from mcpd.client.connection import ask_if_running, caller
from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

# Whole words, each with what it means.
Candidates = dict[str, str]

ANSWER_TIMEOUT = 2.0  # a hung daemon or server must not hang the Tab key


class Unfinished(str):
    """A candidate that is only the start of a word."""


class Typed(NamedTuple):
    """A line up to the cursor, without its quotes."""

    words: list[str]
    last: str
    quote: str  # the one that is still open

    def rest_of(self, word: str) -> str:
        """What must be typed to make `word` of the last word."""
        rest = word[len(self.last) :]
        if self.quote == "'":
            return rest.replace("'", "'\\''")
        special = '"\\$`' if self.quote else " \"'\\$`!&|;<>()[]{}*?#~^"
        return "".join(f"\\{letter}" if letter in special else letter for letter in rest)


def split(line: str) -> Typed:
    import shlex

    for quote in ("", '"', "'"):
        with suppress(ValueError):
            *words, last = shlex.split(f"{line}_{quote}")  # the mark stands for the cursor
            return Typed(words, last[:-1], quote)
    return Typed([], line, "")


def matching(candidates: Candidates, start: str) -> Candidates:
    return {
        word: meaning
        for word, meaning in candidates.items()
        if word and word.startswith(start) and word.isprintable()
    }


def is_unfinished(word: str) -> bool:
    return isinstance(word, Unfinished) or word.endswith(("=", "/"))


def _ask(method: str, key: str, /, **params: object) -> list[dict[str, Any]] | None:
    """None if no daemon runs."""
    try:
        result = ask_if_running(ANSWER_TIMEOUT, method, **params)
        return None if result is None else list(result[key])
    except (McpdError, OSError):
        return []


def servers() -> Candidates:
    if (found := _ask("servers/list", "servers")) is None:
        from mcpd.cli.servers.offline import listing

        try:
            found = listing()["servers"]
        except McpdError:
            return {}
    return {server["name"]: server["state"] for server in found}


def groups() -> Candidates:
    if (found := _ask("groups/list", "groups")) is not None:
        return {group["name"]: ", ".join(group["servers"]) for group in found}
    from mcpd.cli.servers.offline import project_here
    from mcpd.config import folders, loader
    from mcpd.config.groups import PROJECT, WHOLE_PROJECT

    try:
        saved = loader.load(folders.config_folder()).groups
    except McpdError:
        return {}
    if (project := project_here({})) and project.is_trusted:
        saved = {PROJECT: WHOLE_PROJECT} | project.groups | saved
    return {name: ", ".join(group.servers) for name, group in saved.items()}


def jobs() -> Candidates:
    found = _ask("jobs/list", "jobs") or []
    return {job["id"]: f"{job['server']} {job['tool']}, {job['state']}" for job in found}


def _tools(server: str) -> list[dict[str, Any]]:
    return _ask("tools/cached", "tools", name=server, **caller()) or []


def _listed(server: str, method: str) -> list[dict[str, Any]]:
    return _ask("lists/cached", "items", name=server, method=method, **caller()) or []


def _first_line(text: object) -> str:
    return text.strip().partition("\n")[0][:80] if isinstance(text, str) else ""


def _described(items: list[dict[str, Any]], key: str) -> Candidates:
    return {
        item[key]: _first_line(item.get("description"))
        for item in items
        if isinstance(item.get(key), str)
    }


def tools(server: str) -> Candidates:
    return _described(_tools(server), "name")


def prompts(server: str) -> Candidates:
    return _described(_listed(server, "prompts/list"), "name")


def uris(server: str) -> Candidates:
    """The resources, and each template up to its first variable."""
    found = _described(_listed(server, "resources/list"), "uri")
    for template in _described(_listed(server, "resources/templates/list"), "uriTemplate"):
        found.setdefault(Unfinished(template.partition("{")[0]), template)
    return found


def _file_of_argument(word: str) -> Candidates | None:
    """The files, if the word is a `key@FILE` or a `key:=@FILE` that is being typed."""
    key, separator, start = word.partition("@")
    if not separator or "=" in key.removesuffix(":="):
        return None
    return {f"{key}@{path}": "" for path in files(start)}


def _is_given(key: str, earlier: list[str]) -> bool:
    return any(word.startswith((f"{key}=", f"{key}:=", f"{key}@")) for word in earlier)


def prompt_arguments(server: str, prompt: str, earlier: list[str], word: str) -> Candidates:
    if (found := _file_of_argument(word)) is not None:
        return found
    listed = _listed(server, "prompts/list")
    definition = next((item for item in listed if item.get("name") == prompt), None)
    keys = _described(objects_in(definition, "arguments"), "name")
    return {f"{key}=": meaning for key, meaning in keys.items() if not _is_given(key, earlier)}


def tool_arguments(server: str, tool: str, earlier: list[str], word: str) -> Candidates:
    """The keys that are not yet given, or the values of the one that is being typed."""
    if (found := _file_of_argument(word)) is not None:
        return found
    root = next((each.get("inputSchema") for each in _tools(server) if each["name"] == tool), None)
    key, separator, _ = word.partition("=")
    if separator:
        return {f"{key}={value}": "" for value in _values_of(_schema_at(key, Schema.of(root)))}
    found = _keys_of(Schema.of(root), "", earlier)
    if "." in word:
        parent = word.rpartition(".")[0]
        found |= _keys_of(_schema_at(parent, Schema.of(root)), f"{parent}.", earlier)
    return found


def _schema_at(key: str, schema: Schema) -> Schema:
    if schema.lists(key):
        return schema.member(key)
    for step in key.split("."):
        is_index = step.isdecimal() and "array" in schema.types()
        schema = schema.item(int(step)) if is_index else schema.member(step)
    return schema


def _keys_of(schema: Schema, prefix: str, earlier: list[str]) -> Candidates:
    found: Candidates = {}
    if prefix and schema.item(0).names():
        found[Unfinished(f"{prefix}0.")] = "the first item"
    for name in schema.names():
        key, field = prefix + name, schema.member(name)
        meaning = _first_line(field.text_of("description")) or " or ".join(field.types())
        if field.names() or field.item(0).names():
            found[Unfinished(f"{key}.")] = meaning
        if "array" in field.types() or not _is_given(key, earlier):
            found[f"{key}="] = meaning
    return found


def _values_of(schema: Schema) -> list[str]:
    values = schema.choices() or schema.item(0).choices()
    if not values and "boolean" in schema.types():
        values = [True, False]
    return [value if isinstance(value, str) else jsontext.dumps(value) for value in values]


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError):
        yield from sorted(os.scandir(os.path.expanduser(folder or ".")), key=lambda e: e.name)


def files(word: str, folders_only: bool = False) -> Candidates:
    folder, slash, start = word.rpartition("/")
    return {
        f"{folder}{slash}{entry.name}{'/' * os.path.isdir(entry)}": ""
        for entry in _entries(folder + slash)
        if entry.name.startswith(start)
        and (start or not entry.name.startswith("."))
        and (not folders_only or os.path.isdir(entry))
    }


def programs(word: str) -> Candidates:
    if "/" in word:
        return files(word)
    return {
        entry.name: ""
        for folder in os.get_exec_path()
        for entry in _entries(folder)
        if entry.name.startswith(word) and os.access(entry, os.X_OK)
    }
