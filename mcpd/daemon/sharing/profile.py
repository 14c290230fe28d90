"""The plain data by which a client is matched with a process."""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct

from mcpd.config.loader import Saved
from mcpd.config.settings import Settings, Table
from mcpd.core.state import Introduction


class Origin(Enum):
    SAVED = auto()
    NEW = auto()
    CONNECT = auto()  # A host's entry has `mcpd connect NAME -- CMD`.


class Definition(Struct, eq=False, kw_only=True):
    """One way to run a server. A name that `connect` made has one for each differing host."""

    settings: Settings
    origin: Origin = Origin.SAVED
    # The environment of an unsaved server's caller.
    inherited: Mapping[str, str] | None = None
    # The names in it that the host set for this entry, or None if that could not be told.
    entry_variables: frozenset[str] | None = frozenset()
    # Whether the user chose `settings.cwd`. Otherwise it is only where the caller happened to be.
    cwd_is_set: bool = False
    idle_timeout_is_set: bool = False
    # An unsaved server's own keys, to which the defaults are added again at a reload.
    table: Table = {}
    # The `servers/new` that makes an unsaved server again in the next daemon.
    request: dict[str, object] = {}

    @classmethod
    def of_saved(cls, saved: Saved) -> "Definition":
        return cls(settings=saved.settings, cwd_is_set=saved.cwd_is_set)


class Caller(Struct, frozen=True, kw_only=True):
    """What is known of a client when it connects."""

    cwd: str | None = None
    session: str | None = None
    environment: Mapping[str, str] | None = None
    entry_variables: frozenset[str] = frozenset()
    # What it has brought with `-- CMD`.
    definition: Definition | None = None
    # It is an MCP host behind `connect`.
    is_host: bool = False
    # A call that only the modern era can serve may go to a second process, in any share mode.
    any_process: bool = False


class Profile(Struct, kw_only=True):
    """All that one process of a server gets from the clients that it is for."""

    definition: Definition
    session: str | None = None
    # It belongs to one connection, and ends with it.
    is_exclusive: bool = False
    # Where it runs, if the definition does not decide that.
    directory: str | None = None
    # The values of the `${NAME}` that a saved server uses. None stands for a name that is unset.
    variables: dict[str, str | None] = {}
    # What a host's entry sets in place of a saved server's `env`.
    entry_values: dict[str, str] = {}
    # The whole environment of its one client, under `share = "none"`.
    environment: Mapping[str, str] | None = None
    # Its clients' roots, or NO_ROOTS. It is None until the server has asked and they are chosen.
    roots: bytes | None = None
    # The handshake, if it is a client's own and not the shared one.
    introduction: Introduction | None = None

    @property
    def settings(self) -> Settings:
        return self.definition.settings

    @property
    def follows_roots(self) -> bool:
        return self.settings.share != "all" and not self.settings.roots
