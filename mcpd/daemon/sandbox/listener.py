"""A script that binds the proxy's port inside a sandbox, and sends the socket to the daemon.

A socket stays in the network in which it was made, whoever holds it. Only a process with one thread
may enter a sandbox's user namespace, so the daemon cannot do this itself.

The arguments are the pid of a process in the sandbox and the port. Stdin is a Unix socket.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701


def main(pid: int, port: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # The right to enter a network comes from the user namespace that owns it.
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(f"cannot enter its network: {os.strerror(ctypes.get_errno())}")
    listener = socket.create_server(("127.0.0.1", port))
    socket.send_fds(socket.socket(fileno=0), [b"\n"], [listener.fileno()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
