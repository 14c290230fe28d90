"""The daemon's side of the search by meaning: starts the embedder, feeds it, and ends it when idle.

A search never depends on the embedder. Whenever that cannot answer soon, `WordsOnly` says why, and
the words rank alone. The embedder has one request open at a time, so no query is sent while the
lists are being fed to it.
"""

import asyncio
import os
import sys
import time
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcpd.core.groups.lists.directory import Listing
from mcpd.core.groups.lists.names import Route
from mcpd.daemon import background
from mcpd.daemon.search import model
from mcpd.wire import jsonrpc, jsontext

IDLE_TIMEOUT = 600.0
FEED_PATIENCE = 3.0  # In this time the embedder starts, and reads the vectors that it has saved.
QUERY_TIMEOUT = 10.0
RETRY_DELAY = 60.0

_MAX_ANSWER = 64 << 20
_CURE = "run: mcpd find --setup"


class WordsOnly(Exception):
    """The message says why meaning has no part in this search, and is empty without the extra."""


class MeaningIndex:
    """Takes one search at a time."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._setup: int | None = None  # The model was chosen at this time.
        self._process: asyncio.subprocess.Process | None = None
        self._fed: dict[str, Listing] = {}  # The process holds these lists, by server.
        self._feeding: asyncio.Task[None] | None = None
        self._patience_ends = 0.0
        self._failure = ""
        self._retry_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def pids(self) -> list[int]:
        return [self._process.pid] if self._process else []

    async def nearest(
        self, listings: dict[str, Listing], query: str, count: int
    ) -> dict[Route, float]:
        """The cosines of the `count` tools that are nearest to the query."""
        if any("LATIN" not in unicodedata.name(each, "") for each in query if each.isalpha()):
            return {}  # The small models know English, and would spoil what the words have found.
        await self._check_setup()
        while True:
            if self._failure and time.monotonic() < self._retry_at:
                raise WordsOnly(self._failure)
            if not self._feeding and not self._start_feeding(listings):
                break
            if self._feeding:
                patience = max(0, self._patience_ends - time.monotonic())
                if not (await asyncio.wait([self._feeding], timeout=patience))[0]:
                    raise WordsOnly("the tools are still being embedded")
        if not self._process:  # There is no tool.
            return {}
        request = jsontext.encode({"query": query, "servers": list(listings), "count": count})
        found = await self._ask(request, QUERY_TIMEOUT)
        return {Route(server, tool): cosine for server, tool, cosine in found}

    async def _check_setup(self) -> None:
        """A new `find --setup` counts from the next search on."""
        setup = await background.in_thread(self._time_of_setup)
        if setup != self._setup:
            self._setup, self._failure = setup, ""
            self.close()
        if setup is None:
            has_extra = await background.in_thread(model.has_extra)
            raise WordsOnly(f"no model is set up; {_CURE}" if has_extra else "")

    def _time_of_setup(self) -> int | None:
        with suppress(OSError):
            return model.choice_file(self._state).stat().st_mtime_ns
        return None

    def _start_feeding(self, listings: dict[str, Listing]) -> bool:
        """False if the embedder has these lists already."""
        if self._process and self._process.returncode is not None:
            self.close()
        changed = {name: each for name, each in listings.items() if self._fed.get(name, {}) != each}
        if changed:
            self._patience_ends = time.monotonic() + FEED_PATIENCE
            self._feeding = background.spawn(self._feed(changed))
        return bool(changed)

    async def _feed(self, listings: dict[str, Listing]) -> None:
        with suppress(WordsOnly):  # The next search reports the failure.
            for server, listing in listings.items():
                tools = jsonrpc.build_array(list(listing.values()))
                await self._ask(jsonrpc.build({"server": jsontext.encode(server), "tools": tools}))
                self._fed[server] = listing
        self._feeding = None

    async def _ask(self, request: bytes, timeout: float | None = None) -> list[list[Any]]:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            async with asyncio.timeout(timeout):
                answer = await self._exchange(request)
        except (OSError, ValueError) as error:
            answer = str(error) or "its process does not answer"
        except asyncio.CancelledError:
            self._end_process()  # The answer would be taken for that of the next request.
            raise
        if isinstance(answer, str):
            self._end_process()
            self._failure = f"the model has failed: {answer.strip()[:300]}; {_CURE}"
            self._retry_at = time.monotonic() + RETRY_DELAY
            raise WordsOnly(self._failure)
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self.close)
        return answer or []

    async def _exchange(self, request: bytes) -> Any:
        if not self._process:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "mcpd.daemon.search.embedder", self._state),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                cwd=Path(__file__).parents[3],  # There `-m` finds this mcpd, and no other.
                env=os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"},
                limit=_MAX_ANSWER,
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(request + b"\n")
        if line := await self._process.stdout.readline():
            return jsontext.loads(line.decode())
        return "its process has ended, as it does without the extra [search]"

    def close(self) -> None:
        if self._feeding:
            self._feeding.cancel()
            self._feeding = None
        self._end_process()

    def _end_process(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None
        self._fed = {}
