"""Checks whether each server can start, and how it was imported."""

import os
import shutil
from collections.abc import Iterator

from mcpd.cli.doctor.findings import Finding, Report
from mcpd.config import endpoint, environment, folders, loader, sharing
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.hosts.importer import review
from mcpd.oauth import store
from mcpd.wire.errors import McpdError


def check_server(
    name: str, saved: loader.Saved | None, report: Report, variables: dict[str, str]
) -> Finding:
    subject, secrets = f"server {name}", Secrets()
    if saved and _runs_on_a_clients_variables(saved.settings, report, variables):
        return Finding(subject, "ready, with variables that a client has brought")
    if saved and (fault := _fault_in_settings(name, saved, variables, secrets)):
        return Finding(subject, secrets.mask(fault[0]), fault[1])
    is_remote = bool(report.get("url") or (saved and saved.settings.url))
    if is_remote and (
        fault := _fault_in_login(name, saved.settings.url if saved else report["url"])
    ):
        return Finding(subject, *fault)
    if report["reason"] and report["state"] != "ready":
        cure = f"see `mcpd logs {name}`, then: mcpd restart {name}"
        if report["reason"].endswith(store.login_command(name)):
            cure = store.login_command(name)
        return Finding(subject, f"{report['state']}: {report['reason']}", cure)
    return Finding(subject, report["state"])


def _runs_on_a_clients_variables(
    settings: Settings, report: Report, variables: dict[str, str]
) -> bool:
    """The daemon's lack of a variable is no fault of a server whose hosts bring it."""
    is_served = settings.share in ("auto", "none") and report["state"] == "ready"
    return is_served and bool(sharing.variables_used(settings) - variables.keys())


def _fault_in_login(name: str, url: str) -> tuple[str, str] | None:
    login = store.login_command(name)
    faults = {
        "revoked": ("its login was revoked or has expired", login),
        "needs_scope": ("a call has needed a wider login", login),
        "unreadable": ("its stored login cannot be read", f"mcpd logout {name}; {login}"),
    }
    return faults.get(store.standing(folders.state_folder(), name, url) or "")


def _fault_in_address(
    settings: Settings, launch: environment.Launch, secrets: Secrets, then: str
) -> tuple[str, str] | None:
    """It makes no request."""
    from mcpd.web import network

    if settings.env_command:
        return None  # Any part of the address may come from a command, which is not run here.
    variables = endpoint.variables_of(launch)
    try:
        url = endpoint.resolve(settings, variables, secrets).url
    except environment.UnsetVariable as error:
        return str(error), f"give it a default, or an env_file that sets it, {then}"
    except McpdError as error:
        return str(error), f"correct that key {then}"
    try:
        network.proxy_for(url, variables)
        network.tls_context(variables)
    except McpdError as error:
        return str(error), f"correct that variable, or set it in env {then}"
    return None


def _fault_in_settings(
    name: str, saved: loader.Saved, variables: dict[str, str], secrets: Secrets
) -> tuple[str, str] | None:
    """What would keep the server from starting, and its cure."""
    then = f"in {saved.file}, then: mcpd reload; mcpd start {name}"
    secrets.add_named(saved.settings.env)
    try:
        if any(path.is_fifo() for path in environment.env_files(saved.settings, variables)):
            return None  # reading a pipe would wait for its writer, and use its content up
        launch = environment.prepare(saved.settings, variables, secrets)
    except environment.UnsetVariable as error:
        return str(error), f"give it a default, or an env_file that sets it, {then}"
    except (McpdError, OSError) as error:
        return str(error), f"mend that file, or change env_file {then}"
    if saved.settings.url:
        return _fault_in_address(saved.settings, launch, secrets, then)
    if not os.path.isdir(launch.cwd):
        return f"its directory {launch.cwd} does not exist", f"create it, or change cwd {then}"
    try:
        program = launch.program()
    except McpdError as error:
        if "/" not in launch.argv[0] and (found := shutil.which(launch.argv[0])):
            return str(error), f"this shell finds {found}: put its folder on env.PATH {then}"
        return str(error), f"install it, or correct command {then}"
    if os.path.isdir(program) or not os.access(program, os.X_OK):
        return f"{program} is not executable", f"chmod +x it, or correct command {then}"
    return None


def check_earlier_imports(saved: dict[str, loader.Saved]) -> Iterator[Finding]:
    cure = "mcpd import HOST again, with --rewrite if you used it"
    others = 0
    for name, server in sorted(saved.items()):
        if not review.is_earlier_import(name, server):
            continue
        difference = review.difference_under_auto(server.settings)
        if difference:
            text = f'{name} was imported without share = "auto": {difference}'
            yield Finding("import", text, f"{cure}; or set share in {server.file}")
        else:
            others += 1
    if others:
        yield Finding(
            "import", f"{others} saved by an earlier import, without hosts' roots; {cure}"
        )
