"""JSON with comments and trailing commas, read so that one object can be edited in place."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mcpd.config.toml_editor import Keys
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim

_MAX_DEPTH = 400
_COMMENT = r"//[^\r\n]*|/\*(?s:.*?)\*/"
_STRING = r'"(?:[^"\\\r\n]++|\\.)*+"'
_GAP = re.compile(rf"(?:\s++|{_COMMENT})*+")
_SCALAR = re.compile(rf"{_STRING}|true|false|null|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_COMMENTS = re.compile(rf"{_STRING}|({_COMMENT})")
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_WORDS = {"true": True, "false": False, "null": None}


class _Member(NamedTuple):
    start: int
    value_start: int
    end: int
    comma: int | None


class _Object(dict[str, Any]):
    """An object that knows where in the text each of its members is."""

    members: dict[str, _Member]


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def fail(self, cause: str) -> McpdError:
        """The error quotes none of the text, which may be a secret."""
        if self.text.startswith("/*", self.at):
            cause = "this comment is not closed"
        elif self.at == len(self.text):
            cause = f"the file ends too early: {cause}"
        lines = _LINE_BREAK.split(self.text[: self.at])
        return McpdError(f"invalid JSON at line {len(lines)}, column {len(lines[-1]) + 1}: {cause}")

    def peek(self) -> str:
        """Skips spaces and comments, and returns the next character."""
        gap = _GAP.match(self.text, self.at)
        if gap:
            self.at = gap.end()
        return self.text[self.at : self.at + 1]

    def value(self, depth: int) -> Any:
        opening = self.peek()
        if opening not in ("{", "["):
            return self._scalar()
        if depth == _MAX_DEPTH:
            raise self.fail("nested too deeply")
        self.at += 1
        if opening == "[":
            items = []
            while not self._closes("]"):
                items.append(self.value(depth + 1))
                self._comma("]")
            return items
        found = _Object()
        found.members = {}
        while not self._closes("}"):
            start, key, value_start = self.at, self._key(), self.at
            found[key] = self.value(depth + 1)
            found.members[key] = _Member(start, value_start, self.at, self._comma("}"))
        return found

    def _scalar(self) -> object:
        match = _SCALAR.match(self.text, self.at)
        if not match:
            is_string = self.peek() == '"'
            raise self.fail("this string is not closed" if is_string else "expected a value")
        token = match[0]
        try:
            value = json.loads(token, strict=False) if "\\" in token else token[1:-1]
        except ValueError:
            raise self.fail("this string has a bad escape; write a backslash as \\\\") from None
        self.at = match.end()
        if token[0] == '"':
            return value
        # A number stays as it is written: a version 1.10 is not 1.1.
        return _WORDS.get(token, Verbatim(token))

    def _key(self) -> str:
        if self.peek() != '"':
            raise self.fail("expected a name in double quotes")
        key = str(self._scalar())
        if self.peek() != ":":
            raise self.fail("expected ':'")
        self.at += 1
        self.peek()
        return key

    def _closes(self, closing: str) -> bool:
        if self.peek() != closing:
            return False
        self.at += 1
        return True

    def _comma(self, closing: str) -> int | None:
        if self.peek() == closing:
            return None
        if self.peek() != ",":
            raise self.fail(f"expected ',' or '{closing}'")
        self.at += 1
        return self.at - 1


def loads(text: str) -> Any:
    """A text with nothing but comments is an empty object, as editors have it."""
    parser = _Parser(text)
    value = parser.value(0) if parser.peek() else {}
    if parser.peek():
        raise parser.fail("more follows the end of the document")
    return value


def line_of(text: str, parent: Any, key: str) -> int:
    """The line on which a member starts. `parent` is an object that `loads` found in `text`."""
    return len(_LINE_BREAK.split(text[: parent.members[key].start]))


def edit(text: str, objects: Mapping[Keys, Mapping[str, Any]]) -> Iterator[str]:
    """Gives the objects at these keys a new content, and yields the text after each."""
    root, places = loads(text), []
    for keys, wanted in objects.items():
        parent = root
        for key in keys[:-1]:
            parent = parent[key]
        places.append((parent.members[keys[-1]], wanted))
    newline = next(iter(_LINE_BREAK.findall(text)), "\n")
    for member, wanted in sorted(places, key=lambda place: -place[0].start):
        updated = _update(text[member.value_start : member.end], wanted, newline)
        text = text[: member.value_start] + updated + text[member.end :]
        yield text


def _update(text: str, wanted: Mapping[str, Any], newline: str) -> str:
    """`text` is one object. Members that stay as they are keep their bytes."""
    for key, value in wanted.items():
        current = loads(text)
        if key not in current:
            text = _append(text, current, f"{_dumps(key)}: {_dumps(value)}", newline)
        elif current[key] != value:
            member = current.members[key]
            label = text[member.start : member.value_start]
            old = text[member.value_start : member.end]
            if isinstance(value, dict) and isinstance(current[key], dict):
                new = label + _update(old, value, newline)
            else:
                new = _comments(old, _indent(text, member), newline) + label + _dumps(value)
            text = text[: member.start] + new + text[member.end :]
    # One at a time, since a key may be there twice.
    while unwanted := [key for key in loads(text) if key not in wanted]:
        text = _remove(text, loads(text), unwanted[0], newline)
    return text


def _append(text: str, current: _Object, addition: str, newline: str) -> str:
    last = max(current.members.values(), default=None)
    if last and last.comma is None:
        text = f"{text[: last.end]},{text[last.end :]}"
    elif last:
        addition += ","
    body = text[:-1].rstrip()
    tail = text[len(body) :]
    if "\n" in tail or "\r" in tail:
        gap = newline + (_indent(text, last) if last else tail[:-1].strip("\r\n") + "  ")
    else:
        gap = " " if last else ""
    return body + gap + addition + tail


def _remove(text: str, current: _Object, key: str, newline: str) -> str:
    member = current.members[key]
    head, tail = text[: member.start], text[member.end :]
    if member.comma is not None:
        tail = text[member.end : member.comma] + text[member.comma + 1 :]
    elif commas := [other.comma for other in current.members.values() if other.comma]:
        head = head[: max(commas)] + head[max(commas) + 1 :]
    kept = _comments(text[member.start : member.end], _indent(text, member), newline)
    tail = kept + tail.lstrip(" \t")
    if tail[0] in "\r\n":
        head = head.rstrip(" \t").removesuffix(newline)
    return head + tail if (head[1:] + tail[:-1]).strip() else "{}"


def _indent(text: str, member: _Member) -> str:
    head = text[: member.start]
    return head[len(head.rstrip(" \t")) :]


def _comments(text: str, indent: str, newline: str) -> str:
    """The comments in a text that is about to go, to be put in its place."""
    return "".join(comment + newline + indent for comment in _COMMENTS.findall(text) if comment)


def _dumps(value: object) -> str:
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(_dumps, value))}]"
    if isinstance(value, dict):
        members = (f"{_dumps(key)}: {_dumps(item)}" for key, item in value.items())
        return f"{{{', '.join(members)}}}"
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()
