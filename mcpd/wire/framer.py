"""Bytes in, lines out, in bounded memory. Only a line feed ends a line."""

END_SIZE = 4096

_LF = ord("\n")

# A line without its end: its head, its tail and its size. A head of that size is all of it.
Unfinished = tuple[bytes, bytes, int]


class Oversize:
    """The two ends of a line that was not kept: enough to tell whose it was.

    It was past the limit or, if its size says otherwise, there was no memory for it.
    """

    def __init__(self, head: bytes, tail: bytes, size: int) -> None:
        self.head = head[:END_SIZE]
        self.tail = tail[-END_SIZE:]
        self.size = size


class Framer:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.pending = 0
        self._partial = bytearray()
        self._oversize: Oversize | None = None

    def feed(self, chunk: bytes) -> list[bytes | Oversize]:
        if _LF not in chunk:
            self._keep(chunk)
            return []
        pieces = chunk.split(b"\n")
        rest = pieces.pop()
        lines: list[bytes | Oversize] = pieces  # type: ignore[assignment]
        if len(chunk) > self.limit:
            lines = list(map(self.checked, pieces))
        if self.pending:
            self._keep(pieces[0])
            lines[:1] = self.finish()
        if rest:
            self._keep(rest)
        return lines

    def checked(self, line: bytes | Oversize) -> bytes | Oversize:
        """A whole line, or its ends if it is past the limit."""
        if isinstance(line, bytes) and len(line) > self.limit:
            return Oversize(line, line, len(line))
        return line

    @property
    def held(self) -> int:
        """The bytes that the unfinished line takes."""
        return len(self._partial)

    def record(self) -> Unfinished:
        if ends := self._oversize:
            return ends.head, ends.tail, ends.size
        return bytes(self._partial), b"", self.pending

    def load(self, record: Unfinished) -> None:
        head, _, self.pending = record
        if len(head) == self.pending:
            self._partial += head
        else:
            self._oversize = Oversize(*record)

    def give_up(self) -> None:
        """Keeps only the two ends of the unfinished line."""
        if self._partial:
            head, tail = bytes(self._partial[:END_SIZE]), bytes(self._partial[-END_SIZE:])
            self._oversize = Oversize(head, tail, self.pending)
            self._partial = bytearray()

    def finish(self) -> list[bytes | Oversize]:
        """The unfinished line, if there is one."""
        try:
            line = self._oversize or bytes(self._partial)
        except MemoryError:
            self.give_up()
            return self.finish()
        self._partial, self._oversize, self.pending = bytearray(), None, 0
        return [line] if line else []

    def _keep(self, piece: bytes) -> None:
        self.pending += len(piece)
        if not self._oversize:
            try:
                self._partial += piece
            except MemoryError:
                self.give_up()
            else:
                if self.pending > self.limit:
                    self.give_up()
                return
        ends = self._oversize or Oversize(piece, b"", 0)
        self._oversize = Oversize(ends.head, ends.tail + piece[-END_SIZE:], self.pending)
