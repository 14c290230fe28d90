"""The console's input line: its history, its completion, and the reading of what was typed."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from mcpd import paths
from mcpd.cli import candidates
from mcpd.cli.servers.offline import state_folder_of
from mcpd.cli.ui import tables
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

_SHELL_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")++(?!\S)""", re.DOTALL)
# In `key:="[1, 2]"` the quotes are a shell's, which hold the JSON together.
_KEY_BEFORE_JSON = re.compile(r"""[^\s'"\\=]+=(?=[{\[])|[^\s'"\\=]+:=(?="[^{\[])""")


class PrivateHistory(FileHistory):
    """Arguments may be secrets. A disk that is full loses the history and stops nothing."""

    def __init__(self, name: str) -> None:
        self._path = state_folder_of(name) / "history" / name
        super().__init__(self._path)

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            paths.make_folder(str(self._path.parent))
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            super().store_string(string)


class ToolCompleter(Completer):
    def __init__(self, name: str) -> None:
        self._name = name

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        if document.text.lstrip().startswith(("{", "[")):
            return
        typed = candidates.split(document.text_before_cursor)
        found = (
            candidates.tool_arguments(self._name, typed.words[0], typed.words[1:], typed.last)
            if typed.words
            else candidates.tools(self._name)
        )
        found = candidates.matching(found, typed.last)
        for word, meaning in found.items():
            is_settled = len(found) == 1 and not candidates.is_unfinished(word)
            rest = typed.rest_of(word) + (f"{typed.quote} " if is_settled else "")
            yield Completion(rest, display=word, display_meta=tables.cell(meaning))


def split(line: str) -> list[str]:
    """As a shell would, except that JSON right after `key:=` or `key=` keeps its own quotes."""
    words: list[str] = []
    rest = line.strip()
    while rest:
        if end := _end_of_json_argument(rest):
            words.append(rest[:end])
        else:
            word = _SHELL_WORD.match(rest)
            end = word.end() if word else len(rest)
            try:
                words += shlex.split(rest[:end])
            except ValueError as error:
                raise McpdError(f"cannot split the line: {str(error).lower()}") from None
        rest = rest[end:].lstrip()
    return words


def _end_of_json_argument(text: str) -> int:
    """0 if the text does not begin with one."""
    key = _KEY_BEFORE_JSON.match(text)
    if not key:
        return 0
    try:
        end = jsontext.value_end(text, key.end())
    except jsontext.BadJson:
        return 0
    return 0 if text[end : end + 1].strip() else end


def params(words: list[str]) -> dict[str, str]:
    """The params of a method. No schema gives them types, so `key=text` is always text."""
    found: dict[str, str] = {}
    for word in words:
        key, has_value, value = word.partition("=")
        if not has_value:
            raise McpdError(f"'{word[:80]}' is no parameter: write key=text or key:=JSON")
        if key.endswith(":"):
            try:
                jsontext.check(value)
            except jsontext.BadJson as bad:
                raise McpdError(f"{key[:-1]} is not valid JSON: {bad}") from None
            value = jsontext.one_line(value)
        found[key.removesuffix(":")] = value
    return found
