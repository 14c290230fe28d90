"""The proxy in this process, between clients and sites of the test's own on loopback."""

import asyncio
import base64
import socket

from sandbox_support import site
from support import PATIENCE

from mcpd.daemon.sandbox.proxy import Proxy


def exchange(hosts, requests, variables=None):
    """The proxy's whole answer to each request, and the entries that it has refused."""
    refused = []

    async def ask(address, request):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(request.encode())
        writer.write_eof()
        try:
            return (await reader.read()).decode()
        finally:
            writer.close()

    async def main():
        listener = socket.create_server(("127.0.0.1", 0), backlog=len(requests))
        address = listener.getsockname()
        on_refused = lambda entry, what: refused.append(entry)  # noqa: E731
        proxy = Proxy(listener.detach(), hosts, variables or {}, on_refused)
        try:
            return await asyncio.gather(*(ask(address, each) for each in requests))
        finally:
            await proxy.close()

    return asyncio.run(asyncio.wait_for(main(), PATIENCE)), refused


def statuses(answers):
    return [int(answer.split()[1]) for answer in answers]


def test_requests_and_tunnels_reach_only_a_listed_site():
    body = "x" * (3 << 20)
    with site() as listed, site() as unlisted:
        (plain, tunnel, *others), refused = exchange(
            [listed.address],
            [
                f"POST http://{listed.address}?q HTTP/1.1\r\nHost: other.example\r\n"
                f"Proxy-Connection: keep-alive\r\nContent-Length: {len(body)}\r\n\r\n{body}",
                f"CONNECT localhost:{listed.server_port} HTTP/1.1\r\n\r\nGET /in HTTP/1.0\r\n\r\n",
                f"CONNECT {unlisted.address} HTTP/1.1\r\n\r\n",
                f"POST http://{listed.address}@{unlisted.address}/ HTTP/1.1\r\n\r\n{body}",
            ],
        )
    assert plain.endswith(f"\r\n\r\n{body}") and tunnel.endswith("hello from outside</h1>")
    assert statuses(others) == [403, 403] and refused == [unlisted.address] * 2
    headers = {"Host": listed.address, "Connection": "close", "Content-Length": str(len(body))}
    assert sorted(listed.requests) == [("GET", "/in", {}), ("POST", "/?q", headers)]
    assert not unlisted.requests


def test_bad_requests_get_an_error_also_beyond_the_limit_on_connections():
    lines = ["GET / HTTP/1.1", "\x16\x03", "GET ftp://a/ HTTP/1.1", "CONNECT a:x HTTP/1.1"]
    lines += ["CONNECT $(a):80 HTTP/1.1", "CONNECT [::1%a]:80 HTTP/1.1", "GET http://[/ HTTP/1.1"]
    answers, refused = exchange([], [f"{line}\r\n\r\n" for line in lines] * 30)
    assert set(statuses(answers)) == {400} and not refused


def test_a_listed_name_needs_its_private_address_listed_and_no_other_is_looked_up(monkeypatch):
    looked_up = []

    def resolve(host, port, *others):
        looked_up.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    with site() as own:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        name, other = (f"{each}.test:{own.server_port}" for each in ("wiki", "other"))
        requests = [f"GET http://{each}/ HTTP/1.1\r\n\r\n" for each in (name, other)]
        answers, refused = exchange([name], requests)
        assert statuses(answers) == [403, 403] and sorted(refused) == [own.address, other]
        assert not own.requests
        assert statuses(exchange([name, own.address], requests)[0]) == [200, 403]
    assert set(looked_up) == {"wiki.test"}


def test_the_users_own_proxy_gets_what_is_allowed_and_a_closed_port_is_an_error():
    with site() as parent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        requests = [f"GET http://{target}/a HTTP/1.1", f"CONNECT {target} HTTP/1.1"]
        requests = [f"{line}\r\n\r\n" for line in [*requests, f"CONNECT {parent.address} HTTP/1.1"]]
        variables = {"all_proxy": f"http://me:p%40ss@{parent.address}"}
        assert statuses(exchange([target], requests, variables)[0]) == [200, 200, 403]
        assert statuses(exchange([target], requests)[0]) == [502, 502, 403]
    credentials = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert sorted((path, sent["Proxy-Authorization"]) for _, path, sent in parent.requests) == [
        (target, credentials),
        (f"http://{target}/a", credentials),
    ]
