"""Ranks tools by their relevance to a few words, with SQLite's full-text search (FTS5).

Import this module only when a search is asked for: SQLite costs the daemon memory.
"""

import re
import sqlite3
import threading
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from mcpd.core.groups.lists.names import Route

# Each word of a query is one more pass over the index, so a pasted page is cut short.
MAX_QUERY_WORDS = 100

# English words that hold a sentence together and say nothing of its subject.
_STOP_WORDS_TEXT = """
    a an the this that these those some any each both such no not nor other own same
    i me my mine myself we us our ours you your yours he him his she her it its they them their
    what which who whom whose when where why how there here
    am is are was were be been being have has had having do does did doing
    can could may might must shall should will would s t d m ll re ve
    and but or if because as so than then while until too very just only also please
    of at by for with about into through during to from in on
"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())

# Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
# The places inside `readFile`, `HTTPFetch` and `utf8Decode` at which a word starts.
_INNER_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_SCHEMA = """
    CREATE VIRTUAL TABLE tools
    USING fts5(name, server, description, parameters, tokenize = 'porter unicode61')
"""
_INSERT = "INSERT INTO tools (name, server, description, parameters) VALUES (?, ?, ?, ?)"
# The numbers weigh the columns: a tool's name says the most about it, its parameters the least.
_SELECT = """
    SELECT rowid, -bm25(tools, 3, 2, 1, 0.3) AS score FROM tools
    WHERE tools MATCH ? ORDER BY score DESC, rowid
"""


class ToolIndex:
    """The tools of many servers. Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(_SCHEMA)
        self._route_of_row: dict[int, Route] = {}
        self._row_of_name: dict[str, dict[str, int]] = {}  # The keys are a server, then a tool.

    def update(self, server: str, tools: Iterable[Any]) -> None:
        """Replaces a server's tools, given as in `tools/list`. With none, it is forgotten."""
        columns_of_name = {}
        for tool in tools:
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                columns_of_name[tool["name"]] = _columns(server, tool)

        with self._lock, self._database:
            for row in self._row_of_name.pop(server, {}).values():
                self._database.execute("DELETE FROM tools WHERE rowid = ?", (row,))
                del self._route_of_row[row]
            for name, columns in columns_of_name.items():
                added = self._database.execute(_INSERT, columns).lastrowid
                assert added is not None
                self._route_of_row[added] = Route(server, name)
                self._row_of_name.setdefault(server, {})[name] = added

    def search(
        self, query: str, limit: int, is_visible: Callable[[Route], bool]
    ) -> dict[Route, float]:
        """The best `limit` tools that `is_visible` lets through, with their scores.

        A tool whose very name is the query comes first.
        """
        found: dict[Route, float] = {}
        with self._lock:
            for row, score in self._ranked_rows(query).items():
                if len(found) >= limit:
                    break
                route = self._route_of_row[row]
                if is_visible(route):
                    found[route] = score
        return found

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _ranked_rows(self, query: str) -> dict[int, float]:
        name = query.strip()
        scores = {rows[name]: 0.0 for rows in self._row_of_name.values() if name in rows}
        expression = _match_expression(query)
        if expression:
            with closing(self._database.execute(_SELECT, (expression,))) as cursor:
                scores.update(cursor)
        return scores


def summary_of(tool: dict[str, Any]) -> str:
    """A tool in plain words, for a model to read."""
    name = " ".join(_words(_INNER_START.sub(" ", tool["name"])))
    return f"{name}: {_text(tool, 'description') or _text(tool, 'title')}"


def _columns(server: str, tool: dict[str, Any]) -> tuple[str, str, str, str]:
    title = _text(tool, "title") or _text(tool.get("annotations"), "title")
    # A title mostly repeats the name, and a repeated word would count twice.
    name_words = dict.fromkeys(word.lower() for word in _name_words(f"{tool['name']} {title}"))

    parameter_words: list[str] = []
    schema = tool.get("inputSchema")
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        for key in schema["properties"]:
            parameter_words += _name_words(key)

    return (
        " ".join(name_words),
        " ".join(_name_words(server)),
        " ".join(_words(_text(tool, "description"))),
        " ".join(parameter_words),
    )


def _text(holder: object, key: str) -> str:
    """A string field of what a server sent, which may have any shape."""
    if isinstance(holder, dict) and isinstance(holder.get(key), str):
        return str(holder[key])
    return ""


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def _name_words(text: str) -> list[str]:
    """The words, each followed by its parts: `GitHub` must match both "github" and "git hub"."""
    words = []
    for word in _words(text):
        words.append(word)
        parts = _INNER_START.split(word)
        if len(parts) > 1:
            words += parts
    return words


def _match_expression(query: str) -> str:
    """An FTS5 expression for any of the words. In quotes, none of them is an operator."""
    words = list(dict.fromkeys(word.lower() for word in _name_words(query)))
    telling = [word for word in words if word not in _STOP_WORDS]
    chosen = telling or words
    return " OR ".join(f'"{word}"' for word in chosen[:MAX_QUERY_WORDS])
