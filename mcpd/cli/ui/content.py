"""Prints a result's blocks. What cannot be printed is saved to a file, or else mentioned."""

import base64
import itertools
import mimetypes
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from mcpd.cli import Arguments, output
from mcpd.wire import jsontext
from mcpd.wire.errors import EXIT_ERROR, McpdError

if TYPE_CHECKING:
    from mcpd.cli.ui.overflow import Kind

Block = dict[str, Any]


class Printer:
    """Gathers one result's output, and prints it at the end of a `with` block."""

    def __init__(self, arguments: Arguments, stem: str) -> None:
        """Obeys the output options among `arguments`. Saved files' names begin with `stem`."""
        self._folder = arguments.get("--save")
        self._is_raw = arguments.has("--raw")
        self._wants_json = arguments.has("--json")
        self._wants_structured = arguments.has("--structured")
        self._limit = output.size_limit(arguments.get("--max-output"))
        self._subject = stem
        # The server picks no part of a path.
        self._stem = "".join(c if c.isalnum() or c in "-_" else "_" for c in stem)[:60]
        self._gathered = bytearray()
        self._kind: Kind = "txt"
        self._fd = output.STDOUT

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        data = bytes(self._gathered)
        if 0 < self._limit < len(data):
            from mcpd.cli.ui.overflow import shorten

            data = shorten(data, self._limit, self._kind, self._stem)
        with suppress(BrokenPipeError):  # The exit status is due even if the reader has left.
            if self._fd == output.STDERR or os.isatty(self._fd):
                output.write(data.decode("utf-8", "replace"), self._fd)
            else:
                output.write_bytes(data, self._fd)

    def tool_result(self, text: str, result: Any, blocks: list[Block]) -> int:
        """Takes the result as JSON, decoded and by block, and returns the exit status."""
        fields = result if isinstance(result, dict) else {}
        has_failed = fields.get("isError") is True
        has_structured = "structuredContent" in fields
        has_text = any((_text_of(block) or "").strip() for block in blocks)
        # A blank text block is only there because the protocol asks for content.
        others = blocks if has_text else [b for b in blocks if b.get("type") != "text"]
        if self._wants_json:
            self.json(text, blocks)
        elif has_failed:
            self._fd = output.STDERR
            if not has_text:
                reason = jsontext.member(text, "structuredContent")
                self._print(reason or f"{self._subject} failed, and gave no reason")
            self.blocks(others)
        elif self._wants_structured and has_structured:
            self.json(jsontext.member(text, "structuredContent"), blocks)
        elif self._wants_structured:
            output.complain(f"{self._subject} gave no structuredContent, but this:")
            self._fd = output.STDERR
            self.blocks(blocks)
            return EXIT_ERROR
        elif len(blocks) == 1 and self._goes_as_bytes(blocks[0]):
            self._write_bytes(blocks[0])
        elif has_structured and not has_text:
            self._print(jsontext.member(text, "structuredContent"))
            self.blocks(others)
        else:
            self.blocks(blocks)
        return EXIT_ERROR if has_failed else 0

    def resource(self, blocks: list[Block]) -> None:
        """A resource's parts belong together, so every blob may go into the pipe."""
        for block in blocks:
            if self._goes_as_bytes(block):
                self._write_bytes(block)
            else:
                self.blocks([block])

    def json(self, text: str, blocks: list[Block]) -> None:
        """Prints JSON in place of the blocks, which are still saved."""
        self._kind = "json"
        self._print(text)
        for block in blocks:
            self._save(block)

    def blocks(self, blocks: list[Block]) -> None:
        for block in blocks:
            text = _text_of(block)
            if text is not None:
                self._print(text)
            if not self._save(block) and text is None:
                output.note(_mention(block))

    def _print(self, text: str) -> None:
        self._gathered += text.encode("utf-8", "backslashreplace")
        if not text.endswith("\n") and not (self._is_raw and self._fd == output.STDOUT):
            self._gathered += b"\n"

    def _goes_as_bytes(self, block: Block) -> bool:
        return _encoded_in(block) is not None and not (self._folder or os.isatty(output.STDOUT))

    def _write_bytes(self, block: Block) -> None:
        self._kind = "bin"
        self._gathered += _decoded(_encoded_in(block) or "")

    def _save(self, block: Block) -> bool:
        """False if nothing is to be saved. A plain text block never is."""
        if not self._folder or block.get("type") == "text":
            return False
        if (text := _text_of(block)) is not None:
            data, fallback = text.encode("utf-8", "backslashreplace"), ".txt"
        elif (encoded := _encoded_in(block)) is not None:
            data, fallback = _decoded(encoded), ".bin"
        else:
            return False
        extension = mimetypes.guess_extension(_kind_of(block).partition(";")[0]) or fallback
        output.note(f"saved {_write_new_file(data, self._folder, self._stem, extension)}")
        return True


def _inner(block: Block) -> Block:
    """An embedded resource's contents, or the block itself."""
    resource = block.get("resource")
    return resource if isinstance(resource, dict) else block


def _text_of(block: Block) -> str | None:
    if block.get("type") == "text":
        return str(block.get("text", ""))
    text = _inner(block).get("text")
    return str(text) if block.get("type") == "resource" and text is not None else None


def _encoded_in(block: Block) -> str | None:
    encoded = _inner(block).get("data", _inner(block).get("blob"))
    return encoded if isinstance(encoded, str) and _text_of(block) is None else None


def _kind_of(block: Block) -> str:
    return str(_inner(block).get("mimeType") or block.get("type") or "blob")


def _decoded(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded + "==")  # some servers leave the padding out
    except ValueError:
        fault = "the server sent a block that is not valid base64"
        raise McpdError(fault, "server_error") from None


def _mention(block: Block) -> str:
    if (encoded := _encoded_in(block)) is None:
        return f"[{block.get('type')} {_inner(block).get('uri', '')}; --json shows it]"
    return f"[{_kind_of(block)}, {len(_decoded(encoded)):,} bytes; --save DIR writes it to a file]"


def _write_new_file(data: bytes, folder: str, stem: str, extension: str) -> str:
    """No file is overwritten."""
    for number in itertools.count(1):
        path = os.path.join(folder, f"{stem}-{number}{extension}")
        with suppress(FileExistsError), open(path, "xb", opener=_for_owner) as file:
            file.write(data)
            break
    return path


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
