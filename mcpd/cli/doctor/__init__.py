"""What `doctor` looks at. No check starts a daemon, a server or an `env_command`."""

import os
from collections.abc import Iterator

from mcpd.cli.doctor import config, daemon, servers, storage
from mcpd.cli.doctor.findings import Finding, Report
from mcpd.cli.servers.offline import project_here, servers_here
from mcpd.cli.servers.reports import how_to_begin
from mcpd.client.dialing import ANSWER_TIMEOUT, DaemonFrozen
from mcpd.config import folders, loader
from mcpd.service import installed
from mcpd.wire.errors import McpdError


def examine() -> Iterator[Finding]:
    info: Report | None = None
    running: dict[str, Report] = {}
    silent_state = "unknown"  # The state of a server on which no daemon has reported.
    socket_faults = list(storage.check_socket_folders())
    if not socket_faults:
        try:
            listed = daemon.ask("servers/list") or {"servers": []}
            running = {server["name"]: server for server in listed["servers"]}
            info = daemon.ask("daemon/info")
        except (TimeoutError, DaemonFrozen):
            text = f"it has not answered in {ANSWER_TIMEOUT}s: it is frozen or suspended"
            cure = "kill -CONT the process `mcpd daemon run`; or kill -KILL it, for a new one"
            yield Finding("daemon", text, cure)
        except McpdError as error:
            if error.reason == "timeout":
                raise
            yield Finding("daemon", str(error), "mcpd daemon restart")
        else:
            silent_state = "idle"
            yield daemon.check_version(info)
    folder, loaded = folders.config_folder(), None
    try:
        loaded = loader.load(folder)
        yield Finding("config", f"{len(loaded.servers)} saved in {folder}")
    except McpdError as error:
        yield Finding("config", str(error), "correct the file, then: mcpd reload")
    saved = loaded.servers if loaded else {}
    yield from config.check_files(folder, saved)
    manager = installed.manager()
    variables = daemon.variables_of(info, manager)
    faults = [*socket_faults, *storage.check_permissions(folder, saved, variables)]
    yield from faults
    if not faults:
        yield Finding("permissions", "sockets, logs and secrets are private")
    yield storage.check_disk()
    yield daemon.check_service(manager, info)
    project = project_here(loaded.defaults if loaded else {})
    users, saved = saved, servers_here(loaded, project) if loaded else {}
    yield from servers.check_bubblewrap(saved.values(), variables)
    yield from config.check_project(project)
    if loaded:
        yield from config.check_imports(users)
        yield from config.check_rewritten_entries({*users, *running})
    if loaded and not saved and not running and not project:
        yield Finding("servers", "there is none yet", advice=how_to_begin())
    for name in sorted(saved.keys() | running.keys()):
        report = running.get(name)
        if loaded and info and (name in saved) != bool(report and report["saved"]):
            yield Finding(f"server {name}", "the daemon has an older config", "mcpd reload")
        else:
            report = report or {"state": silent_state, "reason": None}
            # A project's server gets the variables of its client, and not the daemon's.
            known = dict(os.environ) if project and name in project.servers else variables
            yield servers.check_server(name, saved.get(name), report, known)
            yield from servers.check_tools(name, report)
            yield from servers.advise_on_sharing(name, report)
    if loaded:
        yield from daemon.check_groups(loaded, [*saved, *running], has_daemon=bool(info))
