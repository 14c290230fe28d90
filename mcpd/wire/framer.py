"""Bytes in, lines out, in bounded memory. Only a line feed ends a line."""

from io import BytesIO

END_SIZE = 4096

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


Lines = list[bytes | Oversize]


class Framer:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._begin_line()

    def _begin_line(self) -> None:
        self.pending = 0
        # A `BytesIO` hands out its bytes without a copy, but loses them if it cannot grow. So the
        # two ends are kept beside it. A line that was given up has only those.
        self._whole: BytesIO | None = BytesIO()
        self._head = self._tail = b""

    def feed(self, chunk: bytes) -> Lines:
        first, has_end, rest = chunk.partition(b"\n")
        if not has_end:
            self._keep(chunk)
            return []
        lines: Lines = [first]
        if self.pending or len(first) > self.limit:
            self._keep(first)
            lines = self.finish()
        if rest:
            others = rest.split(b"\n")
            unfinished = others.pop()
            lines += map(self.checked, others) if len(chunk) > self.limit else others
            if unfinished:
                self._keep(unfinished)
        return lines

    def checked(self, line: bytes | Oversize) -> bytes | Oversize:
        """A whole line, or its ends if it is past the limit."""
        if isinstance(line, bytes) and len(line) > self.limit:
            return Oversize(line, line, len(line))
        return line

    @property
    def held(self) -> int:
        """The bytes that the unfinished line takes."""
        return self.pending if self._whole else 0

    def record(self) -> Unfinished:
        if self._whole:
            return self._whole.getvalue(), b"", self.pending
        return self._head, self._tail, self.pending

    def load(self, record: Unfinished) -> None:
        head, _, size = record
        if len(head) == size:
            self._keep(head)
        else:
            self._head, self._tail, self.pending = record
            self.give_up()

    def give_up(self) -> None:
        """Keeps only the two ends of the unfinished line."""
        if self.pending:
            self._whole = None

    def finish(self) -> Lines:
        """The unfinished line, if there is one."""
        whole, ends = self._whole, (self._head, self._tail, self.pending)
        self._begin_line()
        line = whole.getvalue() if whole else Oversize(*ends)
        return [line] if line else []

    def _keep(self, piece: bytes) -> None:
        self.pending += len(piece)
        self._head += piece[: END_SIZE - len(self._head)]
        self._tail = (self._tail + piece[-END_SIZE:])[-END_SIZE:]
        if self.pending > self.limit:
            self.give_up()
        if self._whole:
            try:
                self._whole.write(piece)
            except MemoryError:
                self.give_up()
