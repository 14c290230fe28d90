"""A process's settings and profile in the form that the router takes."""

import os
from pathlib import Path

from mcpd.config.settings import Settings
from mcpd.core.state import NO_ROOTS, Policy
from mcpd.daemon.sharing.lessons import Lessons
from mcpd.daemon.sharing.profile import Origin, Profile
from mcpd.daemon.upstream.base import Description
from mcpd.version import VERSION
from mcpd.wire.jsonrpc import build, members
from mcpd.wire.jsontext import encode

_OWN_INFO = encode({"name": "mcpd", "version": VERSION})
_DEFAULT_CAPABILITIES = Settings().client_capabilities


def policy_for(name: str, profile: Profile, upstream: Description, lessons: Lessons) -> Policy:
    """The roots of the config are known only once the process's directory is."""
    settings, introduction = profile.settings, profile.introduction
    roots = profile.roots or b""
    if upstream.roots:
        roots = encode(
            {"roots": [_root(root, upstream.directory or "/") for root in upstream.roots]}
        )
    return Policy(
        name=name,
        client_info=(introduction and introduction.info) or _OWN_INFO,
        client_capabilities=_capabilities(profile),
        protocol=settings.protocol,
        timeout=settings.timeout,
        probe_interval=settings.probe_interval,
        forward_cancel=settings.forward_cancel,
        serialize=settings.serialize,
        roots=roots,
        follows_roots=profile.follows_roots,
        awaits_roots=profile.follows_roots and profile.roots is None,
        is_first_run=settings.share == "auto" and not lessons.has_run,
        introduction=introduction,
        splits_by_handshake=settings.share == "auto" and not profile.session,
        is_exclusive=profile.is_exclusive,
        hides_tools=bool(settings.deny_tools) or settings.allow_tools != ("*",),
        allow_tools=settings.allow_tools,
        deny_tools=settings.deny_tools,
        max_request=settings.max_request,
        max_reply=settings.max_reply,
        keep_lists=settings.may_sleep or profile.definition.origin is not Origin.NEW,
    )


def _capabilities(profile: Profile) -> bytes:
    """What the handshake declares. What the user has set comes before a client's own."""
    settings = profile.settings
    declared = members(encode(settings.client_capabilities))
    declared.pop("roots", None)
    if profile.introduction and settings.client_capabilities == _DEFAULT_CAPABILITIES:
        declared = members(profile.introduction.capabilities)
    if settings.roots:
        declared["roots"] = b"{}"
    elif profile.follows_roots and profile.roots != NO_ROOTS:
        declared.setdefault("roots", b'{"listChanged":true}')
    else:
        declared.pop("roots", None)
    return build(declared)


def _root(root: str, directory: str) -> dict[str, str]:
    if root.startswith("file://"):
        return {"uri": root}
    path = Path(os.path.normpath(os.path.join(directory, root)))
    return {"uri": path.as_uri(), "name": path.name or "/"}
