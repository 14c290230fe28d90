"""Collects a list that a server hands out in pages.

A page is taken by its members, which the daemon finds with msgspec. A client cannot afford that
import, and has its results as text, so the methods that are named for text use `jsontext`.
"""

from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim
from mcpd.wire.protocol import LISTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpd.wire.jsonrpc import Json, Members

MAX_PAGES = 10_000
MAX_LIST_SIZE = 64 << 20  # The limit is for a daemon. A client's memory is its own to spend.


class Pages:
    """One list. While there are `params`, ask with them, and `add` the result."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.count = 0
        self.params: Members | None = {}
        self._parts: list[bytes] = []  # Each part is a page's array without its brackets.
        self._size = 0
        self._cursors: set[bytes] = set()

    def add(self, page: "Members", is_limited: bool = True) -> None:
        """Raises McpdError if the pages do not end. An empty string is a cursor like any other."""
        asked_with, self.params = self.params, None
        self.count += 1
        self._size += sum(map(len, page.values()))
        cursor = bytes(page.get("nextCursor", b"null"))
        if asked_with == {"cursor": b'""'} and cursor in self._cursors:
            return  # Some servers end a list with "", and give an earlier page again for it.
        array = memoryview(page.get(LISTS[self.method][1], b""))
        if bytes(array[:1]) == b"[":
            self._parts.append(bytes(array[1:-1]).strip())
        if cursor == b"null":
            return
        if cursor in self._cursors or self.count > MAX_PAGES:
            shown = cursor.decode("utf-8", "replace")
            fault = f"the pages of {self.method} go round in a loop, at the cursor {shown}"
            raise McpdError(fault, "server_error")
        if is_limited and self._size > MAX_LIST_SIZE:
            raise McpdError(f"the pages of {self.method} do not end", "server_error")
        self._cursors.add(cursor)
        self.params = {"cursor": cursor}

    def array(self) -> bytes:
        return b"[%b]" % b",".join(filter(None, self._parts))

    def text_params(self) -> dict[str, object]:
        return {key: _as_text(value) for key, value in (self.params or {}).items()}

    def add_text(self, result: str) -> None:
        try:
            page = jsontext.members(result)
        except jsontext.BadJson:
            page = None
        if page is None or not page.get(LISTS[self.method][1], "[]").startswith("["):
            raise McpdError(f"the answer to {self.method} holds no list", "server_error")
        self.add({key: _as_bytes(text) for key, text in page.items()}, is_limited=False)

    def text_items(self) -> list[Verbatim]:
        """The objects in the list, each as the server wrote it."""
        return [item for item in jsontext.elements(_as_text(self.array())) if item.startswith("{")]


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _as_text(value: "Json") -> Verbatim:
    return Verbatim(value, "utf-8", "surrogatepass")


def list_all(method: str, ask: "Callable[[str, dict[str, object]], str]") -> list[Verbatim]:
    """Every page's items. `ask` takes a method and its params, and returns the result as JSON."""
    pages = Pages(method)
    while pages.params is not None:
        pages.add_text(ask(method, pages.text_params()))
    return pages.text_items()
