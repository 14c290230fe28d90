"""A process's settings and profile in the form that the router takes."""

import os
from pathlib import Path

from mcpd.config.settings import Settings
from mcpd.core.state import Introduction, Policy
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.process_key import PENDING, UNASKED
from mcpd.daemon.sharing.profile import Origin, Profile
from mcpd.daemon.upstream.base import Description
from mcpd.version import VERSION
from mcpd.wire.jsonrpc import build, members
from mcpd.wire.jsontext import encode

_OWN_INFO = encode({"name": "mcpd", "version": VERSION})
_DEFAULT_CAPABILITIES = Settings().client_capabilities


def policy_for(name: str, profile: Profile, upstream: Description, only_era: str) -> Policy:
    """The roots of the config are known only once the process's directory is.

    `only_era` is the one era that the server has been found to have, if any.
    """
    settings, mode = profile.settings, modes.of(profile.settings)
    wants_modern = bool(profile.introduction and profile.introduction.modern)
    # An introduction without capabilities names only the era.
    own = (
        profile.introduction if profile.introduction and profile.introduction.capabilities else None
    )
    follows_roots = modes.follows_roots(profile)
    may_sleep = settings.may_sleep or mode.merges_twins
    roots = profile.roots
    if upstream.roots:
        roots = encode(
            {"roots": [_root(root, upstream.directory or "/") for root in upstream.roots]}
        )
    return Policy(
        name=name,
        client_info=(own and own.info) or _OWN_INFO,
        client_capabilities=_capabilities(settings, own, follows_roots),
        protocol=settings.protocol,
        timeout=settings.timeout,
        probe_interval=settings.probe_interval,
        forward_cancel=settings.forward_cancel,
        serialize=settings.serialize,
        roots=roots,
        follows_roots=follows_roots,
        awaits_roots=follows_roots and profile.key.roots in (UNASKED, PENDING),
        introduction=own,
        wants_modern=wants_modern,
        opens_modern=only_era == "modern" if only_era else wants_modern,
        is_for_everybody=not mode.follows_host,
        is_exclusive=bool(profile.key.connection),
        refuses_pooling=bool(profile.key.connection) and not profile.caller.is_of_group,
        hides_tools=settings.pin or bool(settings.deny_tools) or settings.allow_tools != ("*",),
        allow_tools=settings.allow_tools,
        deny_tools=settings.deny_tools,
        pin=settings.pin,
        max_request=settings.max_request,
        max_reply=settings.max_reply,
        keep_lists=may_sleep or settings.pin or profile.definition.origin is not Origin.NEW,
    )


def _capabilities(settings: Settings, own: Introduction | None, follows_roots: bool) -> bytes:
    """What the handshake declares. What the user has set comes before a client's own."""
    declared = members(encode(settings.client_capabilities))
    declared.pop("roots", None)
    if own and settings.client_capabilities == _DEFAULT_CAPABILITIES:
        declared = members(own.capabilities)
    if settings.roots:
        declared["roots"] = b"{}"
    elif follows_roots:
        declared.setdefault("roots", b'{"listChanged":true}')
    return build(declared)


def _root(root: str, directory: str) -> dict[str, str]:
    if root.startswith("file://"):
        return {"uri": root}
    path = Path(os.path.normpath(os.path.join(directory, root)))
    return {"uri": path.as_uri(), "name": path.name or "/"}
