"""Collects the items of a list that a server hands out in pages."""

from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.protocol import LISTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_PAGES = 10_000


class Cursors:
    """Tells where one list ends. An empty string is a cursor like any other."""

    def __init__(self, method: str) -> None:
        self._method = method
        self._seen: set[bytes] = set()
        self._last = b""

    def is_repeat(self, cursor: bytes) -> bool:
        """Some servers end a list with the cursor "", and give an earlier page again for it."""
        return self._last == b'""' and cursor in self._seen

    def goes_on(self, cursor: bytes) -> bool:
        """Takes a page's `nextCursor` as JSON, or no bytes if it has none."""
        if cursor in (b"", b"null") or self.is_repeat(cursor):
            return False
        if cursor in self._seen or len(self._seen) >= MAX_PAGES:
            shown = cursor.decode("utf-8", "replace")
            fault = f"the pages of {self._method} go round in a loop, at the cursor {shown}"
            raise McpdError(fault, "server_error")
        self._seen.add(cursor)
        self._last = cursor
        return True


class Pages:
    """One list. While there are `params`, ask with them, and `add` the result."""

    def __init__(self, method: str) -> None:
        self.items: list[jsontext.Verbatim] = []  # each as the server wrote it
        self.params: dict[str, object] | None = {}  # of the request for the next page
        self._method = method
        self._cursors = Cursors(method)

    def add(self, result: str) -> None:
        key = LISTS[self._method][1]
        try:
            page = jsontext.members(result)
            items = jsontext.elements(page.get(key, "[]"))
        except jsontext.BadJson:
            raise McpdError(f"the answer to {self._method} holds no list", "server_error") from None
        cursor = page.get("nextCursor", "").encode("utf-8", "backslashreplace")
        if not self._cursors.is_repeat(cursor):
            self.items += [item for item in items if item.startswith("{")]
        self.params = {"cursor": page["nextCursor"]} if self._cursors.goes_on(cursor) else None


def list_all(
    method: str, ask: "Callable[[str, dict[str, object]], str]"
) -> list[jsontext.Verbatim]:
    """Every page's items. `ask` takes a method and its params, and returns the result as JSON."""
    pages = Pages(method)
    while pages.params is not None:
        pages.add(ask(method, pages.params))
    return pages.items
