"""Keeps secrets out of what mcpd shows and logs.

A value is known as a secret by where it comes from, or by the name that it stands under. From then
on it is masked wherever it appears, also as JSON escapes it. Relayed messages are never altered.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from mcpd.config.settings import Settings
from mcpd.config.variables import without_escapes

_SHORTEST = 8
_WORD = "(?:KEY|TOKEN|SECRET|PASSWORD)"
_NAME = re.compile(_WORD, re.IGNORECASE)
_HEADER_NAME = re.compile(rf"{_WORD}|AUTH|COOKIE", re.IGNORECASE)
_FLAG = re.compile(r"-[\w-]+")
# A secret within one argument or value, which may be a whole shell command, JSON or a URL.
_EMBEDDED = re.compile(
    rf"""
      \$\{{\w{{0,64}}?{_WORD}\w{{0,64}}:-([^}}]*)
    | {_WORD}[\w-]{{0,64}}["']?\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))
    | (?<!\S)--?[\w-]{{0,64}}?{_WORD}[\w-]{{0,64}}\s+["']?([^\s"']+)
    | \bBearer\s+([^\s"']+)
    | ://[^\s:/@]*:([^\s/@]+)@
    """,
    re.IGNORECASE | re.VERBOSE,
)
_REFERENCE = re.compile(r"\$\{\w+(?::-([^}]*))?\}")


def _encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def _forms(value: str) -> set[str]:
    """Logs are masked line by line, and servers log values as JSON."""
    escaped = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (False, True))
    return {value, *escaped, *value.splitlines()}


def _embedded(text: str) -> Iterator[str]:
    return (match[match.lastindex or 0] for match in _EMBEDDED.finditer(text))


def _is_secret_flag(word: str) -> bool:
    return bool(_FLAG.fullmatch(word) and _NAME.search(word))


class Secrets:
    def __init__(self) -> None:
        self._values: list[bytes] = []

    def record(self) -> list[bytes]:
        return self._values

    def load(self, record: list[bytes]) -> None:
        self._values = record

    def add(self, values: Iterable[str]) -> None:
        new = {
            _encode(form) for value in values for form in _forms(value) if len(form) >= _SHORTEST
        }
        self._values = sorted(new.union(self._values), key=len, reverse=True)

    def discard(self, values: Iterable[str]) -> None:
        old = {_encode(form) for value in values for form in _forms(value)}
        self._values = [value for value in self._values if value not in old]

    def add_named(self, variables: Mapping[str, str]) -> None:
        found = [value for name, value in variables.items() if _NAME.search(name)]
        for name, value in variables.items():
            if not name.endswith(("PATH", "DIRS")):  # In /opt/keybase:/bin, /bin is no key.
                found += _embedded(value)
        self._add_written(found)

    def add_arguments(self, argv: Sequence[str]) -> None:
        found = [
            value
            for flag, value in pairwise(argv)
            if _is_secret_flag(flag) and not re.fullmatch(r"--[a-z-]+", value)
        ]
        for argument in argv:
            found += _embedded(argument)
            name, _, value = argument.partition("=")
            if re.fullmatch(r"[\w-]+", name) and _NAME.search(name) and value[:1] not in "'\"":
                found.append(value)
        self._add_written(found)

    def add_settings(self, settings: Settings) -> None:
        self.add_named(settings.env)
        self.add_arguments(settings.argv)
        self.add_remote(settings.url, settings.headers, settings.oauth.get("client_secret", ""))

    def add_remote(self, url: str, headers: Mapping[str, str], client_secret: str) -> None:
        found = [client_secret]
        for part in re.split("[?&#]", url):
            found += _embedded(part)
        for name, value in headers.items():
            found += _embedded(value)
            if _HEADER_NAME.search(name):
                # The credential alone is a secret too, without a scheme such as "Basic".
                found.append(value.rpartition(" ")[2])
                if "${" not in value:
                    found.append(value)
        self._add_written(found)

    def _add_written(self, values: Iterable[str]) -> None:
        """The values may be a config's own: `${TOKEN}` is no secret, though its default is."""
        found = []
        for value in values:
            if not _REFERENCE.match(value):
                found += [value, without_escapes(value)]
            found += (default for default in _REFERENCE.findall(value) if "${" not in default)
        self.add(found)

    def are_in(self, text: str) -> bool:
        return self.mask(text) != text

    def mask_bytes(self, data: bytes) -> bytes:
        for value in self._values:
            data = data.replace(value, b"***")
        return data

    def mask(self, text: str) -> str:
        return self.mask_bytes(_encode(text)).decode("utf-8", "replace")

    def mask_url(self, settings: Settings) -> str | None:
        if not settings.url:
            return None
        return self.mask(without_escapes(settings.url))

    def mask_command(self, settings: Settings) -> list[str]:
        return [self.mask(without_escapes(part)) for part in settings.argv]
