"""The daemon's loop calls readers itself, and must still give everything else its turn."""

import asyncio
import os
import threading

import pytest
from support import PATIENCE

from mcpd.daemon.io import loop as io_loop


@pytest.mark.parametrize("wake", ["callback", "timer", "earlier timer", "thread", "fault"])
def test_a_reader_that_always_has_something_to_read_starves_nothing(wake):
    loop = io_loop.new_loop()
    reading_end, writing_end = os.pipe()
    os.write(writing_end, b"x")
    reads = []

    async def main():
        done = loop.create_future()

        def finish(*_):
            io_loop.remove_reader(reading_end)
            done.set_result(len(reads))

        def read():
            reads.append(None)
            if len(reads) != 3:
                return
            if wake == "callback":
                loop.call_soon(finish)
            elif wake == "timer":
                loop.call_later(0.01, finish)
            elif wake == "thread":
                threading.Thread(target=loop.call_soon_threadsafe, args=[finish]).start()
            elif wake == "fault":
                raise ValueError("a bug")

        loop.set_exception_handler(finish)
        if wake == "earlier timer":
            loop.call_later(0.01, finish)
        io_loop.add_reader(reading_end, read)
        return await asyncio.wait_for(done, PATIENCE)

    try:
        count = loop.run_until_complete(main())
    finally:
        loop.close()
        os.close(reading_end)
        os.close(writing_end)
    assert count == len(reads)
    assert count == 3 or wake not in ("callback", "fault")
