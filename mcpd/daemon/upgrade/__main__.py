"""The examiner's own process. `examiner` says how it speaks with the daemon."""

import asyncio
import gc
import os
import sys

from mcpd.daemon import main as daemon
from mcpd.daemon.upgrade import examiner, snapshot
from mcpd.daemon.upgrade.rehearsal import rehearse
from mcpd.wire.errors import McpdError

_MODULES_OF_FEATURES = {
    "remote": "mcpd.daemon.upstream.http.transport",
    "sandbox": "mcpd.daemon.sandbox.proxy",
}


def _say(*pieces: bytes) -> None:
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.flush()


def main() -> None:
    gc.disable()
    needed = [module for feature, module in _MODULES_OF_FEATURES.items() if feature in sys.argv]
    daemon.load()
    daemon.load(["mcpd.cli.commands.daemon", *needed])
    _say(examiner.LOADED)
    try:
        data = examiner.read_framed(sys.stdin.buffer)
        record = snapshot.decode(data)
    except McpdError as error:
        sys.exit(str(error))
    asyncio.new_event_loop().run_until_complete(rehearse(record))
    _say(examiner.ACCEPTED, *examiner.framed(data))
    os._exit(0)  # Tearing the interpreter down would slow the new daemon's start.


if __name__ == "__main__":
    main()
