"""A program in a real pseudo-terminal, and the screen that a person would see."""

import fcntl
import os
import select
import struct
import termios
import time

import fork_server
import pyte
from support import MCPD, PATIENCE

CTRL_C, CTRL_D, ENTER, TAB, UP = "\x03", "\x04", "\r", "\t", "\x1b[A"

# Sets the title, clears the screen, turns red, and does so again with an 8-bit introducer.
ESCAPES = "\x1b]0;owned\x07\x1b[2J\x1b[31m\x9b31m"
ESCAPES_SHOWN = r"\u001b]0;owned\u0007\u001b[2J\u001b[31m\u009b31m"


class Terminal:
    """Use it in a `with`, which ends the program."""

    def __init__(self, mcpd, *words, program=MCPD, env=None, columns=160, rows=50):
        self.screen = pyte.Screen(columns, rows)
        self.raw = b""
        self._rows = [""] * rows
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._modes = termios.tcgetattr(self._slave)
        self.process = fork_server.start(
            [program, *map(str, words)],
            env=mcpd.env | {"TERM": "xterm-256color"} | (env or {}),
            cwd=mcpd.folder,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            in_terminal=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.hang_up()
        os.close(self._slave)
        self.process.wait()
        assert b"Traceback" not in self.raw and b"internal error" not in self.raw, self.text

    def _display(self):
        """Like `screen.display`, which is slow, since it draws every row anew."""
        for number in self.screen.dirty:
            row = self.screen.buffer[number]
            self._rows[number] = "".join(row[x].data for x in range(self.screen.columns))
        self.screen.dirty.clear()
        return self._rows

    @property
    def lines(self):
        return [line.rstrip() for line in self._display()]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def cursor_line(self):
        """Up to the cursor."""
        return self._display()[self.screen.cursor.y][: self.screen.cursor.x]

    @property
    def colours(self):
        """All that the screen shows."""
        cells = [cell for row in self.screen.buffer.values() for cell in row.values()]
        return {colour for cell in cells for colour in (cell.fg, cell.bg)} - {"default"}

    def colour_of(self, text):
        row = next(row for row, line in enumerate(self.lines) if text in line)
        return self.screen.buffer[row][self.lines[row].index(text)].fg

    def type(self, keys):
        os.write(self._master, keys.encode())

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
        self._master = None

    def _read(self, timeout):
        if not select.select([self._master], [], [], timeout)[0]:
            return False
        data = os.read(self._master, 1 << 16)
        self.raw += data
        self._stream.feed(data)
        return True

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting; the screen is:\n{self.text}"
            self._read(0.05)
        return value

    def shows(self, *parts):
        """Waits for a line that holds all of them, and returns it."""
        return self.until(
            lambda: next((line for line in self.lines if all(p in line for p in parts)), None)
        )

    def prompts(self, text):
        self.until(lambda: self.cursor_line == text)

    def ends(self, status=0):
        """Also checks that the terminal is left as it was found."""
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        assert self.process.returncode == status, self.text
        assert termios.tcgetattr(self._master) == self._modes
        assert not self.screen.cursor.hidden

    def obeyed_no_escapes(self):
        return (
            self.screen.title == "" and b"\x1b[2J" not in self.raw and b"\xc2\x9b" not in self.raw
        )
