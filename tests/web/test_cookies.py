"""The cookies that a session keeps."""

import asyncio
from contextlib import aclosing

from web_support import Handler, Listener

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.web import endpoint
from mcpd.web.client import HttpClient

COOKIES = {
    "/first": "machine=a/b+c=; Path=/first; Secure; SameSite=None",
    "/redirect": "route=1; Max-Age=60",
    "/fixed": "mine=theirs",
    "/aged": "route=; Max-Age=0",
    "/expired": "machine=; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
}


class Baker(Handler):
    def serve(self, path):
        if path == "/redirect":
            self.answer(307, Location="/fixed", Set_Cookie=COOKIES[path])
        else:
            self.answer(200, Set_Cookie=COOKIES[path])


def test_cookies_come_and_go_and_stay_in_their_origin():
    async def run(server, other):
        settings = Settings(url=server.origin, headers={"Cookie": "mine=1"})
        cookies = {}
        async with aclosing(
            await HttpClient.open(endpoint.resolve(settings, {}, Secrets()))
        ) as http:
            for listener, path in (
                *((server, "/first"), (server, "/redirect"), (other, "/expired")),
                *((server, "/aged"), (server, "/expired"), (server, "/fixed")),
            ):
                (await http.request("GET", listener.origin + path, {}, None, cookies)).release()

    with Listener(Baker) as server, Listener(Baker) as other:
        asyncio.run(run(server, other))
    assert [asked[2]["Cookie"] for asked in other.requests] == [None]
    assert [asked[2]["Cookie"] for asked in server.requests] == [
        "mine=1",
        "mine=1; machine=a/b+c=",
        "mine=1; machine=a/b+c=; route=1",
        "mine=1; machine=a/b+c=; route=1",
        "mine=1; machine=a/b+c=",
        "mine=1",
    ]
