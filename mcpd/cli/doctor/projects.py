"""Checks this directory's project. An entry that is not approved is only named."""

from collections.abc import Iterator

from mcpd.cli.doctor.findings import Finding
from mcpd.client.connection import current_directory
from mcpd.projects.project import HOW_TO_APPROVE, Project, warnings
from mcpd.wire.text import printable


def check_project(project: Project | None) -> Iterator[Finding]:
    """What is wrong in a repository that the user has never trusted is no fault of the set-up."""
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
