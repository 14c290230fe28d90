"""Unfinished replies count towards the daemon's memory budget."""

import asyncio
import select
from contextlib import aclosing

import pytest
from support import PATIENCE
from web_support import Handler, Listener

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.daemon.budget import BUDGET, Holder
from mcpd.daemon.upstream.http.responses import Responses
from mcpd.web import endpoint
from mcpd.web.client import HttpClient


class Unfinished(Handler):
    def serve(self, path):
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: {path[1:]}\r\n\r\n".encode())
        self.wfile.write(b"data: " + b"x" * 100_000)
        select.select([self.connection], [], [], PATIENCE)


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_of_three_unfinished_replies_one_is_dropped(kind, monkeypatch):
    monkeypatch.setattr(BUDGET, "limit", 250_000)
    responses = Responses(Holder("r"), Secrets(), 1 << 20)

    async def read(http, url):
        response = await http.request("GET", url, {})
        await responses.read_reply(response, b"1", responses.new_reader(), print)

    async def run(url):
        before = BUDGET.total
        target = endpoint.resolve(Settings(url=url), {}, Secrets())
        async with aclosing(await HttpClient.open(target)) as http:
            tasks = [asyncio.create_task(read(http, url)) for _ in range(3)]
            (dropped,), kept = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            assert dropped.exception().reason == "too_large"
            for task in kept:
                task.cancel()
            await asyncio.wait(kept)
        assert BUDGET.total == before

    with Listener(Unfinished) as server:
        asyncio.run(run(f"{server.origin}/{kind}"))
