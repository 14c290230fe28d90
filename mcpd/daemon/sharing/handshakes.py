"""Whether a client takes the shared handshake, or needs a process that is greeted with its own."""

from mcpd.core.state import Introduction
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.sharing.lessons import Lessons, extensions_in
from mcpd.daemon.sharing.profile import Profile
from mcpd.wire import jsonrpc


def must_learn_extensions(attachment: Attachment) -> bool:
    """Whether the client declares extensions, and the server has yet to say what it offers."""
    here, own = attachment.instance, attachment.client.introduction
    if here.settings.share != "auto" or not own or not extensions_in(own.capabilities):
        return False
    return not here.router.catalog.snapshot and not here.lifecycle.reason


def introduction_for(
    attachment: Attachment, wanted: Profile, lessons: Lessons
) -> Introduction | None:
    """None stands for the shared handshake."""
    client, here = attachment.client, attachment.instance
    own = Introduction(False, jsonrpc.canonical(client.capabilities))
    if client.introduction:
        # Without its name and version, clients of different hosts can share such a process.
        own = Introduction(client.introduction.modern, client.introduction.capabilities)
    if attachment.needs_own_handshake:
        return own
    if wanted.is_exclusive:
        if attachment.is_placed or here.lifecycle.is_running:
            return here.profile.introduction  # The process has been greeted already.
        return client.introduction
    if here.profile.introduction == own:
        return own
    if wanted.settings.share != "auto" or wanted.session:
        return None
    if client.has_called and here.lifecycle.is_running and not here.profile.introduction:
        return None  # A move would silently lose its state, for a failure that may never come.
    if lessons.concern(own) or _shares_an_extension(attachment):
        return own
    return None


def _shares_an_extension(attachment: Attachment) -> bool:
    own, snapshot = attachment.client.introduction, attachment.instance.router.catalog.snapshot
    # A modern server learns each client's capabilities from each request.
    if not own or not snapshot or snapshot.handshake.modern:
        return False
    offered = extensions_in(jsonrpc.build(snapshot.handshake.capabilities))
    return bool(offered & extensions_in(own.capabilities))
