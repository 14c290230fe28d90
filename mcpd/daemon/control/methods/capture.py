"""Reads a server's recent traffic, and follows it."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from mcpd.core.capture import Capture, Entry, render
from mcpd.daemon.budget import Account
from mcpd.daemon.control.connection import Control, Named, method
from mcpd.daemon.servers.server import Server
from mcpd.wire import jsonrpc
from mcpd.wire.jsontext import encode

_BATCH = 32 << 10  # After this many bytes, others get their turn.
_MAX_TAKEN = 16 << 20  # A reader takes so many bytes of the history at a time.
_FOLLOW_PAUSE = 0.02


class ReadCapture(Named, kw_only=True):
    since: Annotated[int, Meta(ge=0)] = 0
    last: Annotated[int, Meta(ge=0)] | None = None
    follow: bool = False


def _has_sent(control: Control, params: ReadCapture, seq: int) -> None:
    control.repeat_after_upgrade("capture/read", replace(params, since=seq, last=None))


async def _send(
    control: Control, params: ReadCapture, server: Server, seen: int, newest: int
) -> None:
    _has_sent(control, params, seen)
    while seen < newest and not control.peer.is_closed:
        seen = await _send_part(control, params, server, seen, newest)


def _next_part(capture: Capture, seen: int, newest: int) -> tuple[list[Entry], int]:
    """The entries after `seen` that a reader may take, and the `seq` at which that part ends."""
    part: list[Entry] = []
    size = 0
    for entry in capture.after(seen):
        if entry[0] > newest:
            break
        if size > _MAX_TAKEN:
            return part, part[-1][0]
        part.append(entry)
        size += len(entry[-1])
    return part, newest


async def _send_part(
    control: Control, params: ReadCapture, server: Server, seen: int, newest: int
) -> int:
    entries, last = _next_part(server.history.capture, seen, newest)
    # A reader that stalls keeps these entries alive after the history has let go of them.
    account = Account(control.peer.holder, "{}, which does not read", control.peer.close)
    account.set(sum(len(entry[-1]) for entry in entries))
    try:
        for batch, seq in _batches(entries, seen, last, server.settings.record):
            _has_sent(control, params, seq)
            await control.notify([batch])
            if control.peer.is_closed:
                break
            account.moved()
            await asyncio.sleep(0)
    finally:
        account.set(0)
    return last


def _batches(
    entries: list[Entry], seen: int, newest: int, is_recorded: bool
) -> Iterator[tuple[bytes, int]]:
    """Each batch comes with the `seq` at which it ends."""

    def missed(last: int) -> bytes:
        params = {"first": seen + 1, "last": last, "recorded": is_recorded}
        return jsonrpc.notification("capture/missed", encode(params))

    lines: list[bytes] = []
    size = 0
    for entry in entries:
        if entry[0] > seen + 1:
            lines.append(missed(entry[0] - 1))
        seen = entry[0]
        lines.append(jsonrpc.notification("capture/entry", render(entry)))
        size += len(lines[-1])
        if size > _BATCH:
            batch, lines, size = b"".join(lines), [], 0
            yield batch, seen
    if newest > seen:
        lines.append(missed(newest))
    yield b"".join(lines), newest


@method("capture/read", ReadCapture)
async def read(control: Control, params: ReadCapture) -> object:
    """A reader has only a place in the history: a slow one misses what is evicted."""
    server = control.registry.get(params.name, params.cwd)
    capture = server.history.capture
    seen = params.since if params.last is None else max(params.since, capture.seq - params.last)
    server.followers.add(control.woken)
    try:
        while True:
            newest = capture.seq
            await _send(control, params, server, seen, newest)
            seen = max(seen, newest)
            while (
                params.follow
                and seen >= capture.seq
                and not server.is_gone
                and not control.peer.is_closed
            ):
                control.woken.clear()
                await control.woken.wait()
            if not params.follow or seen >= capture.seq or control.peer.is_closed:
                return {"seq": newest}
            await asyncio.sleep(_FOLLOW_PAUSE)
    finally:
        server.followers.discard(control.woken)
