"""JSON on the standard library's C scanner alone.

The `json` package imports `re`, which nearly doubles the time of a shell call. The scanner also
takes what msgspec refuses and real servers send: NaN and lone surrogate escapes.
"""

import sys
from _json import encode_basestring, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import SimpleNamespace as _Namespace
    from typing import Any
else:
    _Namespace = type(sys.implementation)  # This is how `types` finds it, without that import.

ID_STARTS = '"-0123456789'  # An id is a string or a number.


class Verbatim(str):
    """JSON text that `dumps` writes as it is. It is also how a number is kept exact."""

    __slots__ = ()


class BadJson(ValueError):
    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause)
        self.position = position

    def place(self, text: str, first_line: int = 1) -> str:
        line = first_line + text.count("\n", 0, self.position)
        column = self.position - text.rfind("\n", 0, self.position)
        return f"line {line}, column {column}"


class TooDeep(BadJson, RecursionError):
    """Caught wherever msgspec's RecursionError is."""


def _refuse_constant(name: str) -> None:
    raise ArithmeticError(name)  # The scanner raises no such error by itself.


def _find_constant(text: str, start: int) -> int:
    import re

    tokens = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)').finditer(text, start)
    return next(token.start() for token in tokens if token[1])


def _scanner(
    floats: "Callable[[str], object]",
    integers: "Callable[[str], object]",
    constants: "Callable[[str], object]",
) -> make_scanner:
    options = _Namespace(parse_float=floats, parse_int=integers, parse_constant=constants)
    vars(options).update(strict=True, object_hook=None, object_pairs_hook=None)
    return make_scanner(options)  # type: ignore[arg-type]


_decode = _scanner(float, int, float)
_decode_exactly = _scanner(Verbatim, Verbatim, Verbatim)
_skip_leniently = _scanner(len, len, len)
_skip_strictly = _scanner(len, len, _refuse_constant)


def _scan(scanner: make_scanner, text: str, start: int) -> "tuple[Any, int]":
    try:
        return scanner(text, start)
    except StopIteration as stop:
        raise BadJson("expecting a value", stop.value) from None
    except RecursionError:
        raise TooDeep("nested too deeply", start) from None
    except ArithmeticError as constant:
        raise BadJson(f"{constant} is not JSON", _find_constant(text, start)) from None
    except ValueError as error:
        cause = getattr(error, "msg", str(error)).removesuffix(" at").removesuffix(" starting")
        raise BadJson(cause[0].lower() + cause[1:], getattr(error, "pos", start)) from None
    except SystemError:
        # Python 3.11's scanner can only raise its error once that class is imported.
        if "json.decoder" in sys.modules:
            raise
        __import__("json.decoder")
        return _scan(scanner, text, start)


def skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position] in " \t\r\n":
        position += 1
    return position


def _expect_end(text: str, position: int) -> None:
    if (position := skip_space(text, position)) < len(text):
        raise BadJson("extra text after the value", position)


def value_end(text: str, start: int) -> int:
    """Where the value that begins at `start` ends."""
    return _scan(_skip_leniently, text, start)[1]


def check(text: str) -> None:
    """Unlike the other readers here, it refuses NaN."""
    _expect_end(text, _scan(_skip_strictly, text, skip_space(text, 0))[1])


def is_id(text: str) -> bool:
    """Whether that JSON value may be the id of a request."""
    return bool(text) and text[0] in ID_STARTS


def loads(text: str, *, exact: bool = False) -> "Any":
    """With `exact`, each number stays the `Verbatim` text that it was written in."""
    value, end = _scan(_decode_exactly if exact else _decode, text, skip_space(text, 0))
    if end < len(text):
        _expect_end(text, end)
    return value


def _pieces(
    text: str, opener: str, closer: str, stops_at_nested: bool = False
) -> "Iterator[tuple[str, Verbatim]]":
    position = skip_space(text, 0)
    if not text.startswith(opener, position):
        raise BadJson(f"expecting '{opener}'", position)
    position = skip_space(text, position + 1)
    more = not text.startswith(closer, position)
    while more:
        key = ""
        if opener == "{":
            if not text.startswith('"', position):
                raise BadJson("expecting a name in double quotes", position)
            key, position = _scan(_decode, text, position)
            position = skip_space(text, position)
            if not text.startswith(":", position):
                raise BadJson("expecting ':'", position)
            position = skip_space(text, position + 1)
        if stops_at_nested and text.startswith(("{", "["), position):
            yield key, Verbatim()
            return
        end = value_end(text, position)
        yield key, Verbatim(text[position:end])
        position = skip_space(text, end)
        if more := text.startswith(",", position):
            position = skip_space(text, position + 1)
    if not text.startswith(closer, position):
        raise BadJson(f"expecting ',' or '{closer}'", position)
    _expect_end(text, position + 1)


def members(text: str) -> dict[str, Verbatim]:
    """An object's members, each still as the text it was written in."""
    return dict(_pieces(text, "{", "}"))


def leading_members(text: str) -> dict[str, Verbatim]:
    """The members up to the first object or array, which is left unread and given as empty."""
    return dict(_pieces(text, "{", "}", stops_at_nested=True))


def member(text: str | None, *keys: str) -> str:
    """The JSON text at that place in nested objects, or an empty string."""
    for key in keys:
        text = members(text).get(key) if text and text.startswith("{") else None
    return text or ""


def elements(text: str) -> list[Verbatim]:
    return [value for _, value in _pieces(text, "[", "]")]


def one_line(text: str) -> Verbatim:
    """Valid JSON has line breaks only between tokens, so they can simply go."""
    return Verbatim("".join(part.strip(" \t") for part in text.replace("\r", "\n").split("\n")))


def dumps(value: object) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Verbatim) else encode_basestring(value)
    if isinstance(value, dict):
        pairs = [f"{encode_basestring(key)}:{dumps(item)}" for key, item in value.items()]
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dumps, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, int | float):
        return str(value).lower()
    raise TypeError(f"{type(value).__name__} is not JSON")


def encode(value: object) -> bytes:
    # A lone surrogate has no UTF-8 form; its Python escape is its JSON escape too.
    return dumps(value).encode("utf-8", "backslashreplace")
