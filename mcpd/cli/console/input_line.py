"""The input line's history and completion."""

import os
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from mcpd import paths
from mcpd.cli import candidates
from mcpd.cli.ui import tables
from mcpd.config import folders


class PrivateHistory(FileHistory):
    """Arguments may be secrets. A disk that is full loses the history and stops nothing."""

    def __init__(self, name: str) -> None:
        self._path = folders.state_folder() / "history" / name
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
