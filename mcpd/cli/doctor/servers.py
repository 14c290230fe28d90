"""Checks whether each server can start, and whether it has more processes than it needs."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator

from mcpd.cli.doctor import daemon
from mcpd.cli.doctor.findings import Finding, Report
from mcpd.cli.servers.offline import state_folder_of
from mcpd.cli.servers.reports import in_words, memory_of, state_of
from mcpd.cli.ui import tables
from mcpd.config import environment, folders, loader
from mcpd.config.remote import set_command
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.config.variables import UnsetVariable
from mcpd.daemon.servers.tool_review import changed_in
from mcpd.oauth import cures, store
from mcpd.web import endpoint
from mcpd.wire.errors import McpdError

_MANY_PROCESSES = 3
_PATH_WORD = re.compile(
    r"(file|dir)?(path|file|filename|dir|folder|cwd|workdir|workspace|repo|root)s?"
    r"|director(y|ies)|repositor(y|ies)"
)


def check_server(
    name: str, saved: loader.Saved | None, report: Report, variables: dict[str, str]
) -> Finding:
    subject, secrets = f"server {name}", Secrets()
    # The daemon's lack of a variable is no fault of a server whose hosts have brought it.
    is_served = saved and saved.settings.share in ("auto", "none") and report["state"] == "ready"
    if saved and (fault := _fault_in_settings(name, saved, variables, secrets)):
        if is_served and fault[1] == _cure_for_variable(name):
            return Finding(subject, "ready, with variables that a client has brought")
        cure = fault[1]
        if saved.project and "mcpd set" in cure:
            cure += f"\n{'':12}(`set` changes no project's file; do that in {saved.file})"
        return Finding(subject, secrets.mask(fault[0]), cure)
    url = saved.settings.url if saved else report.get("url") or ""
    login = store.standing(state_folder_of(name), name, url)
    if fault := _fault_in_login(name, login.state):
        return Finding(subject, *fault)
    if report["reason"] and report["state"] != "ready":
        cure = f"see `mcpd logs {name}`, then: mcpd restart {name}"
        if report["reason"].endswith(cures.login(name)):
            cure = cures.login(name)
        return Finding(subject, f"{report['state']}: {report['reason']}", cure)
    if login.ends:
        return Finding(
            subject, f"{state_of(report)}; its login has no refresh token, and ends {login.ends}"
        )
    return Finding(subject, state_of(report))


def _cure_for_variable(name: str) -> str:
    return f"give it a default, or put it in a file and run: mcpd set {name} env_file=FILE"


def _fault_in_login(name: str, state: str | None) -> tuple[str, str] | None:
    login = cures.login(name)
    lasting = set_command(name, *cures.offline_settings())
    faults = {
        "revoked": ("its login was revoked or has expired", login),
        "expired": (
            "its login has ended, since it had no refresh token",
            f"{login}; to ask for one, first: {lasting}",
        ),
        "refused": ("its login was refused at the last try", login),
        "needs_scope": ("a call has needed a wider login", login),
        "unreadable": ("its stored login cannot be read", f"mcpd logout {name}; {login}"),
    }
    return faults.get(state or "")


def _fault_in_address(
    name: str, settings: Settings, launch: environment.Launch, secrets: Secrets
) -> tuple[str, str] | None:
    """The check makes no request."""
    from mcpd.web import network

    if settings.env_command:
        return None  # Any part of the address may come from a command, which is not run here.
    variables = endpoint.variables_of(launch)
    try:
        url = endpoint.resolve(settings, variables, secrets).url
    except UnsetVariable as error:
        return str(error), _cure_for_variable(name)
    except McpdError as error:
        return str(error), f"correct that key: mcpd set {name} KEY=VALUE"
    try:
        network.proxy_for(url, variables)
        network.tls_context(variables)
    except McpdError as error:
        return str(error), f"correct that variable, or run: mcpd set {name} env.VARIABLE=VALUE"
    return None


def _fault_in_settings(
    name: str, saved: loader.Saved, variables: dict[str, str], secrets: Secrets
) -> tuple[str, str] | None:
    """What would keep the server from starting, and its cure."""
    secrets.add_named(saved.settings.env)
    try:
        if any(path.is_fifo() for path in environment.env_files(saved.settings, variables)):
            return None  # Reading a pipe would wait for its writer, and use its content up.
        launch = environment.prepare(saved.settings, variables, secrets)
    except UnsetVariable as error:
        return str(error), _cure_for_variable(name)
    except (McpdError, OSError) as error:
        return str(error), f"mend that file, or run: mcpd set {name} env_file=FILE"
    if saved.settings.url:
        return _fault_in_address(name, saved.settings, launch, secrets)
    if not os.path.isdir(launch.cwd):
        cure = f"create it, or run: mcpd set {name} cwd=DIR"
        return f"its directory {launch.cwd} does not exist", cure
    follows_clients = saved.settings.share != "all" and not saved.settings.cwd
    if follows_clients and "/" in launch.argv[0] and not os.path.isabs(launch.argv[0]):
        return None  # Each client's directory has a program of its own.
    correction = f"correct command: mcpd set {name} command=PROGRAM"
    try:
        program = launch.program()
    except McpdError as error:
        if "/" not in launch.argv[0] and (found := shutil.which(launch.argv[0])):
            return str(error), f'this shell finds {found}: mcpd set {name} env.PATH="$PATH"'
        return str(error), f"install it, or {correction}"
    if os.path.isdir(program) or not os.access(program, os.X_OK):
        return f"{program} is not executable", f"chmod +x it, or {correction}"
    return _fault_in_grants(name, saved.settings, launch, program)


def _fault_in_grants(
    name: str, settings: Settings, launch: environment.Launch, program: str
) -> tuple[str, str] | None:
    # Where the directory is each client's own, so is what a relative grant means.
    if not settings.grants or (settings.share != "all" and not settings.cwd):
        return None
    from mcpd.daemon.sandbox.view import plan_view

    try:
        plan_view(settings.grants, launch, program)
    except (McpdError, OSError) as error:
        return str(error), f"mcpd set {name} 'sandbox.read=[...]' 'sandbox.write=[...]'"
    return None


def check_bubblewrap(saved: Iterable[loader.Saved], variables: dict[str, str]) -> Iterator[Finding]:
    """A machine on which no server asks for a sandbox need not have one."""
    if not any(server.settings.sandbox for server in saved):
        return
    from mcpd.daemon.sandbox import bubblewrap

    try:
        bubblewrap.probe(variables.get("PATH"))
    except bubblewrap.Unavailable as error:
        yield Finding("sandbox", error.cause, error.cure)
    else:
        yield Finding("sandbox", "bubblewrap works")


def check_tools(name: str, report: Report) -> Iterator[Finding]:
    """Without a daemon's report, the accepted lists on the disk tell."""
    file = folders.accepted_file(state_folder_of(name), name)
    if report.get("changed_tools") or ("changed_tools" not in report and changed_in(file)):
        text = "its tools or instructions have changed since they were accepted"
        yield Finding(f"server {name}", text, f"read `mcpd diff {name}`, then run it with --accept")


