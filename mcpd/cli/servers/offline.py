"""What can be said of servers while no daemon runs."""

from typing import Any

from mcpd.config import folders, loader
from mcpd.config.secrets import Secrets
from mcpd.core.stats import Tally
from mcpd.daemon.reports.fields import Detail, Summary
from mcpd.oauth import store
from mcpd.wire.errors import unknown_server


def _summary(name: str, saved: loader.Saved) -> dict[str, Any]:
    secrets = Secrets()
    secrets.add_settings(saved.settings)
    summary = Summary(
        name=name,
        command=secrets.mask_command(saved.settings),
        url=secrets.mask_url(saved.settings),
    )
    return summary.report(Tally().figures(0))


def saved_servers() -> list[dict[str, Any]]:
    return [
        _summary(name, saved)
        for name, saved in sorted(loader.load(folders.config_folder()).servers.items())
    ]


def saved_server(name: str) -> dict[str, Any]:
    """As `servers/status` has it."""
    servers = loader.load(folders.config_folder()).servers
    if name not in servers:
        raise unknown_server(name, list(servers))
    saved = servers[name]
    state = folders.state_folder()
    detail = Detail(
        file=str(saved.file),
        share=saved.settings.share,
        log=str(folders.log_file(state, name)),
        login=store.standing(state, name, saved.settings.url),
        login_ends=store.end_time(state, name, saved.settings.url),
    )
    return detail.report(_summary(name, saved))
