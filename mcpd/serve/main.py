"""Listens, and serves until a signal comes."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mcpd.client.connection import Connection
from mcpd.serve.gateway import Gateway, max_request
from mcpd.serve.guard import Guard
from mcpd.wire.errors import McpdError

SHUTDOWN_TIMEOUT = 1.0

_BACKLOG = 1024


def serve(
    names: list[str],
    host: str,
    port: int,
    allowed_hosts: list[str],
    token: str | None,
    announce: Callable[[str], None],
) -> None:
    """Calls `announce` with the base URL once it listens."""
    logging.basicConfig(format="mcpd: %(message)s")
    logging.getLogger("aiohttp.server").addFilter(_is_worth_logging)
    gateway = Gateway(names, Guard(host, allowed_hosts, token))
    with _listen(host, port, is_guarded=token is not None) as listener:
        if connection := Connection.existing():
            with connection:
                connection.require_api(3, "this `mcpd serve`")
        for name in names:
            max_request(name)  # A name that does not exist is an error now, and not a 404 later.
        asyncio.run(_run(gateway, listener, announce))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """What is no HTTP gets a 400. Its traceback would quote the request, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _listen(host: str, port: int, *, is_guarded: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # Of a name with both kinds of address, IPv4 is the one that every client tries.
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not is_guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise McpdError(f"--no-auth is for loopback alone, and others can reach {host}")
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        cause = cause.partition(" (while attempting")[0]
        fault = f"cannot listen on '{host}', port {port}: {cause}"
        raise McpdError(f"{fault}; choose another --host or --port") from None


async def _run(gateway: Gateway, listener: socket.socket, announce: Callable[[str], None]) -> None:
    # A modern client cancels a call by hanging up, which must therefore end its handler.
    server = web.Server(
        gateway.handle, handler_cancellation=True, access_log=None, auto_decompress=False
    )
    runner = web.ServerRunner(server, shutdown_timeout=SHUTDOWN_TIMEOUT)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=_BACKLOG).start()

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    announce(_base_url(listener))
    async with asyncio.TaskGroup() as tasks:
        tending = tasks.create_task(gateway.tend_sessions())
        await stopped.wait()
        tending.cancel()
    gateway.close()
    await runner.cleanup()


def _base_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if listener.family == socket.AF_INET6:
        address = f"[{address}]"
    return f"http://{address}:{port}"
