"""Edits a table of a TOML file in place, so that the comments and the layout stay."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, MutableMapping
from itertools import takewhile
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim

Keys = tuple[str, ...]

_COMMENTS = re.compile(
    r'''"""(?:[^\\]|\\[\s\S])*?"{3,5}|"(?:[^"\\]|\\.)*"'''
    r"""|'''[\s\S]*?'{3,5}|'[^']*'|(#[^\r\n]*)"""
)


def loads(text: str) -> Any:
    try:
        return tomllib.loads(text, parse_float=Verbatim)
    except ValueError as error:
        raise McpdError(f"invalid TOML: {error}") from None
    except RecursionError:
        raise McpdError("invalid TOML: nested too deeply") from None


def edit(text: str, tables: Mapping[Keys, Mapping[str, Any]]) -> Iterator[str]:
    """Gives the tables at these keys a new content, and yields the text after each."""
    # tomlkit ends the lines that it adds with a bare line feed.
    newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    text = text.replace(newline, "\n")
    for keys, wanted in tables.items():
        current = loads(text)
        try:
            table: Any = (document := tomlkit.parse(text))
            for key in keys:
                table, current = table[key], current[key]
            _update(table, current, wanted)
        except TOMLKitError:
            raise McpdError(f"cannot edit {'.'.join(keys)} in the form that it has") from None
        text = _with_lost_comments(text, document.as_string())
        yield text.replace("\n", newline)


def _update(
    table: MutableMapping[str, Any], current: Mapping[str, Any], wanted: Mapping[str, Any]
) -> None:
    for key, value in wanted.items():
        if current.get(key) == value:
            continue
        if isinstance(value, dict) and isinstance(current.get(key), dict):
            _update(table[key], current[key], value)
        else:
            _set(table, key, value)
    for key in current:
        if key not in wanted:
            del table[key]


def _set(table: MutableMapping[str, Any], key: str, value: object) -> None:
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        value = inline
    # A new key goes above the comments at a table's end, which are about the next table.
    body = table.value.body if isinstance(table, Table) else []
    end = []
    while body and body[-1][0] is None:
        end.append(body.pop())
    table[key] = value
    body.extend(reversed(end))


def comments(text: str) -> list[str]:
    return [comment for comment in _COMMENTS.findall(text) if comment]


def _with_lost_comments(before: str, after: str) -> str:
    """A value takes its comments along when it goes. They come back above the first change."""
    lost = Counter(comments(before)) - Counter(comments(after))
    pairs = zip(before.split("\n"), after.split("\n")[:-1], strict=False)
    line = sum(len(old) + 1 for old, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return after[:line] + "".join(f"{text}\n" for text in lost.elements()) + after[line:]
