"""Brings each held client to the process whose key is its own.

A client attaches where it fits as far as is known, and the router holds its calls. Whenever more is
learned, the client is looked at again: its calls go on, or it is asked for its roots, or it moves.
What must stay true: a call is let through only at a process with the client's key, and a client
moves only when none of its calls is at the server.
"""

from mcpd.core.router import events
from mcpd.core.state import NO_ROOTS, ClientState, Introduction
from mcpd.daemon.clients.attachment import Attachment
from mcpd.daemon.logs import Log
from mcpd.daemon.servers.cache import Cache
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.decision import Seeker, Step, Undecided, decide, whose_roots
from mcpd.daemon.sharing.pool import Pool
from mcpd.daemon.sharing.process_key import PENDING, REFUSED, UNASKED, roots_part
from mcpd.daemon.sharing.profile import Profile


class Placement:
    def __init__(self, pool: Pool, cache: Cache, log: Log) -> None:
        self._pool = pool
        self._cache = cache
        self._log = log
        # A step makes a router report more. Those clients get their turn when the step is done.
        self._due: dict[Attachment, None] = {}
        self._is_placing = False

    def on_notice(self, instance: Instance, notice: events.Notice) -> None:
        roots = instance.profile.key.roots
        if isinstance(notice, events.PlaceNeeded | events.ModernEraNeeded):
            if attachment := self._pool.attachments.get(notice.client):
                attachment.needs_modern_era |= isinstance(notice, events.ModernEraNeeded)
                self._place([attachment])
        elif isinstance(notice, events.RootsAsked) and roots in (UNASKED, PENDING):
            instance.take_profile(instance.profile.with_roots(PENDING))
            self.reconsider(instance)
        elif isinstance(notice, events.RootsRefused) and roots == PENDING:
            instance.take_profile(instance.profile.with_roots(REFUSED))
            self.place_all(instance)
        elif isinstance(notice, events.Ready):
            self.place_all(instance)

    def reconsider(self, instance: Instance) -> None:
        """Holds all its clients, also those that were settled, and looks at each again."""
        clients = [client for client in instance.clients if client.is_placeable]
        instance.hold(*clients)
        self.place_all(instance)

    def place_all(self, instance: Instance) -> None:
        self._place(self._pool.attached_to(instance))

    def _place(self, attachments: list[Attachment]) -> None:
        self._due.update(dict.fromkeys(attachments))
        if self._is_placing:
            return
        self._is_placing = True
        try:
            while self._due:
                attachment = next(iter(self._due))
                del self._due[attachment]
                if attachment.is_attached and attachment.client.is_held:
                    self._take_step(attachment)
        finally:
            self._is_placing = False

    def _take_step(self, attachment: Attachment) -> None:
        client, here = attachment.client, attachment.instance
        if not (client.introduction or client.calls or attachment.is_placed):
            return  # Nothing is known of it yet, and nothing waits.
        if here.refusal_reason:
            here.place(client)  # There its calls get their errors.
            return
        step, profile = self._decide(attachment)
        is_awaited = False
        # A newcomer that has yet to tell its roots settles nothing, and need not look at the rest.
        if here.profile.key.roots == PENDING and (step is not Step.ASK or client.has_called):
            is_awaited = not self._settle_roots(here)
            step, profile = self._decide(attachment)
        if step is Step.RETAKE:
            here.take_profile(profile)
        elif profile.key != here.profile.key:
            if client.has_call_at_server or (is_awaited and step is Step.USE):
                return
            self._pool.move(attachment, self._pool.find(profile.key) or self._pool.create(profile))
            self._due[attachment] = None
            return
        if step is Step.ASK:
            here.ask_for_roots(client)
        elif self._era_is_open(here):
            here.demand()
        elif not is_awaited:
            self._let_go_on(attachment)

    def _decide(self, attachment: Attachment) -> tuple[Step, Profile]:
        here, own = attachment.instance, attachment.client.introduction
        wanted = attachment.wanted
        if attachment.needs_modern_era:
            wanted = wanted.greeted_as(modes.MODERN_ERA)
        elif _is_visitor(attachment) and not self._sets_era(attachment):
            is_suited = self._pool.suits(here, wanted)
            return Step.USE, (here if is_suited else self._pool.first_choice(wanted)).profile
        elif self._keeps_handshake(attachment):
            wanted = wanted.greeted_as(here.profile.introduction)
        else:
            wanted = wanted.greeted_as(self._handshake_for(wanted, own))
        keys = [instance.profile.key for instance in self._pool.open_instances()]
        step, key = decide(self._seeker(attachment), wanted.key, here.profile.key, keys)
        if step is Step.RETAKE:
            wanted = here.profile
        answer = attachment.client.roots if key.has_roots else None
        return step, wanted.with_roots(key.roots, answer or b"")

    def _let_go_on(self, attachment: Attachment) -> None:
        here, caller = attachment.instance, attachment.caller
        is_new, attachment.is_placed = not attachment.is_placed, True
        if is_new:
            self._pool.on_placed(attachment)
        if is_new and caller.is_of_group and caller.is_host and here.is_unknown:
            self._answer_for_starting(here)
        here.place(attachment.client)
        if is_new and caller.has_command:
            here.demand()  # A host that brings a command expects it to run.

    def _answer_for_starting(self, instance: Instance) -> None:
        """Some hosts list only once, and do not wait. The start announces the true lists."""
        if stand_in := self._cache.stand_in(instance.profile):
            instance.replace_catalog(stand_in)
            instance.demand()

    # The handshake

    def _handshake_for(self, wanted: Profile, own: Introduction | None) -> Introduction | None:
        handshake = modes.handshake_for(wanted, own)
        if modes.is_second_session(wanted.greeted_as(handshake)):
            # The clients of a legacy server are not parted for an era that it does not have.
            return None if self._cache.only_era(wanted) == "legacy" else handshake
        return handshake

    def _era_is_open(self, instance: Instance) -> bool:
        """Whether its start has yet to show if the server has the modern era."""
        return instance.is_unknown and modes.is_second_session(instance.profile)

    def _sets_era(self, attachment: Attachment) -> bool:
        """A shell that sends `initialize` to a process that is made for it gets the legacy era."""
        here, own = attachment.instance, attachment.client.introduction
        is_for_shell = here.profile.introduction == modes.MODERN_ERA and _is_unused(attachment)
        return is_for_shell and own is not None and not own.modern

    def _keeps_handshake(self, attachment: Attachment) -> bool:
        """The process of a label, or of one connection, is greeted only once."""
        key = attachment.instance.profile.key
        return bool(key.session or key.connection) and not _is_unused(attachment)

    # The roots

    def _settle_roots(self, instance: Instance) -> bool:
        """Gives a process that has asked the roots of a host. False means: wait for those."""
        attached = self._pool.attached_to(instance)
        hosts = [each for each in attached if _has_say(each)]
        choice = whose_roots([self._seeker(each) for each in hosts])
        if choice is Undecided.AMBIGUOUS:
            self._log.note("gave no roots, since clients with different ones had calls in flight")
            profile = instance.profile.with_roots(REFUSED)
        elif isinstance(choice, Undecided):
            return choice is Undecided.OPEN
        else:
            answer = _roots_of(hosts[choice].client) or NO_ROOTS
            profile = instance.profile.with_roots(roots_part(answer), answer)
            if self._pool.find(profile.key):
                return True  # The host goes to its twins.
            instance.use.projects = {each.caller.project for each in hosts}
        instance.take_profile(profile)
        self._due.update(dict.fromkeys(attached))
        return True

    def _seeker(self, attachment: Attachment) -> Seeker:
        client, answer = attachment.client, _roots_of(attachment.client)
        attached = (self._pool.attachments[each] for each in attachment.instance.clients)
        others = (each for each in attached if each.is_placed)
        return Seeker(
            roots=None if answer is None else roots_part(answer),
            is_modern=bool(client.introduction and client.introduction.modern),
            is_initialized=client.is_initialized,
            has_called=client.has_called,
            is_calling=client.has_call_at_server,
            # Only a change of roots needs the answer, and few clients ever get this far.
            is_alone=attachment.is_placed
            and bool(answer)
            and all(each is attachment or _is_visitor(each) for each in others),
        )


def _roots_of(client: ClientState) -> bytes | None:
    """None if the client has roots and has not yet said which."""
    return client.roots if client.declares("roots") else NO_ROOTS


def _is_visitor(attachment: Attachment) -> bool:
    settings = attachment.instance.settings
    return modes.is_visitor(attachment.caller, settings, attachment.client.introduction)


def _has_say(attachment: Attachment) -> bool:
    """Whether the client belongs to its process, and is not merely passing through."""
    if _is_visitor(attachment):
        return False
    here, own = attachment.instance.profile, attachment.client.introduction
    if attachment.is_placed or here.key.session or here.key.connection:
        return True
    wanted = attachment.wanted.greeted_as(modes.handshake_for(attachment.wanted, own))
    return wanted.key == here.key.with_roots(UNASKED)


def _is_unused(attachment: Attachment) -> bool:
    """Whether the client's instance has no process, and has been made for this client alone."""
    here = attachment.instance
    return here.is_resting and not attachment.is_placed and len(here.clients) == 1
