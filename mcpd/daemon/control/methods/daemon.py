"""The methods that concern the whole daemon: its facts, its stop, and reading its files again."""

import asyncio
import os
from contextlib import suppress

from msgspec import Struct

from mcpd import paths
from mcpd.daemon.control.connection import Control, Located, Nothing, method
from mcpd.daemon.registry import Registry
from mcpd.daemon.servers.server import Server
from mcpd.version import VERSION

API_VERSION = 3

_START_TIMEOUT = 10.0  # One server that hangs must not hold up a reload.


@method("daemon/info", Nothing)
async def info(control: Control, params: Nothing) -> object:
    return {
        "version": VERSION,
        "api": API_VERSION,
        "pid": os.getpid(),
        "socket": paths.control_socket(),
        "config_folder": str(control.registry.config.folder),
        "state_folder": str(control.registry.state_folder),
        "path": os.environ.get("PATH", os.defpath),
    }


class Stop(Struct):
    handover: bool = False


def _carried(server: Server) -> list[dict[str, object]]:
    """The params of each `servers/new` that brings an unsaved server back as it is now."""
    running = {
        instance.profile.definition.marks.whole
        for instance in server.instances
        if not instance.is_resting and not instance.profile.key.session
    }
    return [
        definition.request | {"start": definition.marks.whole in running, "carried": True}
        for definition in server.pool.definitions.all
    ]


def _sessions(registry: Registry) -> list[dict[str, str]]:
    return [
        {"server": server.name, "session": instance.profile.key.session}
        for server in registry.all_servers()
        for instance in server.instances
        if instance.profile.key.session and not instance.is_resting
    ]


def _running_jobs(registry: Registry) -> list[dict[str, str]]:
    jobs = (job.record for job in registry.jobs.by_id.values())
    return [{"id": job.id, "server": job.server, "tool": job.tool} for job in jobs if not job.ended]


@method("daemon/stop", Stop)
async def stop(control: Control, params: Stop) -> object:
    """The connection closes when the daemon has exited."""
    control.registry.undo_awaited_replacements()
    servers = control.registry.servers.values() if params.handover else ()
    of_projects = [each for each in control.registry.all_servers() if each.project]
    control.stopping.set()
    return {
        "unsaved": [each for server in servers if not server.file for each in _carried(server)],
        "stopped": [server.name for server in servers if server.refusal_reason],
        "sessions": _sessions(control.registry) if params.handover else [],
        "jobs": _running_jobs(control.registry) if params.handover else [],
        "stopped_in_projects": [
            {"name": server.name, "cwd": server.project}
            for server in of_projects
            if server.refusal_reason and params.handover
        ],
    }


@method("config/reload", Nothing)
async def reload(control: Control, params: Nothing) -> object:
    registry = control.registry
    changes = await registry.reload()
    await registry.all_ended()
    names = changes["added"] + changes["changed"]
    servers = [registry.servers[name] for name in names if name in registry.servers]
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT):
            for instance in [instance for server in servers for instance in server.instances]:
                await instance.tried()
    failed = {
        s.name: i.lifecycle.reason for s in servers for i in s.instances if i.lifecycle.reason
    }
    return changes | {"failed": failed}


@method("projects/refresh", Located)
async def refresh(control: Control, params: Located) -> object:
    """Acts on an approval at once.

    Every known project is read, since a worktree follows the approvals of its main checkout.
    """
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
