"""Makes up a string that a regular expression matches."""

import re
import string
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

MAX_STRETCH = 64

_LETTERS = string.ascii_letters + string.digits + string.punctuation + " "
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}


def matching(pattern: str, preferred: str, least: int, most: int) -> str | None:
    """A match of `least` to `most` characters. None if none is found, as with a lookahead."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled, parsed = re.compile(pattern), _parser.parse(pattern)
        # A long string that fails to match could take a careless pattern for ever.
        if len(preferred) <= 20 and compiled.search(preferred):
            return preferred
        for stretch in range(MAX_STRETCH):
            text = _write(parsed, stretch, most)
            if least <= len(text) <= most:
                return text if compiled.search(text) else None
    except (re.error, OverflowError, RecursionError):
        pass  # JSON Schema has ECMAScript's patterns, and Python cannot read them all.
    return None


def _write(parsed: Any, stretch: int, most: int) -> str:
    """Takes each first branch, and repeats each repetition `stretch` times more than it must."""
    text = ""
    for operation, value in parsed:
        match operation.name:
            case "LITERAL":
                text += chr(value)
            case "NOT_LITERAL":
                text += "b" if value == ord("a") else "a"
            case "ANY":
                text += "a"
            case "IN":
                text += _letter_in(value)
            case "BRANCH":
                text += _write(value[1][0], stretch, most)
            case "SUBPATTERN":
                text += _write(value[-1], stretch, most)
            case "MAX_REPEAT" | "MIN_REPEAT":
                low, high, repeated = value
                piece = _write(repeated, stretch, most)
                text += (piece * min(low + stretch, high, most + 1))[: most + 1]
    return text


def _letter_in(members: Any) -> str:
    is_negated = members[0][0].name == "NEGATE"
    for letter in _LETTERS:
        if any(_holds(operation.name, value, letter) for operation, value in members) != is_negated:
            return letter
    operation, value = members[-1]
    if operation.name == "RANGE":
        return chr(value[0])
    return chr(value) if operation.name == "LITERAL" else ""


def _holds(operation: str, value: Any, letter: str) -> bool:
    if operation == "RANGE":
        return bool(value[0] <= ord(letter) <= value[1])
    if operation == "CATEGORY":
        return bool(re.match(_CATEGORIES[value.name], letter))
    return operation == "LITERAL" and bool(value == ord(letter))
