"""The fields of a server's report. The defaults describe a saved server while no daemon runs."""

from msgspec import Struct
from msgspec.structs import asdict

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
    rss_bytes: int = 0
    cpu_percent: float = 0
    saved: bool = True
    command: list[str]
    url: str | None = None
    reason: str | None = None
    changed_tools: list[str] = []

    def report(self, figures: Report) -> Report:
        """`figures` are the counts and latencies of its calls."""
        return asdict(self) | figures


class Detail(Struct, kw_only=True):
    """What `servers/status` adds to the summary."""

    file: str | None
    share: str
    login: str | None = None
    login_ends: str | None = None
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
