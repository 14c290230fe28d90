"""All that a daemon hands to its next version, and the form in which that travels.

The schema is `DaemonRecord` and the records that it names. Fields go by name, and a reader ignores
those that it does not know. So a new field needs only a default. Any other change, also of a
field's meaning, takes a new `FORMAT`, and `decode` must then convert the earlier ones.
A test holds the schema of each format.

The plain values are written with `marshal`. JSON and MessagePack cannot hold a variable or a path
that is not UTF-8, and would write a message once for each client that has got it.
"""

import marshal
from collections.abc import Iterator
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from mcpd.daemon.clients.records import SocketRecord
from mcpd.daemon.control.connection import ControlRecord
from mcpd.daemon.lock import LockRecord
from mcpd.daemon.registry import RegistryRecord
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.version import VERSION
from mcpd.wire.errors import McpdError

FORMAT = 1

_MARSHAL_VERSION = 4  # Every Python that mcpd runs on reads this one.


class DaemonRecord(Struct, kw_only=True):
    version: str  # of the daemon that has made the record
    lock: LockRecord
    listeners: dict[str, int]  # The descriptors of the listening sockets, by path.
    registry: RegistryRecord
    connections: list[ControlRecord | SocketRecord]
    ledger: Ledger
    next_client: int
    helpers: list[int]  # The pids of the children that are no servers. The new daemon ends them.

    def descriptors(self) -> Iterator[int]:
        """Those that must stay open across the exec."""
        yield from (each for each in (self.lock.file, self.lock.beacon) if each is not None)
        yield from self.listeners.values()
        yield from (each.peer.descriptor for each in self.connections)
        for server in self.registry.servers:
            for instance in server.instances:
                if instance.run:
                    yield from instance.run.upstream.descriptors()


def encode(record: DaemonRecord) -> bytes:
    plain = msgspec.to_builtins(record, builtin_types=[bytes], enc_hook=_plain)
    return marshal.dumps((FORMAT, plain), _MARSHAL_VERSION)


def decode(data: bytes) -> DaemonRecord:
    format, plain = marshal.loads(data)
    if format != FORMAT:
        raise McpdError(f"{VERSION} reads the snapshot format {FORMAT}, and not {format}")
    try:
        return msgspec.convert(plain, DaemonRecord, builtin_types=[bytes], dec_hook=_rich)
    except msgspec.ValidationError as error:
        raise McpdError(f"{VERSION} cannot read the snapshot: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, float):
        # A number from a table keeps its spelling, which only text can do for 3.10.
        return float(value) if str(value) == str(float(value)) else str(value)
    if isinstance(value, msgspec.Raw):
        return bytes(value)
    if isinstance(value, str | PurePath):
        return str(value)
    raise TypeError(f"a snapshot cannot hold a {type(value).__name__}")


def _rich(kind: type, value: object) -> object:
    return Path(value) if kind is Path and isinstance(value, str) else value
