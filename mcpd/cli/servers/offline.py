"""What can be said of servers while no daemon runs."""

from pathlib import Path
from typing import Any

from mcpd.client.connection import current_directory
from mcpd.config import folders, loader
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Table
from mcpd.core.stats import Tally
from mcpd.daemon.reports.fields import Detail, Summary, sandbox_report
from mcpd.oauth import store
from mcpd.projects import approvals, sources
from mcpd.projects.project import Project, no_such_server, warnings


def project_here(defaults: Table) -> Project | None:
    """This directory's project, if it has a project file. `defaults` are the user's."""
    directory = current_directory()
    project = Project.around(directory, defaults) if directory else None
    return project if project and project.sources.has_files else None


def servers_here(config: loader.Config, project: Project | None) -> dict[str, loader.Saved]:
    if not project:
        return config.servers
    free = {name: saved for name, saved in config.servers.items() if not project.keeps(name)}
    return free | project.servers


def state_folder_of(name: str) -> Path:
    """Holds the log, the recording and the login of the server that has this name here."""
    project, state = project_here({}), folders.state_folder()
    return project.state_of(name, state) if project else state


def _summary(name: str, saved: loader.Saved) -> dict[str, Any]:
    secrets = Secrets()
    secrets.add_settings(saved.settings)
    summary = Summary(
        name=name,
        command=secrets.mask_command(saved.settings),
        url=secrets.mask_url(saved.settings),
        project=saved.project or None,
    )
    return summary.report(Tally().figures(0))


def listing(*, of_all: bool = False) -> dict[str, Any]:
    """As `servers/list` has it."""
    config = loader.load(folders.config_folder())
    project = project_here(config.defaults)
    servers = list(servers_here(config, project).items())
    if of_all:
        servers = [*config.servers.items(), *(project.servers.items() if project else ())]
    servers.sort(key=lambda pair: (pair[1].project, pair[0]))
    return {
        "servers": [_summary(name, saved) for name, saved in servers],
        "notices": warnings(project, current_directory()),
    }


def of_other_projects(known: set[str | None]) -> list[dict[str, Any]]:
    """The servers of the trusted projects, but for those in these folders."""
    defaults, state = loader.load(folders.config_folder()).defaults, folders.state_folder()
    return [
        _summary(name, saved)
        for folder in approvals.trusted_folders(state)
        if folder not in known
        for name, saved in Project(sources.read(folder, state), defaults).servers.items()
    ]


def saved_server(name: str) -> dict[str, Any]:
    """As `servers/status` has it."""
    config = loader.load(folders.config_folder())
    project = project_here(config.defaults)
    servers = servers_here(config, project)
    if name not in servers:
        raise no_such_server(name, list(servers), project, current_directory())
    saved, state = servers[name], state_folder_of(name)
    login = store.standing(state, name, saved.settings.url)
    detail = Detail(
        file=str(saved.file),
        share=saved.settings.share,
        log=str(folders.log_file(state, name)),
        login=login.state,
        login_ends=login.ends,
        sandbox=sandbox_report(name, saved.settings, state),
    )
    return detail.report(_summary(name, saved))
