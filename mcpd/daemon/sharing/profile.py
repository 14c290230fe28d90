"""The plain data of sharing: a way to run a server, a client, and what one process is made of."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mcpd.config.loader import Saved
from mcpd.config.settings import Settings, Table, settle
from mcpd.core.state import Introduction
from mcpd.daemon.sharing.process_key import ProcessKey, handshake_part


class Origin(StrEnum):
    SAVED = "saved"
    NEW = "new"
    CONNECT = "connect"  # A host's entry has `mcpd connect NAME -- CMD`.


class Marks(NamedTuple):
    """Digests by which a client finds a host's definition again, whatever has been set since."""

    entry: str = ""  # What the host's config says, as opposed to what its window has inherited.
    whole: str = ""  # The same for two hosts that are twins, in every daemon.


class Definition(Struct, frozen=True, eq=False, kw_only=True):
    """One way to run a server. A name that `connect` made has one for each differing host."""

    settings: Settings
    origin: Origin = Origin.SAVED
    # Whether the user chose `settings.cwd`. Otherwise it is only where the caller happened to be.
    cwd_is_set: bool = False
    idle_timeout_is_set: bool = False
    project: str = ""  # Where an unsaved server's maker was, or whose file declares a saved one.

    # The rest is known only of an unsaved server.
    names_relative_path: bool = False  # Its command means something else in another directory.
    inherited: dict[str, str] | None = None  # Its maker's environment.
    # The names in that environment which the host set for this entry, or None if that is unknown.
    entry_variables: frozenset[str] | None = frozenset()
    marks: Marks = Marks()
    table: Table = {}  # Its own keys, to which the defaults are added again at a reload.
    amendments: tuple[str, ...] = ()  # What `mcpd set` has assigned. Later hosts get that too.
    request: dict[str, object] = {}  # The `servers/new` that makes it again in the next daemon.

    @classmethod
    def of_saved(cls, saved: Saved) -> "Definition":
        return cls(
            settings=saved.settings,
            cwd_is_set=saved.cwd_is_set,
            idle_timeout_is_set=saved.idle_timeout_is_set,
            project=saved.project,
        )

    def with_defaults(self, defaults: Table) -> "Definition":
        """For an unsaved server."""
        is_set = "idle_timeout" in defaults | self.table
        return replace(self, settings=settle(self.table, defaults), idle_timeout_is_set=is_set)

    @property
    def is_of_project(self) -> bool:
        return self.origin is Origin.SAVED and bool(self.project)


class Caller(Struct, frozen=True, kw_only=True):
    """What is known of a client when it connects. On a server's own socket, that is nothing."""

    cwd: str | None = None
    project: str | None = None
    session: str | None = None
    environment: dict[str, str] | None = None
    entry_variables: frozenset[str] = frozenset()
    # A host makes a handshake of its own. Any other client is a shell, which takes what runs.
    is_host: bool = False
    introduction: Introduction | None = None  # Its handshake, if `connect` has sent that ahead.
    has_command: bool = False  # The caller has come with `-- CMD`.
    # What it has given beside that command, with `--cwd` and `--env`.
    chosen_cwd: str | None = None
    chosen_env: dict[str, str] = {}
    is_of_group: bool = False
    is_job: bool = False  # Its call may last for hours, so an upgrade carries that along.
    # By server, the marks of the definitions that it had before it lost its connection.
    former_definitions: dict[str, str] | None = None
    # A call that only the modern era can serve may go to a second process, in any share mode.
    any_process: bool = False

    # `Pool.resolve` fills these in, once for each server that the client uses.
    definition: Definition | None = None
    connection: int = 0


class Profile(Struct, frozen=True, kw_only=True):
    """What one process is started with, and the key that stands for that."""

    key: ProcessKey
    definition: Definition
    caller: Caller  # Its first client.
    introduction: Introduction | None = None  # The whole of what `key.handshake` stands for.
    roots: bytes = b""  # The whole answer that `key.roots` stands for.

    @property
    def settings(self) -> Settings:
        return self.definition.settings

    def greeted_as(self, introduction: Introduction | None) -> "Profile":
        key = replace(self.key, handshake=handshake_part(introduction))
        return replace(self, key=key, introduction=introduction)

    def with_roots(self, part: bytes, answer: bytes = b"") -> "Profile":
        return replace(self, key=self.key.with_roots(part), roots=answer)


class Use(Struct, kw_only=True):
    """What the pool notes of an instance's clients, in order to rank it and to time its end."""

    projects: set[str | None] = set()  # Where its clients were.
    is_spare: bool = False  # A spare was started for nobody, or its client has moved on.
    attended_at: float = 0.0  # When the last host that had called it left.
    # These two are about the present process, and about clients that have left.
    was_called: bool = False
    has_served_a_shell: bool = False
