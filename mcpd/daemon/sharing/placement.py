"""Settles a client's process by what only its messages tell: its handshake and its roots.

A client first attaches to the instance that fits what is known when it connects, and its calls are
held there. Whenever more is learned, `place` looks again. It lets the calls go on, or asks for the
client's roots, or moves the client to another instance. A client moves only when none of its calls
is at the server, and one that has state in a process stays there if it can.
"""

from weakref import WeakSet

from msgspec.structs import replace

from mcpd.core.router import events
from mcpd.core.state import NO_ROOTS
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.cache import Cache
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing import handshakes
from mcpd.daemon.sharing.callers import Callers, roots_of
from mcpd.daemon.sharing.pool import Pool
from mcpd.daemon.sharing.profile import Profile


class Placement:
    def __init__(self, pool: Pool, cache: Cache, log: Log) -> None:
        self._pool = pool
        self._cache = cache
        self._log = log
        # In these, some clients are held until a caller has told its roots.
        self._awaiting_callers: WeakSet[Instance] = WeakSet()
        # The present runs of these could not wait for roots, and may never ask again.
        self._went_without_roots: WeakSet[Instance] = WeakSet()

    def on_notice(self, instance: Instance, notice: events.Notice) -> None:
        if isinstance(notice, events.PlaceNeeded):
            if attachment := self._pool.attachments.get(notice.client):
                self._place(attachment)
        elif isinstance(notice, events.Ready):
            self._on_ready(instance)
        elif isinstance(notice, events.RootsAsked):
            self._on_roots_asked(instance)
        elif isinstance(notice, events.RootsRefused):
            self._went_without_roots.add(instance)
        elif isinstance(notice, events.Misfit):
            self._on_misfit(instance, notice)

    def reconsider(self, instance: Instance) -> None:
        """Holds all its clients, also those that were settled, and looks at each again."""
        instance.pump.feed(*map(events.ClientHeld, instance.pump.clients))
        self.place_all(instance)

    def place_all(self, instance: Instance) -> None:
        for attachment in self._pool.attached_to(instance):
            self._place(attachment)

    def _on_ready(self, instance: Instance) -> None:
        lessons = self._cache.lessons(instance.settings)
        if instance.settings.share == "auto" and not lessons.has_run:
            lessons.has_run = True
            self._cache.store_lessons(instance.settings)
        self._went_without_roots.discard(instance)
        self.place_all(instance)

    def _on_roots_asked(self, instance: Instance) -> None:
        lessons = self._cache.lessons(instance.settings)
        if not lessons.asks_for_roots:
            lessons.asks_for_roots = True
            self._cache.store_lessons(instance.settings)
        self.reconsider(instance)

    def _on_misfit(self, instance: Instance, misfit: events.Misfit) -> None:
        if not (attachment := self._pool.attachments.get(misfit.client)):
            return
        attachment.needs_own_handshake = True
        self._log.note(f"client {misfit.client.name} needs a process with its own handshake")
        lessons = self._cache.lessons(instance.settings)
        if instance.settings.share == "auto" and misfit.need not in lessons.needs:
            lessons.needs.append(misfit.need)
            self._cache.store_lessons(instance.settings)
            self.reconsider(instance)
        else:
            instance.pump.feed(events.ClientHeld(misfit.client))
            self._place(attachment)

    def _place(self, attachment: Attachment) -> None:
        client, here = attachment.client, attachment.instance
        if not (attachment.is_attached and client.is_held):
            return
        if not (client.introduction or client.calls or attachment.is_placed):
            return  # Nothing is known of it yet, and nothing waits.
        if here.refusal_reason:
            here.pump.feed(events.ClientPlaced(client))  # There its calls get their errors.
            return
        if handshakes.must_learn_extensions(attachment):
            self._prepare_for_no_roots(attachment)
        if handshakes.must_learn_extensions(attachment):  # The cache may have told them by now.
            here.demand()
            return
        wanted = self._pool.profile_for(attachment.caller)
        if wanted.session:
            wanted.definition = here.profile.definition  # The label's first user has chosen it.
        lessons = self._cache.lessons(wanted.settings)
        wanted.introduction = handshakes.introduction_for(attachment, wanted, lessons)
        if wanted.follows_roots and not self._choose_roots(attachment, wanted):
            return
        if self._can_serve(here, attachment, wanted):
            self._adapt(here, wanted)
            self._let_go_on(attachment)
        elif not client.has_call_at_server:
            self._move(attachment, wanted)
            self._let_go_on(attachment)

    def _let_go_on(self, attachment: Attachment) -> None:
        is_new, attachment.is_placed = not attachment.is_placed, True
        attachment.instance.pump.feed(events.ClientPlaced(attachment.client))
        if is_new and attachment.caller.definition:
            attachment.instance.demand()  # A host that brings a command expects it to run.

    # The roots

    def _prepare_for_no_roots(self, attachment: Attachment) -> None:
        """Spares a client without roots the start of a process that it would have to leave."""
        here = attachment.instance
        is_free = here.is_resting and len(here.pump.clients) == 1
        is_open = self._pool.depends_on_roots(here.profile)
        if is_free and is_open and roots_of(attachment.client) == NO_ROOTS:
            self._adapt(here, replace(here.profile, roots=NO_ROOTS))

    def _choose_roots(self, attachment: Attachment, wanted: Profile) -> bool:
        """Sets `wanted.roots`. Returns False if an answer must come first."""
        client, here = attachment.client, attachment.instance
        if not self._cache.lessons(wanted.settings).asks_for_roots:
            has_own_handshake = wanted.is_exclusive or wanted.introduction
            if has_own_handshake and not client.declares("roots"):
                wanted.roots = NO_ROOTS
            elif wanted.session:
                wanted.roots = here.profile.roots
            return True
        if roots_of(client) is None:
            self._ask_for_roots(attachment, wanted)
            return False
        if here.profile.roots is None and not self._give_roots_of_callers(here):
            return False
        wanted.roots = roots_of(client)
        # A shell has no roots of its own, and means the process that is there.
        is_visitor = wanted.session or self._pool.borrows(attachment.caller)
        if is_visitor and not wanted.roots and here.profile.roots is not None:
            wanted.roots = here.profile.roots
        # Giving the callers' roots has placed every client anew, and perhaps this one too.
        return attachment.instance is here and client.is_held

    def _ask_for_roots(self, attachment: Attachment, wanted: Profile) -> None:
        client, here = attachment.client, attachment.instance
        if not _may_wait_here(attachment, wanted):
            if wanted.is_exclusive and not here.lifecycle.is_running:
                self._adapt(here, wanted)
            else:
                self._move(attachment, wanted)
        attachment.instance.pump.feed(events.RootsWanted(client))
        # A modern caller is no longer waited for once its call has ended.
        if client.has_called and not client.legacy and here.profile.roots is None:
            self._give_roots_of_callers(here)

    def _give_roots_of_callers(self, instance: Instance) -> bool:
        """A process that has been called gets its callers' roots. False means: wait for them."""
        callers = Callers(instance)
        if awaited := callers.awaited():
            self._awaiting_callers.add(instance)
            if not awaited.is_held:  # It was another process that showed the need for roots.
                self.reconsider(instance)
            return False
        if callers.are_ambiguous():
            self._log.note("gave no roots, since clients with different ones had calls in flight")
            instance.profile.roots = NO_ROOTS
        else:
            instance.profile.roots = callers.roots()
        if instance.profile.roots is not None or instance in self._awaiting_callers:
            self._awaiting_callers.discard(instance)
            instance.refresh()
            self.reconsider(instance)
        return True

    # The instance

    def _can_serve(self, instance: Instance, attachment: Attachment, wanted: Profile) -> bool:
        """Whether it has the profile that the client wants, or can still be given that."""
        profile = instance.profile
        if not self._pool.fits(instance, wanted):
            return False
        if profile.is_exclusive and not instance.lifecycle.is_running:
            return True
        if profile.introduction != wanted.introduction:
            return False
        if profile.roots == wanted.roots:
            return True
        if profile.roots is None and instance in self._went_without_roots:
            return False
        if profile.is_exclusive:
            return True
        if profile.roots is not None:
            # A client's roots have changed, and nobody else relies on the old ones.
            is_alone = len(instance.pump.clients) == 1
            return is_alone and attachment.is_placed and bool(profile.roots and wanted.roots)
        if any(client.has_called for client in instance.pump.clients):
            return False
        if self._exact_match(wanted):
            return False
        # A process that runs was told that its client has roots.
        return bool(wanted.roots) or not instance.lifecycle.is_running

    def _exact_match(self, wanted: Profile) -> Instance | None:
        for instance in self._pool.candidates(wanted):
            profile = instance.profile
            if (profile.roots, profile.introduction) == (wanted.roots, wanted.introduction):
                return instance
        return None

    def _adapt(self, instance: Instance, wanted: Profile) -> None:
        profile = instance.profile
        if (profile.roots, profile.introduction) == (wanted.roots, wanted.introduction):
            return
        profile.roots, profile.introduction = wanted.roots, wanted.introduction
        instance.refresh()
        if not instance.router.handshake:
            instance.pump.feed(events.CatalogOutdated(self._cache.load(profile)))
        # Other clients may have been let in before it was known that the roots matter.
        if len(instance.pump.clients) > 1:
            self.reconsider(instance)

    def _move(self, attachment: Attachment, wanted: Profile) -> None:
        pool, source = self._pool, attachment.instance
        target = self._exact_match(wanted) or pool.create(wanted)
        if target is source:
            return
        target.lease(attachment.caller)
        attachment.move_to(target)
        pool.release(source)
        if pool.depends_on_roots(source.profile) and not source.leases:
            pool.close(source, "none of its clients has roots to give it")


def _may_wait_here(attachment: Attachment, wanted: Profile) -> bool:
    """Until it tells its roots, a client must not see what a process has made of another's."""
    client, profile = attachment.client, attachment.instance.profile
    if wanted.session or client.has_call_at_server:
        return True
    if profile.introduction != wanted.introduction:
        return False
    if profile.roots is None:
        return True
    # A legacy client gets only its handshake meanwhile, but a modern one gets the lists too.
    is_modern = client.introduction is not None and client.introduction.modern
    return bool(profile.roots) and not is_modern
