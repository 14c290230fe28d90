"""Makes up a small value that a schema accepts."""

import math
import re
import string
import warnings
from fractions import Fraction
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from mcpd.schemas.schema import Schema

MAX_VALUES = 2000
MAX_DEPTH = 30
MAX_LENGTH = 4096
MAX_STRETCH = 64

_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "duration": "P1D",
    "email": "user@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "12:00:00Z",
    "uri": "https://example.com/",
    "url": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
_LETTERS = string.ascii_letters + string.digits + string.punctuation + " "
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}


class NoExample(Exception):
    """The schema asks for more than can be made up: an endless value, say."""


def example(root: object) -> dict[str, Any]:
    """The required arguments. An array gets one item where it can, to show the item's shape."""
    value = _Maker().value(Schema.of(root), 0, otherwise="object")
    if not isinstance(value, dict):
        raise NoExample
    return value


class _Maker:
    def __init__(self) -> None:
        self._made = 0
        self._enclosing: list[tuple[int, ...]] = []

    def value(self, schema: Schema, serial: int, otherwise: str = "string") -> object:
        """Values of different `serial` differ, as the items of a set must."""
        for variant in sorted(schema.variants(), key=lambda variant: variant.types() == ["null"]):
            identity = variant.identity()
            self._made += 1
            if self._made > MAX_VALUES or schema.is_exhausted or len(self._enclosing) > MAX_DEPTH:
                break
            if identity and identity in self._enclosing:
                continue
            self._enclosing.append(identity)
            try:
                return self._of_variant(variant, serial, otherwise)
            except NoExample:
                continue
            finally:
                self._enclosing.pop()
        raise NoExample

    def _of_variant(self, schema: Schema, serial: int, otherwise: str) -> object:
        if choices := schema.choices():
            return choices[serial % len(choices)]
        types = [name for name in schema.types() if name != "null"] or schema.types()
        match types[0] if types else otherwise:
            case "object":
                return self._object(schema, serial)
            case "array":
                return self._array(schema)
            case "integer":
                return _number(schema, serial, Fraction(1))
            case "number":
                return _number(schema, serial, None)
            case "boolean":
                return serial == 0
            case "null":
                return None
        return _string(schema, serial)

    def _object(self, schema: Schema, serial: int) -> dict[str, object]:
        names = schema.required()
        least = min(int(max(_bounds(schema, "minProperties"), default=0)), MAX_VALUES)
        if len(names) < least:
            others = [*schema.names(), *(f"key{number}" for number in range(1, least + 1))]
            names = list(dict.fromkeys(names + others))[:least]
        return {name: self.value(schema.member(name), serial) for name in names}

    def _array(self, schema: Schema) -> list[object]:
        least = int(max(_bounds(schema, "minItems"), default=0))
        wanted = max(least, schema.leading_items(), 1)
        wanted = min([wanted, *map(int, _bounds(schema, "maxItems"))])
        is_set = True in schema.values_of("uniqueItems")
        try:
            return [self.value(schema.item(index), index * is_set) for index in range(wanted)]
        except NoExample:
            if least:
                raise
            return []


def _bounds(schema: Schema, keyword: str) -> list[Fraction]:
    numbers = [value for value in schema.values_of(keyword) if type(value) in (int, float)]
    return [Fraction(str(value)) for value in numbers if abs(value) < 1e300]


def _number(schema: Schema, serial: int, unit: Fraction | None) -> int | float:
    """1 if the bounds allow it, else the nearest multiple of the unit that they allow."""
    multiples = [value for value in _bounds(schema, "multipleOf") if value > 0]
    if multiples:
        unit = Fraction(multiples[0].numerator) if unit else multiples[0]
    steps = [unit] if unit else [Fraction(1, 10**digits) for digits in range(10)]
    for step in steps:
        lows = [math.ceil(bound / step) for bound in _bounds(schema, "minimum")]
        lows += [math.floor(bound / step) + 1 for bound in _bounds(schema, "exclusiveMinimum")]
        highs = [math.floor(bound / step) for bound in _bounds(schema, "maximum")]
        highs += [math.ceil(bound / step) - 1 for bound in _bounds(schema, "exclusiveMaximum")]
        count = max([1, *lows]) + serial
        if highs and count > min(highs):
            count = min(highs) - serial
        if count >= max(lows, default=count):
            value = count * step
            return int(value) if value.denominator == 1 else float(value)
    raise NoExample


def _string(schema: Schema, serial: int) -> str:
    least = int(max(_bounds(schema, "minLength"), default=0))
    most = min([MAX_LENGTH, *map(int, _bounds(schema, "maxLength"))])
    if least > most:
        raise NoExample
    text = _FORMATS.get(schema.text_of("format"), "TEXT")
    if serial:
        text = f"{serial}{text}"
    text = text.ljust(least, "X")[:most]
    if pattern := schema.text_of("pattern"):
        return _matching(pattern, text, least, most)
    return text


# Strings that match a pattern


def _matching(pattern: str, preferred: str, least: int, most: int) -> str:
    """A match of `least` to `most` characters. There may be none, as with a lookahead."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled, parsed = re.compile(pattern), _parser.parse(pattern)
        # A long string that fails to match could take a careless pattern for ever.
        if len(preferred) <= 20 and compiled.search(preferred):
            return preferred
        texts = (_write(parsed, stretch, most) for stretch in range(MAX_STRETCH))
        text = next((text for text in texts if least <= len(text) <= most), None)
        if text is not None and compiled.search(text):
            return text
    except (re.error, OverflowError, RecursionError):
        pass  # JSON Schema has ECMAScript's patterns, and Python cannot read them all.
    raise NoExample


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
