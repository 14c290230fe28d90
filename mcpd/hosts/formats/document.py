"""A host's config file: its text, its data, and the way back to bytes of the same kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcpd import inputs
from mcpd.config import files, toml_editor
from mcpd.config.toml_editor import Keys
from mcpd.hosts.formats import jsonc
from mcpd.wire.errors import McpdError
from mcpd.wire.text import decode, encode_like


class Document:
    def __init__(self, path: Path, *, is_toml: bool | None = None) -> None:
        self.path = path
        self.is_toml = path.suffix.lower() == ".toml" if is_toml is None else is_toml
        self._syntax = toml_editor if self.is_toml else jsonc
        self.content = inputs.read_bytes(str(path))
        self.text = decode(self.content, str(path))
        self.data = self.parse(self.text)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except McpdError as error:
            raise McpdError(f"{self.path}: {error}") from None

    def parse(self, text: str) -> Any:
        with self._naming_the_file():
            return self._syntax.loads(text)

    def edit(self, text: str, entries: Mapping[Keys, Mapping[str, Any]]) -> Iterator[str]:
        with self._naming_the_file():
            yield from self._syntax.edit(text, entries)

    def write(self, text: str) -> None:
        files.replace_content(self.path, self.content, encode_like(self.content, text))


def dig(data: object, *keys: str) -> Any:
    """What is at these keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
