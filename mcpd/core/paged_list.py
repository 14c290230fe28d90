"""Collects a list that comes in pages, for a server's catalog and for a group."""

from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import Json, Members, members
from mcpd.wire.pager import Cursors
from mcpd.wire.protocol import LISTS

MAX_LIST_SIZE = 64 << 20


class PagedList:
    def __init__(self, method: str) -> None:
        self.method = method
        self.pages = 0
        self._cursors = Cursors(method)
        self._parts: list[bytes] = []  # Each part is a page's array without its brackets.
        self._size = 0

    def add(self, result: Json) -> Members | None:
        """Takes a page, and returns the params that ask for the next one, or None after the last.

        Raises McpdError if the pages do not end.
        """
        page = members(result)
        self.pages += 1
        self._size += len(result)
        cursor = bytes(page.get("nextCursor", b""))
        array = page.get(LISTS[self.method][1], b"")
        if jsonrpc.first_byte(array) == b"[" and not self._cursors.is_repeat(cursor):
            self._parts.append(bytes(memoryview(array)[1:-1]).strip())
        if not self._cursors.goes_on(cursor):
            return None
        if self._size > MAX_LIST_SIZE:
            raise McpdError(f"the pages of {self.method} do not end", "server_error")
        return {"cursor": cursor}

    def array(self) -> bytes:
        return jsonrpc.build_array(filter(None, self._parts))
