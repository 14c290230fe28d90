"""Checks the files that name servers: the user's config, the project's and the hosts'."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from mcpd.cli.doctor.findings import Finding
from mcpd.client.connection import current_directory
from mcpd.config import folders, loader
from mcpd.hosts.formats import sources
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.importer import reimport, rewrites
from mcpd.hosts.translate.entries import connected_to
from mcpd.projects.project import HOW_TO_APPROVE, Project, warnings
from mcpd.wire.errors import McpdError
from mcpd.wire.text import printable


def check_files(folder: Path, saved: dict[str, loader.Saved]) -> Iterator[Finding]:
    for other in folders.ignored_configs():
        yield Finding("config", f"{other} is not read", f"move its servers to {folder}")
    for name, server in saved.items():
        try:
            loader.check_distinct(name, saved)
        except McpdError as error:
            yield Finding("config", str(error), f"rename it in {server.file}, then: mcpd reload")


def check_project(project: Project | None) -> Iterator[Finding]:
    """What is wrong in a repository that the user has never trusted is no fault of the set-up.

    An entry that is not approved is only named.
    """
    for warning in warnings(None, current_directory()):
        yield Finding("project", warning, advice="make the file yours alone, then: mcpd trust")
    if not project:
        return
    for fault in project.faults:
        cure = "correct the file, then: mcpd trust"
        if project.is_trusted:
            yield Finding("project", fault, cure)
        else:
            yield Finding("project", fault, advice=cure)
    for reason in project.declared.skipped.values():
        yield Finding("project", printable(reason))
    if project.waiting:
        text = f"not approved: {', '.join(project.waiting)}"
        yield Finding("project", text, advice=HOW_TO_APPROVE)
    if project.servers:
        yield Finding("project", f"{len(project.servers)} approved in {printable(project.folder)}")


def check_imports(saved: dict[str, loader.Saved]) -> Iterator[Finding]:
    """An import of an earlier release may run in the wrong directory, or lack variables."""
    if not saved:
        return
    rewritten = rewrites.rewritten_entries(folders.state_folder())
    entries = [entry for users in rewritten.values() for entry in users]
    entries += [entry for source in sources.present() for entry in source.entries()]
    for name, due in reimport.overdue(saved, entries).items():
        text = f"{name} does not get its host's directory and variables as it would directly"
        if due:
            yield Finding("import", text, "; ".join(dict.fromkeys(map(_import_again, due))))
        else:
            text = f"{name} was imported by an earlier release, and may lack its host's variables"
            yield Finding("import", text, advice="mcpd import FILE, with the file that it is from")


def _import_again(entry: Entry) -> str:
    command = f"{rewrites.import_command(entry)} {shlex.quote(f'--only={entry.name}')}"
    return f"{command} --rewrite" if connected_to(entry.value) else command


def check_rewritten_entries(servers: Collection[str]) -> Iterator[Finding]:
    for name, entries in rewrites.rewritten_entries(folders.state_folder()).items():
        for entry in entries if name not in servers else ():
            text = f"the entry {entry.name} in {entry.file} needs the server {name}, which is gone"
            undo = f"{rewrites.import_command(entry)} --undo"
            yield Finding("host", text, f"delete that entry, or give it its command back: {undo}")
