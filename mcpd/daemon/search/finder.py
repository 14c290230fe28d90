"""Ranks a group's tools for a query: by words, and by meaning where a model is set up.

A tool whose very name is the query comes first. For the others, the score is the cosine between the
query and the tool, plus a bonus for the words that they share.
"""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from mcpd.config import folders
from mcpd.core.groups.lists.directory import Directory, Listing
from mcpd.core.groups.lists.names import Route
from mcpd.daemon import background
from mcpd.daemon.search.meaning_index import MeaningIndex, WordsOnly
from mcpd.wire import jsonrpc

if TYPE_CHECKING:
    from mcpd.daemon.search.word_index import ToolIndex

WORD_BONUS = 0.2  # The best match by words gets this, and the others their share of it.
MIN_COSINE = 0.15  # Below this, a tool that shares no word with the query is not found.
CANDIDATES = 100  # Each of the two rankings gives so many.


class Finder:
    def __init__(self, has_server: Callable[[str], bool]) -> None:
        """`has_server` tells the names of those that exist. The index forgets the others."""
        self._has_server = has_server
        self._meaning = MeaningIndex(folders.state_folder())
        self._indexed: dict[str, Listing] = {}
        # Two clients may have other lists of one server, so an update and its query go together.
        self._turn = asyncio.Lock()

    @property
    def helper_pids(self) -> list[int]:
        return self._meaning.pids

    async def search(
        self,
        directory: Directory,
        query: str,
        limit: int,
        tell: Callable[[str], None] | None = None,
    ) -> list[Route]:
        """The best of the tools that the directory shows. `tell` hears why words rank alone."""
        count = max(limit, CANDIDATES)
        async with self._turn:
            by_words = await background.in_thread(lambda: self._by_words(directory, query, count))
            try:
                cosines = await self._by_meaning(directory, query, count)
            except WordsOnly as reason:
                cosines = {}
                if tell and str(reason):
                    tell(str(reason))
        return combine(query, by_words, cosines)[:limit]

    async def _by_meaning(self, directory: Directory, query: str, count: int) -> dict[Route, float]:
        hidden = sum(map(len, directory.listings.values())) - len(directory.names)
        cosines = await self._meaning.nearest(directory.listings, query, count + hidden)
        return {route: cosine for route, cosine in cosines.items() if route in directory.names}

    @cached_property
    def _words(self) -> "ToolIndex":
        from mcpd.daemon.search.word_index import ToolIndex  # SQLite costs a daemon megabytes.

        return ToolIndex()

    def _by_words(self, directory: Directory, query: str, count: int) -> dict[Route, float]:
        for server in [server for server in self._indexed if not self._has_server(server)]:
            self._words.update(server, [])
            del self._indexed[server]
        for server, listing in directory.listings.items():
            if self._indexed.get(server) != listing:
                self._words.update(server, map(jsonrpc.decode, listing.values()))
                self._indexed[server] = listing
        return self._words.search(query, count, lambda route: route in directory.names)


def combine(query: str, by_words: dict[Route, float], cosines: dict[Route, float]) -> list[Route]:
    """Both rankings as one. Each has its best first."""
    if not cosines:
        return list(by_words)
    best_by_words = max(by_words.values(), default=0) or 1
    least_cosine = min(cosines.values())  # A tool that has no cosine here is no nearer than this.

    def rank(route: Route) -> tuple[bool, float]:
        bonus = WORD_BONUS * by_words.get(route, 0) / best_by_words
        return route.key == query.strip(), cosines.get(route, least_cosine) + bonus

    near = [route for route, cosine in cosines.items() if cosine >= MIN_COSINE]
    return sorted(dict.fromkeys([*by_words, *near]), key=rank, reverse=True)
