"""The parts of a run, under the names that `--only` takes."""

from collections.abc import Callable

from .clients import concurrent, unread
from .confinement import sandbox
from .footprint import connect, idle
from .groups import groups
from .looking import crowded, looking
from .neighbours import neighbours
from .projects import projects
from .remote import remote
from .results import Outcome
from .scale import scale
from .setting import Setting
from .shell import shell
from .upgrade import upgrade
from .wire import large, roundtrip, throughput

SECTIONS: dict[str, Callable[[Setting], Outcome]] = {
    "shell": shell,
    "projects": projects,
    "looking": looking,
    "crowded": crowded,
    "roundtrip": roundtrip,
    "throughput": throughput,
    "concurrent": concurrent,
    "large": large,
    "unread": unread,
    "scale": scale,
    "neighbours": neighbours,
    "remote": remote,
    "idle": idle,
    "connect": connect,
    "sandbox": sandbox,
    "groups": groups,
    "upgrade": upgrade,
}
