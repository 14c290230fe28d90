"""Keeps the search index in step with the members' lists, away from the event loop."""

import asyncio
from collections.abc import Container

from mcpd.core.groups.directory import Directory, Listing
from mcpd.core.groups.names import Route
from mcpd.daemon import background
from mcpd.wire import jsonrpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.daemon.search.word_index import ToolIndex


class Finder:
    def __init__(self, servers: Container[str]) -> None:
        """`servers` holds the names of those that exist. The index forgets the others."""
        self._servers = servers
        self._index: ToolIndex | None = None
        self._indexed: dict[str, Listing] = {}
        # Two clients may have other lists of one server, so an update and its query go together.
        self._turn = asyncio.Lock()

    async def search(self, directory: Directory, query: str, limit: int) -> list[Route]:
        """The best of the tools that the directory shows."""
        async with self._turn:
            return await background.in_thread(lambda: self._search(directory, query, limit))

    def _search(self, directory: Directory, query: str, limit: int) -> list[Route]:
        if self._index is None:
            from mcpd.daemon.search.word_index import (
                ToolIndex,  # SQLite would cost every daemon megabytes.
            )

            self._index = ToolIndex()
        for server in [server for server in self._indexed if server not in self._servers]:
            self._index.update(server, [])
            del self._indexed[server]
        for server, listing in directory.listings.items():
            known = self._indexed.get(server)
            if known is not listing and known != listing:
                self._index.update(server, map(jsonrpc.decode, listing.values()))
            self._indexed[server] = listing

        def is_visible(server: str, name: str) -> bool:
            return Route(server, name) in directory.names

        return [Route(*match) for match in self._index.search(query, limit, is_visible)]
