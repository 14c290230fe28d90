"""What `servers/list` and `servers/status` say."""

import time
from itertools import islice

from mcpd.config.references import directory_of
from mcpd.core.lifecycle import State
from mcpd.daemon.reports.fields import Detail, Report, Summary, sandbox_report
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.process_key import differences
from mcpd.daemon.upstream.stdio.usage import Usage
from mcpd.daemon.upstream.stdio.usage import measure as measure_usage
from mcpd.oauth import store
from mcpd.wire import jsonrpc
from mcpd.wire.jsontext import Verbatim

# Of several processes, the first of these states stands for the server.
_PRECEDENCE = (
    State.READY,
    State.STARTING,
    State.BACKOFF,
    State.STOPPING,
    State.FAILED,
    State.STOPPED,
)
_MIN_CPU_SAMPLE = 0.5
_MAX_CALLS_SHOWN = 100
_MAX_COMPARED = 20


def _pids(server: Server) -> list[int]:
    described = (instance.description for instance in server.instances)
    return [each.pid for each in described if each and each.pid]


async def measure(servers: list[Server]) -> dict[int, Usage]:
    return await measure_usage([pid for server in servers for pid in _pids(server)])


def _cpu_percent(server: Server, seconds: float, now: float, started: float) -> float:
    """Since the last time anybody asked, or else since the start."""
    then, before, percent = max(server.cpu_sample, (started, 0.0, 0.0))
    if now - then >= _MIN_CPU_SAMPLE:
        percent = round(max(0.0, seconds - before) / (now - then) * 100, 1)
        server.cpu_sample = (now, seconds, percent)
    return percent


def _state(server: Server) -> str:
    states = {instance.lifecycle.state for instance in server.instances}
    if not states:
        return str(State.FAILED if server.pool.failure else State.STOPPED)
    return str(min(states, key=_PRECEDENCE.index))


def _reason(server: Server) -> str | None:
    reasons = [instance.lifecycle.reason for instance in server.instances] or [server.pool.failure]
    return server.secrets.mask(next(filter(None, reasons), "")) or None


def brief(server: Server) -> Report:
    """What can be said without a look at the process table."""
    return {
        "state": _state(server),
        "reason": _reason(server),
        "project": server.project or None,
        "stopped_by_hand": server.refusal_reason is not None,
        "last_stderr": list(server.log.stderr_since_start),
    }


def summary(server: Server, usage: dict[int, Usage]) -> Report:
    now, instances = time.monotonic(), server.instances
    pids = _pids(server)
    used = [usage.get(pid, Usage()) for pid in pids]
    cpu_seconds = sum(each.cpu_seconds for each in used)
    snapshots = [instance.router.catalog.snapshot for instance in instances]
    started = min(
        (instance.lifecycle.started_at for instance in instances if instance.description),
        default=now,
    )
    fields = Summary(
        name=server.name,
        state=_state(server),
        stopped_by_hand=server.refusal_reason is not None,
        pid=pids[0] if len(pids) == 1 else None,
        instances=sum(bool(instance.description) for instance in instances),
        protocol=next((snapshot.handshake.version for snapshot in snapshots if snapshot), None),
        restarts=sum(instance.lifecycle.restarts for instance in instances),
        clients=sum(len(instance.clients) for instance in instances),
        in_flight=sum(
            call.is_open
            for instance in instances
            for client in instance.clients
            for call in client.calls
        ),
        uptime_seconds=round(now - started, 1),
        memory_bytes=sum(each.memory_bytes for each in used),
        rss_bytes=sum(each.resident_bytes for each in used),
        cpu_percent=_cpu_percent(server, cpu_seconds, now, started) if pids else 0.0,
        saved=server.file is not None,
        command=server.secrets.mask_command(server.settings),
        url=server.secrets.mask_url(server.settings),
        reason=_reason(server),
        project=server.project or None,
        changed_tools=server.review.changed(),
    )
    return fields.report(server.history.stats.total.figures(now))


def detail(server: Server, usage: dict[int, Usage]) -> Report:
    now = time.monotonic()
    login = store.standing(server.state, server.name, server.settings.url)
    fields = Detail(
        file=str(server.file) if server.file else None,
        share=server.settings.share,
        login=login.state,
        login_ends=login.ends,
        sandbox=_sandbox(server),
        pending_restart=next(
            filter(None, (each.pending_restart for each in server.instances)), None
        ),
        socket=server.listener.path,
        log=str(server.log.path),
        processes=[
            _process(server, instance) for instance in server.instances if instance.description
        ],
        client_names=[client.name for instance in server.instances for client in instance.clients],
        open_calls=_open_calls(server, now)[:_MAX_CALLS_SHOWN],
        last_exit=server.last_exit,
        last_stderr=list(server.log.last_stderr),
        tools=server.history.stats.per_tool(now),
    )
    return fields.report(summary(server, usage))


def _sandbox(server: Server) -> Report | None:
    """Hosts may define one name in several ways, so a sandbox is claimed only if all have one."""
    if not all(instance.settings.sandbox for instance in server.instances):
        return None
    return sandbox_report(server.name, server.settings, server.state, server.log.refused_hosts)


def _process(server: Server, instance: Instance) -> Report:
    profile, key = instance.profile, instance.profile.key
    # The processes of `share = "none"` and of labels are apart whether they differ or not.
    others = (each.profile.key for each in server.instances if each.description)
    comparable = (
        each for each in others if each != key and not each.connection and not each.session
    )
    differs = {
        name for each in islice(comparable, _MAX_COMPARED) for name in differences(key, each)
    }
    directory = instance.description and instance.description.directory
    return {
        "pid": instance.description and instance.description.pid,
        "state": str(instance.lifecycle.state),
        "cwd": directory
        if key.cwd != directory_of(profile.settings)
        else profile.settings.cwd or "~",
        "session": key.session,
        "differs": [] if key.session else sorted(differs),
    }


def _open_calls(server: Server, now: float) -> list[Report]:
    return [
        {
            "client": client.name,
            "id": Verbatim(call.id.decode()),
            "method": call.method,
            "tool": jsonrpc.string(call.tool),
            "seconds": round(now - call.started, 3),
        }
        for instance in server.instances
        for client in instance.clients
        for call in client.calls
        if call.is_open
    ]
