"""Edits a table of a TOML file in place, so that the comments and the layout stay.

A file is a row of statements: headers, `key = value` pairs, and lines with neither. An edit first
keeps, changes or drops each statement, by what its key should now hold. Then it adds the keys that
are still missing, each after the last statement of its table. (tomlkit loses or misplaces values
where a table is written with dotted keys or in several places.)
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import tomli_w

from mcpd.config.settings import parse_toml
from mcpd.wire.jsontext import Verbatim

Keys = tuple[str, ...]

_MAX_LOCATED_KEYS = 4
_STRING = r'''"""(?:[^\\]|\\[\s\S])*?"{3,5}|"(?:[^"\\]|\\.)*"|''' r"""'''[\s\S]*?'{3,5}|'[^']*'"""
_COMMENT = r"#[^\r\n]*"
# The patterns are compiled at their first use, which spares the daemon's start.
_TOKEN = rf"{_STRING}|{_COMMENT}|[\[\]{{}}\n]"
_PAIR = rf"""(?s)((?:{_STRING}|[^="'])*=[ \t]*)(.*)"""


class _Statement(NamedTuple):
    code: str
    ending: str  # The spaces, the comment and the line break that follow the code.
    header: Keys  # The last header so far, which may be this statement itself.
    keys: Keys  # The whole path of a pair's key. Only a pair has one.


def loads(text: str) -> Any:
    """A float stays as it is written: a version 1.10 is not 1.1."""
    return parse_toml(text, Verbatim)


def comments(text: str) -> list[str]:
    return [token for token in re.findall(_TOKEN, text) if token.startswith("#")]


def line_of(text: str, keys: Keys) -> int:
    """The first line that writes these keys or, failing that, most of their beginning."""
    lines = _first_lines(text)
    return next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 1)


@lru_cache(maxsize=1)  # Each entry of a long file may be wrong.
def _first_lines(text: str) -> dict[Keys, int]:
    lines: dict[Keys, int] = {}
    line = 1
    for statement in _statements(text + "\n"):
        written = statement.keys or statement.header
        for count in range(1, min(len(written), _MAX_LOCATED_KEYS) + 1):
            lines.setdefault(written[:count], line)
        line += (statement.code + statement.ending).count("\n")
    return lines


def with_value(data: Any, keys: Keys, value: object) -> Any:
    """A copy of nested tables that has `value` at these keys."""
    if not keys:
        return value
    return data | {keys[0]: with_value(data.get(keys[0], {}), keys[1:], value)}


def edit(text: str, tables: Mapping[Keys, Mapping[str, Any]]) -> Iterator[str]:
    """Gives the tables at these keys a new content, and yields the text after each.

    A table that is not there yet is added at the end.
    """
    newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    missing_end = "\n" if text and not text.endswith("\n") else ""
    text = text.replace(newline, "\n") + missing_end
    for keys, table in tables.items():
        old = loads(text)
        new = with_value(old, keys, table)
        text = "".join(_updated(statement, old, new) for statement in _statements(text))
        while missing := next(_missing(loads(text), new), None):
            if missing[0] == keys[: len(missing[0])]:
                text = _with_header(text, keys)
            else:
                text = _with_pair(text, *missing)
        yield text.removesuffix(missing_end).replace("\n", newline)


def _statements(text: str) -> Iterator[_Statement]:
    header: Keys = ()
    start = depth = 0
    comment_start = None
    for token in re.finditer(_TOKEN, text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0].startswith("#") and not depth:
            comment_start = token.start()
        if token[0] != "\n" or depth:
            continue
        code = text[start : token.start() if comment_start is None else comment_start].rstrip()
        keys: Keys = ()
        if code.lstrip().startswith("["):
            header = _keys_in(code)
        elif pair := re.match(_PAIR, code):
            keys = header + _keys_in(f"{pair[1]}0")
        yield _Statement(code, text[start + len(code) : token.end()], header, keys)
        start, comment_start = token.end(), None


def _keys_in(statement: str) -> Keys:
    keys, data = [], tomllib.loads(statement)
    while data and isinstance(data, dict):
        ((key, data),) = data.items()
        keys.append(key)
    return tuple(keys)


def _updated(statement: _Statement, old: Any, new: Any) -> str:
    """The statement's text as it should be now. A value that goes leaves its comments behind."""
    code, ending = statement.code, statement.ending
    if not code:
        return ending
    unread = list(statement.keys or statement.header)
    while unread and isinstance(old, dict) and isinstance(new, dict):
        key = unread.pop(0)
        old, new = old[key], new.get(key)
    pair = re.match(_PAIR, code) if statement.keys else None
    is_header_of_a_table = not pair and isinstance(old, dict) and isinstance(new, dict)
    if is_header_of_a_table or spelling(old) == spelling(new):
        return code + ending
    if pair and not unread and new is not None:
        return _comment_lines(code) + pair[1] + inline(new) + ending
    return _comment_lines(code + ending)


def spelling(value: object) -> str:
    """Values are compared by this, since Python takes `true` for 1."""
    return json.dumps(value, sort_keys=True, default=str)


def _comment_lines(text: str) -> str:
    return "".join(f"{comment}\n" for comment in comments(text))


def _missing(actual: Any, wanted: Any, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    for key, value in wanted.items():
        if key not in actual:
            yield (*keys, key), value
        elif isinstance(value, dict):
            yield from _missing(actual[key], value, (*keys, key))


def _with_header(text: str, keys: Keys) -> str:
    gap = "\n" if text and not text.endswith("\n\n") else ""
    return f"{text}{gap}[{_key(keys)}]\n"


def _with_pair(text: str, keys: Keys, value: object) -> str:
    table, statements = keys[:-1], list(_statements(text))
    lines = [statement.code + statement.ending for statement in statements]
    for place, (code, _, header, own_keys) in reversed(list(enumerate(statements))):
        if code and len(header) <= len(table) and (own_keys or header)[: len(table)] == table:
            indent = code[: len(code) - len(code.lstrip())]
            lines.insert(place + 1, f"{indent}{_key(keys[len(header) :])} = {inline(value)}\n")
            return "".join(lines)
    return _with_header(text, table)  # So far the file has only headers of tables inside this one.


def _key(keys: Keys) -> str:
    return ".".join(tomli_w.dumps({key: 0}).removesuffix(" = 0\n") for key in keys)


def inline(value: object) -> str:
    """The value on one line."""
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key((key,))} = {inline(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")
