"""Keeps secrets out of what mcpd shows and logs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from mcpd.core.jsontext import dumps

_SHORTEST = 8
_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
# A name and its value within one argument, which may be a whole shell command.
_PAIR = re.compile(
    r"""(?:KEY|TOKEN|SECRET|PASSWORD)[\w-]{0,64}["']?\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))"""
    r"""|(?<!\S)--?[\w-]{0,64}?(?:KEY|TOKEN|SECRET|PASSWORD)[\w-]{0,64}\s+["']?([^\s"']+)"""
    r"""|\bBearer\s+([^\s"']+)""",
    re.IGNORECASE,
)


class Secrets:
    def __init__(self) -> None:
        self._values: list[bytes] = []

    def add(self, values: Iterable[str]) -> None:
        # Logs are masked line by line, and servers log values as JSON.
        forms = {
            form for value in values for form in (value, dumps(value)[1:-1], *value.splitlines())
        }
        new = {
            os.fsencode(form)
            for form in forms
            if len(form) >= _SHORTEST and not form.startswith("${")
        }
        self._values = sorted(new.union(self._values), key=len, reverse=True)

    def add_named(self, variables: Mapping[str, str]) -> None:
        self.add(value for name, value in variables.items() if _NAME.search(name))

    def add_arguments(self, argv: Sequence[str]) -> None:
        found = [
            value
            for flag, value in pairwise(argv)
            if re.fullmatch(r"-[\w-]+", flag) and _NAME.search(flag)
        ]
        for argument in argv:
            found += (match[match.lastindex or 0] for match in _PAIR.finditer(argument))
            name, _, value = argument.partition("=")
            if _NAME.search(name) and re.fullmatch(r"-[\w-]+", name):
                found.append(value)
        self.add(found)

    def are_in(self, text: str) -> bool:
        return self.mask(text) != text

    def mask_bytes(self, data: bytes) -> bytes:
        for value in self._values:
            data = data.replace(value, b"***")
        return data

    def mask(self, text: str) -> str:
        return os.fsdecode(self.mask_bytes(text.encode("utf-8", "replace")))
