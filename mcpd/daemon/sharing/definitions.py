"""The definitions of one name, and the one that a caller without a command is to run.

A saved server, or one that `new` made, has one definition. A name that hosts make with
`connect NAME -- CMD` has one for each host that differs, and each belongs to its host's project.
What must stay true: nobody runs another project's definition in that project's directory, and
nobody gets another definition than before because the daemon was restarted.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mcpd.config.settings import Table
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.process_key import counted, digest
from mcpd.daemon.sharing.profile import Caller, Definition, Marks, Origin
from mcpd.wire.errors import McpdError

_MAX_UNUSED = 1000  # Each holds a whole environment. The oldest go first.
_OF_ENTRY = ("command", "args", "url", "env_file", "env_command", "headers", "oauth")


def marks_of(table: Table, inherited: dict[str, str], names: Iterable[str] | None) -> Marks:
    """`table` is what the host has brought, without the defaults and what `mcpd set` has added."""
    sources = [table.get(key) for key in _OF_ENTRY]
    own = counted(_entry_variables(inherited, names), ["PATH"]) | table.get("env", {})
    entry = digest((sources, sorted(own.items())))
    rest = sorted(counted(inherited, ["PWD"]).items())
    return Marks(entry, digest((entry, table.get("cwd"), rest)))


def _entry_variables(inherited: dict[str, str], names: Iterable[str] | None) -> dict[str, str]:
    """A host sets those that name its project for every server, so they are not the entry's."""
    own = set(inherited if names is None else names) - {"PWD", modes.PROJECT_VARIABLE}
    return {name: value for name, value in inherited.items() if name in own}


class Definitions:
    def __init__(self, name: str, first: Definition) -> None:
        self.all = [first]  # The last is the newest. One that is no host's comes first.
        self._name = name

    @property
    def are_of_hosts(self) -> bool:
        """Whether any host has brought a definition that is its own."""
        newest = self.all[-1]
        return newest.origin is Origin.CONNECT and modes.of(newest.settings).follows_host

    def has_twin(self, definition: Definition) -> bool:
        return any(_is_twin(each, definition) for each in self.all)

    def add(self, definition: Definition, in_use: Iterable[Definition]) -> list[Definition]:
        """Takes a host's definition, and returns the earlier ones that this has displaced.

        Of the unused ones, each directory keeps only its newest.
        """
        used, earlier = set(in_use), self.all
        places = {(definition.project, definition.settings.cwd)}
        kept = [definition]
        for other in reversed(earlier):
            place = (other.project, other.settings.cwd)
            if other.origin is not Origin.CONNECT:
                kept.append(other)
            elif place not in places:
                if other in used or len(places) < _MAX_UNUSED:
                    kept.append(other)
                    places.add(place)
            elif other in used and not _is_twin(other, definition):
                kept.append(other)
        self.all, still_here = kept[::-1], set(kept)
        return [each for each in earlier if each not in still_here]

    def drop(self, definition: Definition, displaced: Sequence[Definition] = ()) -> None:
        """Takes `add` back. A server always keeps one, and the one that `new` has given it."""
        if definition.origin is Origin.CONNECT and definition in self.all:
            at = self.all.index(definition)
            self.all = [*self.all[:at], *displaced, *self.all[at + 1 :]] or self.all

    def for_caller(self, caller: Caller, *, may_borrow: bool) -> Definition:
        """Raises McpdError if there is none that the caller can safely run."""
        first = self.all[0]
        own = None if first.origin is Origin.CONNECT else first
        if not self.are_of_hosts:
            return self._checked(first, caller)
        candidates = [each for each in self.all if each is not own]
        if caller.former_definitions is not None and not own:
            former = caller.former_definitions.get(self._name)
            may_borrow = may_borrow and former is not None
            candidates = self._as_before(candidates, caller, former)
        if caller.project is None and not own and len(_projects(candidates)) == 1:
            return candidates[-1]
        if here := [each for each in candidates if each.project == caller.project]:
            return max(reversed(here), key=lambda each: each.settings.cwd == caller.cwd)
        if own:
            return self._checked(own, caller)
        if not may_borrow or caller.project is None or not _can_be_lent(candidates):
            raise self._elsewhere(candidates)
        return _borrowed(candidates[-1], caller)

    def _as_before(
        self, candidates: list[Definition], caller: Caller, former: str | None
    ) -> list[Definition]:
        if former is None:
            return candidates
        if same := [each for each in candidates if former == mark_for(each, caller)]:
            return same
        raise McpdError(
            f"the host that defined {self._name} for this client has not come back; "
            "open that host again, or start this client anew",
            "unknown_server",
        )

    def _checked(self, definition: Definition, caller: Caller) -> Definition:
        """A command with a relative path cannot follow a caller into another project."""
        is_tied = definition.names_relative_path and modes.of(definition.settings).merges_twins
        if is_tied and caller.project not in (None, definition.project):
            raise self._elsewhere([definition])
        return definition

    def _elsewhere(self, definitions: list[Definition]) -> McpdError:
        projects = _projects(definitions)
        more = f", and {len(projects) - 10} more" if len(projects) > 10 else ""
        return McpdError(
            f"{self._name} is not defined for this project, but for {', '.join(projects[:10])}"
            f"{more}; run this there, or give the command: mcpd connect {self._name} -- CMD",
            "unknown_server",
        )


def mark_for(definition: Definition, caller: Caller) -> str:
    """What a client keeps in order to get this definition again, or to borrow it again."""
    if caller.project in (None, definition.project):
        return definition.marks.whole
    return definition.marks.entry


def _is_twin(other: Definition, definition: Definition) -> bool:
    is_here = other.origin is Origin.CONNECT and other.project == definition.project
    is_alike = is_here and other.settings == definition.settings
    return is_alike and other.marks.whole == definition.marks.whole


def _can_be_lent(definitions: list[Definition]) -> bool:
    is_one = len({each.marks.entry for each in definitions}) == 1
    return is_one and not any(each.names_relative_path for each in definitions)


def _projects(definitions: list[Definition]) -> list[str]:
    return sorted({each.project for each in definitions})


def _borrowed(definition: Definition, caller: Caller) -> Definition:
    """The entry is the other project's. What its host merely inherited there stays behind."""
    inherited = definition.inherited or {}
    path = {"PATH": inherited["PATH"]} if "PATH" in inherited else {}
    own = inherited if caller.environment is None else caller.environment
    own = own | path | _entry_variables(inherited, definition.entry_variables)
    return replace(definition, inherited=own, marks=Marks(definition.marks.entry))
