"""Compares each tool list of a server with the accepted ones, and keeps the file that holds those.

The file is read for each comparison, away from the event loop. Between two of them only the names
of the changed tools stay in memory and, under `pin`, the digests of the accepted definitions. A
file that cannot be read accepts nothing, and only `diff --accept` replaces it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from mcpd.config import files
from mcpd.core.router.router import Router
from mcpd.core.state import Policy
from mcpd.daemon import background
from mcpd.daemon.logs import Log
from mcpd.daemon.sharing.process_key import ProcessKey, digest
from mcpd.daemon.sharing.profile import Origin, Profile
from mcpd.schemas.accepted import AcceptedLists, Offer
from mcpd.schemas.changes import Change
from mcpd.wire import jsonrpc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import members, string

_MAX_NAMED = 10


class Sighting(msgspec.Struct, frozen=True):
    """One process's instructions and tools, and its audience."""

    handshake: str
    place: str
    instructions: str
    tools: bytes  # the result of `tools/list`

    @classmethod
    def of(cls, router: Router, key: ProcessKey) -> "Sighting | None":
        """None while the list is not known."""
        snapshot, policy = router.catalog.snapshot, router.policy
        if not snapshot:
            return None
        handshake, tools = snapshot.handshake, snapshot.offered_tools
        if tools is None:
            if "tools" in handshake.capabilities:
                return None
            tools = b"{}"
        return cls(
            digest((handshake.modern, jsonrpc.canonical(policy.client_capabilities))),
            key.place,
            string(members(handshake.result).get("instructions")) or "",
            tools,
        )


class ToolReview:
    def __init__(self, file: Path, name: str, log: Log, on_accepted: Callable[[], None]) -> None:
        """`on_accepted` is called when `pinned` has a new answer."""
        self._file = file
        self._name = name
        self._log = log
        self._on_accepted = on_accepted
        self._turn = asyncio.Lock()
        self._last_noted = ""  # a digest of the last sighting and the settings that it met
        self._changed: list[str] | None = None
        self._pinned: frozenset[str] | None = None
        self._has_read_pins = False
        self._is_forgotten = False

    @property
    def has_lists(self) -> bool:
        return self._file.exists()

    def pinned(self) -> frozenset[str] | None:
        """The digests of the accepted definitions. None until the first list has come."""
        if not self._has_read_pins:
            self._has_read_pins = True
            try:
                lists = _read(self._file, self._name)
                self._pinned = lists.digests() if lists.accepted else None
            except McpdError:
                self._pinned = frozenset()
        return self._pinned

    def changed(self) -> list[str]:
        if self._changed is None:
            self._changed = changed_in(self._file)
        return self._changed

    def note(self, profile: Profile, router: Router) -> None:
        """Compares in the background, unless that was the last thing to be compared.

        An unsaved server's tools are compared only under a pin, or when `diff` asks.
        """
        policy = router.policy
        is_reviewed = profile.definition.origin is Origin.SAVED or policy.pin
        if not is_reviewed or not (sighting := Sighting.of(router, profile.key)):
            return
        noted = digest((sighting, policy.pin, policy.allow_tools, policy.deny_tools))
        if noted != self._last_noted:
            self._last_noted = noted
            background.spawn(self._note(sighting, policy))

    async def _note(self, sighting: Sighting, policy: Policy) -> None:
        try:
            await self.compare(sighting, policy)
        except McpdError as error:
            self._log.note(str(error))
            if policy.pin and self.pinned() is None:
                self._pin(frozenset())  # Otherwise every later list would pass for the first.

    async def compare(
        self, sighting: Sighting, policy: Policy, *, accept: bool = False
    ) -> list[Change]:
        """All that waited for acceptance once the sighting was taken in."""
        async with self._turn:
            lists, found = await background.in_thread(
                lambda: self._compare(sighting, policy, accept)
            )
            changed = [] if accept else _subjects(found)
            if found and accept:
                self._log.note(f"accepted the changes of {_listed(_subjects(found))}")
            elif changed and changed != self._changed:
                self._log.note(f"changed: {_listed(changed)}; see: mcpd diff {self._name}")
            self._changed = changed
            if self._has_read_pins:
                self._pin(lists.digests())
        return found

    def _pin(self, digests: frozenset[str]) -> None:
        if digests != self._pinned:
            self._pinned = digests
            self._on_accepted()

    def _compare(
        self, sighting: Sighting, policy: Policy, accept: bool
    ) -> tuple[AcceptedLists, list[Change]]:
        try:
            lists = _read(self._file, self._name)
        except McpdError:
            if not accept:
                raise
            lists = AcceptedLists()
        earlier = list(lists.accepted), list(lists.waiting)
        try:
            tools = jsonrpc.elements(members(sighting.tools).get("tools"))
            offer = Offer(
                handshake=sighting.handshake,
                place=sighting.place,
                instructions=sighting.instructions,
                tools=lists.add_definitions(list(map(jsonrpc.decode, tools))),
            )
            lists.keep_hidden(offer, policy.shows)
            lists.note(offer, policy.shows, is_pinned=policy.pin)
            found = lists.changes(policy.shows)
            if accept:
                lists.accept(offer)
            if (lists.accepted, lists.waiting) != earlier and not self._is_forgotten:
                files.write_record(self._file, lists)
        except RecursionError:
            raise McpdError(f"a tool of {self._name} is nested too deeply to compare") from None
        return lists, found

    def forget(self) -> None:
        self._is_forgotten = True
        with suppress(OSError):
            self._file.unlink()


def _read(file: Path, name: str) -> AcceptedLists:
    cure = f"`mcpd diff {name} --accept` replaces it with the present tools"
    return files.read_record(file, AcceptedLists, cure) or AcceptedLists()


def changed_in(file: Path) -> list[str]:
    """What waits for acceptance: the names of tools, and `(instructions)`."""
    try:
        return _subjects(_read(file, file.stem).changes(lambda tool: True))
    except McpdError:
        return ["(the accepted lists cannot be read)"]


def _subjects(found: list[Change]) -> list[str]:
    return sorted({"(instructions)" if each.tool is None else each.tool for each in found})


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(name[:100] for name in names[:_MAX_NAMED]) + more
