"""Makes calls on one `AsyncClient`. It runs as a script, on the Python of an installation.

Each line of its input is a list of messages for the echo tool, which it sends all at once. It
answers with a line of the seconds that this took, and of the results.
"""

import asyncio
import json
import sys
from time import perf_counter

from mcpd import AsyncClient


async def main(name: str) -> None:
    async with AsyncClient() as client:
        for line in sys.stdin:
            messages = json.loads(line)
            start = perf_counter()
            calls = (client.call(name, "echo", {"message": message}) for message in messages)
            results = await asyncio.gather(*calls)
            print(json.dumps([perf_counter() - start, results]), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
