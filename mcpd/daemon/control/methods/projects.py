"""The method by which `trust` has the daemon act on an approval at once."""

from mcpd.daemon.control.connection import Control, Located, method


@method("projects/refresh", Located)
async def refresh(control: Control, params: Located) -> object:
    """Every known project is read, since a worktree follows the approvals of its main checkout."""
    registry = control.registry
    registry.follow_projects()
    registry.projects.read_all()
    checkout = registry.projects.around(params.cwd)
    await registry.all_ended()
    if not checkout:
        return {"project": None, "servers": [], "waiting": [], "faults": []}
    project = checkout.project
    return {
        "project": project.folder,
        "servers": sorted(checkout.servers),
        "waiting": project.waiting,
        "faults": project.faults,
    }
