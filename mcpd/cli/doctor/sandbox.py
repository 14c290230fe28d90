"""Checks that this machine can make a sandbox, and that a server's grants would be accepted."""

from collections.abc import Iterable, Iterator

from mcpd.cli.doctor.findings import Finding
from mcpd.config.environment import Launch
from mcpd.config.loader import Saved
from mcpd.config.settings import Settings
from mcpd.wire.errors import McpdError


def check_bubblewrap(saved: Iterable[Saved], variables: dict[str, str]) -> Iterator[Finding]:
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


def fault_in_grants(
    name: str, settings: Settings, launch: Launch, program: str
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
