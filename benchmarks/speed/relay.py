"""`relay.py FD COMMAND...`: copies bytes between a socket and a server, and reads none of them.

No asyncio daemon can do less, which makes it the baseline of a round trip.
"""

import asyncio
import socket
import subprocess
import sys

# asyncio's own 256 KiB can cost an mmap at every read, which would slow the baseline.
READ_SIZE = 1 << 16


class Copy(asyncio.Protocol):
    target: asyncio.WriteTransport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.max_size = READ_SIZE  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        self.target.write(data)


async def relay(client: socket.socket, command: list[str]) -> None:
    loop = asyncio.get_running_loop()
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    requests, replies = Copy(), Copy()
    requests.target, _ = await loop.connect_write_pipe(asyncio.Protocol, server.stdin)
    replies.target, _ = await loop.connect_accepted_socket(lambda: requests, client)
    await loop.connect_read_pipe(lambda: replies, server.stdout)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(relay(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
