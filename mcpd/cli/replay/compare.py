"""The differences between two JSON values, each by its path."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from mcpd.schemas import changes
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim
from mcpd.wire.protocol import LISTS

Path = tuple[str | int, ...]
Pattern = tuple[str, ...]

_ABSENT = Verbatim("nothing")
_NAMED_LISTS = {("result", key) for _, key in LISTS.values()}
_SHOWN = 100  # characters of a value
_PLAIN_KEY = r'[^.\[\]"\s]+'
_STEP = re.compile(rf'\.({_PLAIN_KEY})|\[(\d+|\*)\]|\[("(?:[^"\\]|\\.)*")\]')


class Difference(NamedTuple):
    path: Path
    recorded: object
    now: object
    entry: str = ""  # the name of the tool, prompt or resource that is new or gone

    def __str__(self) -> str:
        recorded, now = jsontext.dumps(self.recorded), jsontext.dumps(self.now)
        unlike = (
            n for n, pair in enumerate(zip(recorded, now, strict=False)) if pair[0] != pair[1]
        )
        start = max(0, next(unlike, min(len(recorded), len(now))) - _SHOWN // 2)
        place = _spell(self.path) + (f" ({self.entry})" if self.entry else "")
        return f"{place}: recorded {_excerpt(recorded, start)}, now {_excerpt(now, start)}"


def _excerpt(text: str, start: int) -> str:
    if len(text) <= _SHOWN:
        return text
    end = start + _SHOWN
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def _spell(path: Path) -> str:
    return "".join(
        f".{step}"
        if isinstance(step, str) and re.fullmatch(_PLAIN_KEY, step)
        else f"[{jsontext.dumps(step)}]"
        for step in path
    ).removeprefix(".")


def parse_path(text: str) -> Pattern:
    """Takes a path as a difference spells it, with wildcards."""
    dotted = f".{text.removeprefix('.')}"
    with suppress(ValueError):
        steps = tuple(
            key or index or jsontext.loads(name) for key, index, name in _STEP.findall(dotted)
        )
        if not _STEP.sub("", dotted) and steps[0] in ("result", "error", "*", "**"):
            return steps
    raise McpdError(
        f"'{text}' is no path into a reply: write it like result.content[0].text, "
        "or like **.time for a field at any depth"
    )


def _covers(pattern: Pattern, path: Path) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_covers(pattern[1:], path[start:]) for start in range(len(path) + 1))
    return bool(path) and pattern[0] in ("*", str(path[0])) and _covers(pattern[1:], path[1:])


def decode(text: str) -> object:
    """Numbers stay the text that they were written in, so that none is rounded."""
    return jsontext.loads(text, exact=True)


def differences(recorded: object, now: object, ignored: list[Pattern]) -> list[Difference]:
    return [
        difference
        for difference in _walk(recorded, now, ())
        if not any(_covers(pattern, difference.path) for pattern in ignored)
    ]


def _walk(recorded: object, now: object, path: Path) -> Iterator[Difference]:
    if type(recorded) is not type(now):
        yield Difference(path, recorded, now)
    elif path in _NAMED_LISTS and (was := _entries(recorded)) and (are := _entries(now)):
        yield from _walk_entries(was, are, path)
    elif isinstance(recorded, dict | list) and isinstance(now, dict | list):
        before, after = _by_step(recorded), _by_step(now)
        for step in before | after:
            yield from _walk(before.get(step, _ABSENT), after.get(step, _ABSENT), (*path, step))
    elif recorded != now and not _is_same_number(recorded, now):
        yield from _inside_texts(recorded, now, path) or [Difference(path, recorded, now)]


def _entries(listed: object) -> dict[str, changes.Tool]:
    """A list's entries by name. Empty unless each has a name of its own."""
    if not isinstance(listed, list):
        return {}
    entries = changes.by_name(listed)
    return entries if len(entries) == len(listed) else {}


def _walk_entries(
    recorded: dict[str, changes.Tool], now: dict[str, changes.Tool], path: Path
) -> Iterator[Difference]:
    """Goes by name, as `diff` does, so that one more entry does not shift all those after it."""
    indexes = {name: index for entries in (now, recorded) for index, name in enumerate(entries)}
    for name in recorded | now:
        before, after = recorded.get(name, _ABSENT), now.get(name, _ABSENT)
        if _ABSENT in (before, after):
            yield Difference((*path, indexes[name]), before, after, name)
        elif _canonical(before) != _canonical(after):
            yield from _walk(before, after, (*path, indexes[name]))


def _canonical(entry: object) -> str:
    """The numbers of a decoded reply are text, and must not be taken for strings."""
    return changes.canonical(jsontext.loads(jsontext.dumps(entry)))


def _by_step(value: dict[str | int, object] | list[object]) -> dict[str | int, object]:
    return value if isinstance(value, dict) else dict(enumerate(value))


def _is_same_number(recorded: object, now: object) -> bool:
    if isinstance(recorded, Verbatim) and isinstance(now, Verbatim):
        with suppress(InvalidOperation):
            return Decimal(recorded) == Decimal(now)
    return False


def _inside_texts(recorded: object, now: object, path: Path) -> list[Difference]:
    """Many tools answer with JSON in a text block, of which only one field varies."""
    if type(recorded) is str and type(now) is str:
        with suppress(ValueError, RecursionError):
            before, after = decode(recorded), decode(now)
            if isinstance(before, dict | list) and type(before) is type(after):
                return list(_walk(before, after, path))
    return []