def advise_on_sharing(name: str, report: Report) -> Iterator[Finding]:
    """A server whose tools take no path may well do the same from any directory."""
    if report.get("instances", 0) < _MANY_PROCESSES or report.get("url"):
        return
    try:
        status = daemon.ask("servers/status", name=name) or {"processes": []}
        processes = [each for each in status["processes"] if not each.get("session")]
        if len(processes) < _MANY_PROCESSES or status["share"] not in ("auto", "cwd"):
            return
        listed = daemon.ask("tools/cached", name=name, cwd=processes[0]["cwd"]) or {}
    except (McpdError, OSError):
        return
    tools = listed.get("tools")
    differences = sorted({part for each in processes for part in each.get("differs", ())})
    if not tools or "command" in differences:
        return
    if any(_takes_a_path(tool.get("inputSchema")) for tool in tools):
        return
    memory = memory_of(report)
    saving = tables.size(memory * (len(processes) - 1) // report["instances"])
    text = f"{len(processes)} processes run, and none of its tools takes a path"
    if differences:
        text += f"; they differ in {in_words(differences)}"
    text += f"; one for all would save about {saving}"
    yield Finding(f"server {name}", text, advice=f"mcpd set {name} share=all")


def _takes_a_path(schema: object) -> bool:
    """Any key or text of the schema counts, since wrong advice costs more than none."""
    words = re.findall("[A-Z]?[a-z]+", json.dumps(schema))
    return any(_PATH_WORD.fullmatch(word.lower()) for word in words)
