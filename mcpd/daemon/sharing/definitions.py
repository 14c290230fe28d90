"""The definitions of one name, and the one that a caller without a command is to run.

A saved server, or one that `new` made, has one definition. A name that hosts make with
`connect NAME -- CMD` has one for each host that differs, and each belongs to its host's project.
What must stay true: nobody runs another project's definition in that project's directory, and
nobody gets another definition than before because the daemon was restarted.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from mcpd.daemon.sharing import modes, variables
from mcpd.daemon.sharing.profile import Caller, Definition, Origin
from mcpd.wire.errors import McpdError

_MAX_UNUSED = 1000  # Each holds a whole environment. The oldest go first.


def fingerprint(definition: Definition) -> str:
    """The same for two hosts that are twins, in every daemon and whatever the defaults are."""
    settings = definition.settings
    inherited = variables.counted(definition.inherited or {}, ["PWD"])
    return modes.digest((_entry(definition), settings.cwd, sorted(inherited.items())))


def _entry(definition: Definition) -> object:
    """What the host's config says, as opposed to what its window has inherited."""
    settings = definition.settings
    sources = (settings.env_file, settings.env_command, settings.headers, settings.oauth)
    own = variables.counted(_entry_variables(definition), ["PWD", "PATH"])
    return settings.argv, settings.url, sources, sorted((own | settings.env).items())


def _entry_variables(definition: Definition) -> dict[str, str]:
    inherited, names = definition.inherited or {}, definition.entry_variables
    return {name: value for name, value in inherited.items() if names is None or name in names}


class Definitions:
    def __init__(self, name: str, first: Definition) -> None:
        self.all = [first]  # The last is the newest. One that is no host's comes first.
        self._name = name

    @property
    def are_of_hosts(self) -> bool:
        """Whether any host has brought a definition that is its own."""
        newest = self.all[-1]
        return newest.origin is Origin.CONNECT and modes.of(newest.settings).follows_host

    def add(self, definition: Definition, in_use: Iterable[Definition]) -> None:
        """Takes a host's definition. Of the unused ones, each directory keeps only its newest."""
        used, mark = set(in_use), fingerprint(definition)
        places = {(definition.project, definition.settings.cwd)}
        kept = [definition]
        for other in reversed(self.all):
            place = (other.project, other.settings.cwd)
            if other.origin is not Origin.CONNECT:
                kept.append(other)
            elif place not in places:
                if other in used or len(places) < _MAX_UNUSED:
                    kept.append(other)
                    places.add(place)
            elif other in used and not _is_twin(other, definition, mark):
                kept.append(other)
        self.all = kept[::-1]

    def drop(self, definition: Definition) -> None:
        """A server always keeps one, and the one that `new` has given it."""
        if definition.origin is Origin.CONNECT:
            self.all = [other for other in self.all if other is not definition] or self.all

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
        newest = candidates[-1]
        is_one = all(_entry(each) == _entry(newest) for each in candidates)
        is_tied = any(each.names_relative_path for each in candidates)
        if not may_borrow or not is_one or is_tied or caller.project is None:
            raise self._elsewhere(candidates)
        return _borrowed(newest, caller)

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
        return fingerprint(definition)
    return modes.digest(_entry(definition))


def _is_twin(other: Definition, definition: Definition, mark: str) -> bool:
    return other.settings == definition.settings and fingerprint(other) == mark


def _projects(definitions: list[Definition]) -> list[str]:
    return sorted({each.project for each in definitions})


def _borrowed(definition: Definition, caller: Caller) -> Definition:
    """The entry is the other project's. What its host merely inherited there stays behind."""
    inherited = definition.inherited or {}
    path = {"PATH": inherited["PATH"]} if "PATH" in inherited else {}
    own = inherited if caller.environment is None else caller.environment
    return replace(definition, inherited=own | path | _entry_variables(definition))
