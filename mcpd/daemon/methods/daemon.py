import os

from msgspec import Struct

from mcpd import __version__, paths
from mcpd.daemon.control import Control, method
from mcpd.daemon.methods.params import Nothing

API_VERSION = 1


@method("daemon/info", Nothing)
async def info(control: Control, params: Nothing) -> object:
    return {
        "version": __version__,
        "api": API_VERSION,
        "pid": os.getpid(),
        "socket": paths.control_socket(),
        "config_folder": str(control.registry.config.folder),
        "state_folder": str(control.registry.state_folder),
        "path": os.environ.get("PATH", os.defpath),
    }


class Stop(Struct):
    handover: bool = False


@method("daemon/stop", Stop)
async def stop(control: Control, params: Stop) -> object:
    """The connection closes when the daemon has exited."""
    servers = control.registry.servers.values() if params.handover else ()
    control.daemon.stopping.set()
    return {
        "unsaved": [server.request for server in servers if not server.file],
        "stopped": [server.name for server in servers if server.closed],
    }


@method("config/reload", Nothing)
async def reload(control: Control, params: Nothing) -> object:
    registry = control.registry
    changes = registry.reload()
    await registry.all_ended()
    failed = {}
    for name in changes["added"] + changes["changed"]:
        if (server := registry.servers.get(name)) and (failure := await server.failure_of_start()):
            failed[name] = failure
    return changes | {"failed": failed}
