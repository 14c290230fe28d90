"""`trust`. One reading of the files is both what it prints and what it approves."""

import json
import os
from pathlib import Path

from mcpd.cli import JSON, TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.project_servers import tell_daemon
from mcpd.config import folders, loader
from mcpd.projects import approvals, project_folder, sources
from mcpd.projects.description import EntryChange
from mcpd.projects.project import Project, warnings
from mcpd.wire.errors import EXIT_USAGE, McpdError
from mcpd.wire.text import printable


def trust(arguments: Arguments) -> int:
    directory = os.path.realpath(os.path.expanduser((arguments.words or ["."])[0]))
    if not os.path.isdir(directory):
        raise McpdError(f"{printable(directory)} is no folder")
    if arguments.has("--show") and arguments.has("--revoke"):
        raise McpdError("--show and --revoke do different things; give one of them")
    folder, state = project_folder.project_of(directory), folders.state_folder()
    if arguments.has("--revoke"):
        return _revoke(folder, state, as_json=arguments.has("--json"))
    config = loader.load(folders.config_folder())
    project = Project(sources.read(folder, state), config.defaults)
    for warning in [*warnings(None, directory), *project.declared.skipped.values()]:
        output.complain(printable(warning))
    if not project.sources.has_files:
        if any(project_folder.ignored_files(directory)):
            return EXIT_USAGE
        raise McpdError(
            f"the project {printable(folder)} has no mcpd.toml or .mcp.json; "
            "to begin one, run: mcpd add NAME --project -- CMD"
        )
    if project.fault:
        raise McpdError(project.faults[0])
    names = sorted(project.declared.entries, key=lambda name: (name.startswith("@"), name))
    changes = [EntryChange(project, name, config.defaults) for name in names]
    if not names and not project.faults:
        output.note("the project's files declare no server")
    if arguments.has("--json"):
        report = {"project": folder, "entries": [change.report() for change in changes]}
        _print_json(report | {"faults": project.faults})
    else:
        _print(project, changes, config, in_full=arguments.has("--show"))
    waiting = ", ".join(name for name in names if name in project.waiting)
    if not arguments.has("--show"):
        project = _approve(project, state, config)
        output.note(f"approved: {waiting}" if waiting else "nothing waits for approval")
    elif waiting:
        output.note(f"not approved: {waiting}; to approve, run: mcpd trust")
    for fault in project.faults:
        output.complain(fault)
    return EXIT_USAGE if project.faults else 0


def _print_json(report: object) -> None:
    """The text is ASCII, since a person may read this in a terminal too."""
    output.line(json.dumps(report, separators=(",", ":")))


def _print(
    project: Project, changes: list[EntryChange], config: loader.Config, in_full: bool
) -> None:
    lines = [f"project {printable(project.folder)}"]
    for change in changes:
        heading = f"{change.name} ({change.file.name}): {change.state}"
        if change.name in config.servers:
            heading += "; here it takes the place of your own server of that name"
        elif change.name in config.groups:
            heading += "; your own group of that name comes first"
        lines.append(heading)
        if in_full or not change.is_approved:
            lines += change.lines()
    declared = {*project.declared.entries, *project.declared.faults}
    lines += [f"{name}: removed" for name in project.approvals.latest if name not in declared]
    output.line("\n".join(lines))


def _approve(shown: Project, state: Path, config: loader.Config) -> Project:
    """Returns the project as it is with the approvals."""
    with approvals.changing(shown.folder, state) as approved:
        for name, entry in shown.declared.entries.items():
            approved.add(name, entry.table)
        if shown.declared.defaults:
            approved.add(approvals.DEFAULTS, shown.declared.defaults)
        approved.latest = list(shown.declared.entries)
    tell_daemon(shown.folder)
    stored = sources.read_approvals(shown.folder, state)
    return Project(shown.sources._replace(approvals=stored), config.defaults)


def _revoke(folder: str, state: Path, *, as_json: bool) -> int:
    """The files may be broken or gone, and so may the user's config."""
    before = Project(sources.read(folder, state), {})
    with approvals.changing(folder, state) as approved:
        was_trusted = before.is_trusted or bool(approved.definitions)
        approved.definitions, approved.latest, approved.follows_main_checkout = {}, [], False
    tell_daemon(folder)
    if as_json:
        _print_json({"project": folder, "revoked": was_trusted})
    else:
        output.note(f"{printable(folder)} {'is no longer' if was_trusted else 'was not'} trusted")
    return 0


COMMANDS = {
    "trust": Command(
        trust,
        "[DIR]",
        "show what a project's own servers run and reach, and approve that",
        "mcpd trust --show",
        (
            Option("--show", "only print; approve nothing"),
            Option("--revoke", "stop the project's servers, and forget the approval"),
            JSON,
            TIMEOUT,
        ),
        "A project declares servers in mcpd.toml or .mcp.json. An entry that changes waits for\n"
        "`trust` again. An approval covers the commands, and not the code that they run.",
    )
}
