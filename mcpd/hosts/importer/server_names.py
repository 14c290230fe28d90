"""The names that an imported server may get."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count

from mcpd.hosts.formats import known
from mcpd.hosts.formats.sources import Entry

_MAX_NAME = 64
_MAX_PROJECT_NAME = 24


def plain(text: str) -> str:
    """`Café Tools!` becomes `Cafe-Tools`."""
    letters = unicodedata.normalize("NFKD", text)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return "-".join(re.findall(r"[A-Za-z0-9_.-]+", unaccented)).lstrip("_.-")


def _with_suffix(entry: Entry, suffix: str) -> str:
    name = plain(entry.name) or "server"
    return name[: _MAX_NAME - len(suffix)] + suffix


def _place(entry: Entry) -> str:
    project = plain(entry.project.name) if entry.project else ""
    return project[:_MAX_PROJECT_NAME] or entry.host.name


def choices(entry: Entry) -> Iterator[str]:
    """`db`, `db-cursor`, `db-cursor-2` and so on, without end."""
    yield _with_suffix(entry, "")
    yield _with_suffix(entry, f"-{_place(entry)}")
    for number in count(2):
        yield _with_suffix(entry, f"-{_place(entry)}-{number}")


def related(entry: Entry, names: Iterable[str]) -> list[str]:
    """Those of the names that an entry called like this one may have got, in any host."""
    places = [_place(entry), *(host.name for host in (*known.HOSTS, known.UNKNOWN))]
    suffix_pattern = re.compile(rf"-({'|'.join(map(re.escape, places))})(-\d+)?$")
    found = []
    for name in sorted(names, key=len):
        suffix = suffix_pattern.search(name)
        if name == _with_suffix(entry, "") or (suffix and name == _with_suffix(entry, suffix[0])):
            found.append(name)
    return found
