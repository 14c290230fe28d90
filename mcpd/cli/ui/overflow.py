"""Prints the start of a result that is larger than `--max-output`, and saves the whole.

A call cannot always be repeated, so nothing is cut unless the file has been written.
"""

import os
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, get_args

from mcpd.cli import output
from mcpd.config import files, folders
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

Kind = Literal["txt", "json", "bin"]

MAX_AGE = 24 * 3600
MAX_FILES = 1000
MAX_TOTAL_SIZE = 256 << 20
FILE_PATTERNS = [f"*-{'[0-9a-f]' * 8}.{kind}" for kind in get_args(Kind)]


def shorten(whole: bytes, limit: int, kind: Kind, stem: str) -> bytes:
    """What to print in place of `whole`. The saved file's name begins with `stem`."""
    try:
        path = folders.state_folder() / "output" / f"{stem}-{os.urandom(4).hex()}.{kind}"
        files.write_private(path, whole, durable=False)
    except McpdError as error:
        output.complain(f"the result is printed whole, since it cannot be saved: {error}")
        return whole
    _delete_older(path)
    notice = f"the whole result, {len(whole):,} bytes, is in {path}"
    if kind == "json":
        output.complain(notice)
        summary = {"truncated": True, "path": str(path), "bytes": len(whole)}
        return jsontext.encode(summary | {"head": _head_as_json(whole, limit)}) + b"\n"
    head = _head(whole, limit) if kind == "txt" else ""
    if head and not head.endswith("\n"):
        head += "\n"
    return head.encode() + os.fsencode(f"[mcpd: {notice}]\n")


def _head(whole: bytes, limit: int) -> str:
    """Leaves out a character that the limit would split."""
    return whole[:limit].decode("utf-8", "ignore")


def _head_as_json(whole: bytes, limit: int) -> str:
    """The escapes that the head needs inside a JSON string count towards the limit."""
    head = _head(whole, limit)
    while (excess := len(jsontext.encode(head)) - len('""') - limit) > 0:
        head = head[: -max(1, excess // len(r"\u0000"))]
    return head


def _delete_older(newest: Path) -> None:
    """Keeps the folder within its bounds. Another command may be doing the same."""
    found = {}
    with suppress(OSError):
        for path in chain.from_iterable(map(newest.parent.glob, FILE_PATTERNS)):
            with suppress(OSError):
                found[path] = path.stat()
    total_size = 0
    for count, path in enumerate(sorted(found, key=lambda path: -found[path].st_mtime), 1):
        total_size += found[path].st_size
        is_old = time.time() - found[path].st_mtime > MAX_AGE
        if path != newest and (is_old or count > MAX_FILES or total_size > MAX_TOTAL_SIZE):
            with suppress(OSError):
                path.unlink()
