"""`unshare -n python isolated.py FD COMMAND...`: runs a command that listens on every address.

The new network namespace has loopback alone. For each byte that comes on FD, this hands back a
socket of that namespace, with which the benchmark reaches the command directly.
"""

import socket
import subprocess
import sys


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with socket.socket(fileno=int(sys.argv[1])) as benchmark:
        process = subprocess.Popen(sys.argv[2:])
        while benchmark.recv(1):
            with socket.socket() as inside:
                socket.send_fds(benchmark, [b"."], [inside.fileno()])
        process.kill()


if __name__ == "__main__":
    main()
