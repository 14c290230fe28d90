"""The fields of a server's report. The defaults describe a saved server while no daemon runs."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from mcpd.config import folders
from mcpd.config.sandbox import allow_command
from mcpd.config.settings import Settings

Report = dict[str, object]


class Summary(Struct, kw_only=True):
    """An entry of `servers/list`."""

    name: str
    state: str = "stopped"
    stopped_by_hand: bool = False
    pid: int | None = None
    instances: int = 0
    protocol: str | None = None
    restarts: int = 0
    clients: int = 0
    in_flight: int = 0
    uptime_seconds: float = 0
    memory_bytes: int = 0
    rss_bytes: int = 0
    cpu_percent: float = 0
    saved: bool = True
    command: list[str]
    url: str | None = None
    reason: str | None = None
    project: str | None = None
    changed_tools: list[str] = []

    def report(self, figures: Report) -> Report:
        """`figures` are the counts and latencies of its calls."""
        return asdict(self) | figures


def sandbox_report(
    name: str, settings: Settings, state: Path, refused: Sequence[str] = ()
) -> Report | None:
    if not (grants := settings.grants):
        return None
    return asdict(grants) | {
        "home": str(folders.sandbox_home(state, name)),
        "refused_hosts": list(refused),
        "allow_command": allow_command(name, grants, refused) if refused else None,
    }


class Detail(Struct, kw_only=True):
    """What `servers/status` adds to the summary."""

    file: str | None
    share: str
    login: str | None = None
    login_ends: str | None = None
    sandbox: Report | None = None
    pending_restart: str | None = None
    socket: str | None = None
    log: str
    processes: list[Report] = []
    client_names: list[str] = []
    open_calls: list[Report] = []
    last_exit: Report | None = None
    last_stderr: list[str] = []
    tools: dict[str, Report] = {}

    def report(self, summary: Report) -> Report:
        return summary | asdict(self)
