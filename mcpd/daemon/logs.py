"""A server's log and recording. A disk that is full or gone loses lines and stops nothing."""

import mmap
import os
import re
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from mcpd import paths
from mcpd.config import folders
from mcpd.config.secrets import Secrets
from mcpd.core.capture import Capture, Entry, render, timestamp
from mcpd.wire.framer import Lines, Oversize

_LOG_FILES, _LOG_FILE_SIZE = 2, 5 << 20
_RECORDING_FILES, _RECORDING_FILE_SIZE = 5, 10 << 20
_MAX_LINE = 128 << 10
_CUT_LINE = 2000
_RECENT_LINES = 10
_ENTRY_START = b'{"seq":'
_ENTRY_SEQ = re.compile(rb'^\{"seq":(\d+),', re.MULTILINE)


def _open_private(path: str, flags: int) -> int:
    # If somebody has put a named pipe there, its lines are lost rather than waited for.
    return os.open(path, flags | os.O_NONBLOCK, 0o600)


class RotatingFile:
    """Opened for each write, so that it costs no descriptor and survives being deleted."""

    def __init__(self, path: Path, files: int, size: int) -> None:
        self.path = path
        self._files = files
        self._size = size
        self._may_be_torn = True

    def append(self, data: bytes) -> None:
        with suppress(OSError):
            may_be_torn, self._may_be_torn = self._may_be_torn, True
            paths.make_folder(str(self.path.parent))
            with suppress(FileNotFoundError):
                size = self.path.stat().st_size
                if size and size + len(data) > self._size:
                    self._rotate()
            with open(self.path, "a+b", opener=_open_private) as file:
                end = file.tell()
                if may_be_torn and end and os.pread(file.fileno(), 1, end - 1) != b"\n":
                    file.write(b"\n")
                file.write(data)
            self._may_be_torn = False

    def _rotate(self) -> None:
        names = [str(self.path), *(f"{self.path}.{number}" for number in range(1, self._files))]
        for older, newer in zip(names[:0:-1], names[-2::-1], strict=True):
            with suppress(FileNotFoundError):
                os.replace(newer, older)


class LogRecord(Struct):
    last_stderr: list[str]
    stderr_since_start: list[str]
    refused_hosts: list[str]


class Log:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._file = RotatingFile(path, _LOG_FILES, _LOG_FILE_SIZE)
        self._secrets = secrets
        self.path = path
        self.last_stderr: deque[str] = deque(maxlen=_RECENT_LINES)
        self.stderr_since_start: deque[str] = deque(maxlen=_RECENT_LINES)
        # What a sandbox has refused since the last start, as entries that `hosts` lacks.
        self.refused_hosts: deque[str] = deque(maxlen=_RECENT_LINES)

    def record(self) -> LogRecord:
        return LogRecord([*self.last_stderr], [*self.stderr_since_start], [*self.refused_hosts])

    def load(self, record: LogRecord) -> None:
        self.last_stderr += record.last_stderr
        self.stderr_since_start += record.stderr_since_start
        self.refused_hosts += record.refused_hosts

    def note(self, text: str) -> None:
        self.write("mcpd", [*text.encode("utf-8", "replace").split(b"\n")])

    def write(self, source: str, lines: Lines) -> None:
        texts = [
            line if isinstance(line, bytes) and len(line) <= _MAX_LINE else self._cut(line)
            for line in lines
        ]
        data = self._secrets.mask_bytes(
            b"\n".join(texts).replace(b"\r\n", b"\n").removesuffix(b"\r")
        )
        if source == "stderr":
            recent = data.rsplit(b"\n", _RECENT_LINES)[-_RECENT_LINES:]
            shown = [line[:500].decode("utf-8", "replace") for line in recent if line.strip()]
            self.last_stderr += shown
            self.stderr_since_start += shown
        prefix = b"%b %b: " % (timestamp(time.time()), source.encode())
        self._file.append(prefix + data.replace(b"\n", b"\n" + prefix) + b"\n")

    def _cut(self, line: bytes | Oversize) -> bytes:
        head, size = (
            (line[: 2 * _CUT_LINE], len(line))
            if isinstance(line, bytes)
            else (line.head, line.size)
        )
        # Masked before the cut, which could otherwise leave half of a secret.
        return b"%b [cut: the line has %d bytes]" % (
            self._secrets.mask_bytes(head)[:_CUT_LINE],
            size,
        )


def daemon_log() -> Log:
    return Log(folders.state_folder() / "daemon.log", Secrets())


class Recorder:
    def __init__(self, path: Path, capture: Capture) -> None:
        self._file = RotatingFile(path, _RECORDING_FILES, _RECORDING_FILE_SIZE)
        self._capture = capture
        capture.unrecorded = []
        capture.seq = max(capture.seq, self._last_seq())

    def _last_seq(self) -> int:
        for part in reversed(folders.with_rotated(self._file.path)):
            with suppress(OSError, ValueError):  # An empty file cannot be mapped.
                if seq := _last_seq_in(part):
                    return seq
        return 0

    def flush(self) -> None:
        entries = self._capture.unrecorded
        if not entries:
            return
        # A message for many clients is an entry for each. Every full batch starts a new file, so
        # those before the last few would be rotated away at once.
        for batch in _file_sized(entries)[-_RECORDING_FILES:]:
            self._file.append(b"\n".join([*map(render, batch), b""]))
        entries.clear()


def _last_seq_in(path: Path) -> int:
    """Searches from the end, so that a long recording costs no more than a short one."""
    with (
        open(path, "rb", opener=_open_private) as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        start = len(text)
        while (start := text.rfind(_ENTRY_START, 0, start)) >= 0:
            if found := _ENTRY_SEQ.match(text, start):
                return int(found[1])
    return 0


def _file_sized(entries: list[Entry]) -> list[list[Entry]]:
    batches: list[list[Entry]] = [[]]
    size = 0
    for entry in entries:
        if size > _RECORDING_FILE_SIZE:
            batches.append([])
            size = 0
        batches[-1].append(entry)
        size += len(entry[-1])
    return batches
