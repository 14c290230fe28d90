"""The tools and instructions that a user has accepted of one server, and those that wait for it.

A server may offer other tools to another handshake, or in another directory. So a list is kept for
each such audience, and these rules keep the lists from raising alarms about each other:

- A definition that is accepted for one audience is accepted for all.
- A tool is gone only if this audience had it. An audience that is new takes the list of the last
  one with its handshake, if there is one.
- Accepting a change withdraws the old definition from every list, so that the change is accepted
  once, and its reversal is noticed.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from mcpd.schemas import changes
from mcpd.schemas.changes import Change, Tool

MAX_AUDIENCES = 64


class Offer(Struct, kw_only=True):
    """What a server has offered to one audience."""

    handshake: str  # a digest of the era and the client's capabilities
    place: str  # a digest of the process's directory, variables and roots
    instructions: str
    tools: dict[str, str]  # the digest of each definition, by the tool's name

    @property
    def audience(self) -> tuple[str, str]:
        return self.handshake, self.place


class AcceptedLists(Struct, kw_only=True):
    """The content of `accepted/NAME.json`. The lists are in the order of their last change."""

    version: Literal[1] = 1
    accepted: list[Offer] = []
    waiting: list[Offer] = []
    definitions: dict[str, Tool] = {}  # by digest

    def __post_init__(self) -> None:
        offers = self.accepted + self.waiting
        if any(each not in self.definitions for offer in offers for each in offer.tools.values()):
            raise ValueError("a definition is missing")

    def digests(self) -> frozenset[str]:
        """Those of all accepted definitions."""
        return frozenset(digest for offer in self.accepted for digest in offer.tools.values())

    def add_definitions(self, tools: list[object]) -> dict[str, str]:
        """Returns the `tools` of an offer."""
        digests = {}
        for name, tool in changes.by_name(tools).items():
            digests[name] = changes.digest(tool)
            self.definitions.setdefault(digests[name], tool)
        return digests

    def keep_hidden(self, offer: Offer, shows: Callable[[str], bool]) -> None:
        """Adds the accepted tools that the settings now hide, so that none is new once it shows."""
        if baseline := self._baseline(offer):
            offer.tools |= {name: each for name, each in baseline.tools.items() if not shows(name)}

    def note(self, offer: Offer, shows: Callable[[str], bool], *, is_pinned: bool) -> None:
        """Accepts an offer that holds no change, and otherwise lets it wait.

        `shows` tells whether the settings let a tool of that name through.
        """
        differences = self._changes_in(offer, shows)
        if not is_pinned and not self._baseline(offer):
            # The first list for a handshake may have tools that only this handshake gets.
            known = {name for each in self.accepted for name in each.tools}
            differences = [each for each in differences if each.tool is None or each.tool in known]
        if differences and self.accepted:
            self.waiting = _with(self.waiting, offer)
        else:
            self.waiting = [each for each in self.waiting if each.audience != offer.audience]
            self.accepted = _with(self.accepted, offer)
        self._drop_unused()

    def changes(self, shows: Callable[[str], bool]) -> list[Change]:
        """What waits for acceptance, for any audience."""
        found = [change for offer in self.waiting for change in self._changes_in(offer, shows)]
        return list(dict.fromkeys(found))

    def accept(self, present: Offer) -> None:
        """Accepts all that waits. `present` comes last, so that nothing of it is withdrawn."""
        for offer in _with(self.waiting, present):
            own = [each for each in self.accepted if each.audience == offer.audience]
            withdrawn = {*own[0].tools.values()} - {*offer.tools.values()} if own else set()
            for other in self.accepted:
                other.tools = {n: each for n, each in other.tools.items() if each not in withdrawn}
            self.accepted = _with(self.accepted, offer)
        self.waiting = []
        self._drop_unused()

    def _baseline(self, offer: Offer) -> Offer | None:
        alike = [each for each in reversed(self.accepted) if each.handshake == offer.handshake]
        return max(alike, key=lambda each: each.place == offer.place, default=None)

    def _changes_in(self, offer: Offer, shows: Callable[[str], bool]) -> list[Change]:
        if not self.accepted:
            return []
        baseline, accepted = self._baseline(offer), self.digests()
        before = {name: d for each in self.accepted for name, d in each.tools.items()}
        before = {name: before[name] for name in offer.tools if name in before}
        if baseline:
            before |= {name: each for name, each in baseline.tools.items() if shows(name)}
        unchanged = {name for name, digest in offer.tools.items() if digest in accepted}
        old, new = (
            {name: self.definitions[each] for name, each in tools.items() if name not in unchanged}
            for tools in (before, offer.tools)
        )
        found = changes.of_tools(old, new)
        if all(each.instructions != offer.instructions for each in self.accepted):
            earlier = baseline or self.accepted[-1]
            found += changes.of_instructions(earlier.instructions, offer.instructions)
        return found

    def _drop_unused(self) -> None:
        used = {each for offer in self.accepted + self.waiting for each in offer.tools.values()}
        self.definitions = {key: tool for key, tool in self.definitions.items() if key in used}


def _with(offers: list[Offer], offer: Offer) -> list[Offer]:
    """`offer` takes the place of the one for its audience."""
    if offers[-1:] == [offer]:
        return offers
    others = [each for each in offers if each.audience != offer.audience]
    return [*others, offer][-MAX_AUDIENCES:]
