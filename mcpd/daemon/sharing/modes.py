"""What each `share` mode takes from a client. No other module asks which mode a server has.

          directory     variables      handshake     roots     and
    all   -             -              -             -
    cwd   the client's  -              -             its own
    auto  the client's  the client's   its own       its own
    none  the client's  the client's   its own       its own   its connection

What a process takes from its client is also part of its key, since both come from the functions
here. So no client can reach a process that was started with something other than its own.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mcpd.config import environment, references
from mcpd.config.settings import Settings
from mcpd.config.variables import literal
from mcpd.core.state import NO_ROOTS, Introduction
from mcpd.daemon.sharing.process_key import ProcessKey, command_part, counted
from mcpd.daemon.sharing.profile import Caller, Definition, Origin, Profile
from mcpd.wire.errors import McpdError
from mcpd.wire.jsonrpc import members

# Each introduction names an era alone, and the settings give the capabilities.
MODERN_ERA = Introduction(True, b"")
LEGACY_ERA = Introduction(False, b"")

# A saved server gets this without naming it, and it must never be another project's.
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"


class Mode(NamedTuple):
    follows_place: bool = False  # A process gets its client's directory and roots.
    follows_host: bool = False  # A process gets its client's definition, variables and handshake.
    is_exclusive: bool = False  # Not even twins share.

    @property
    def merges_twins(self) -> bool:
        return self.follows_host and not self.is_exclusive


_MODES = {
    "all": Mode(),
    "cwd": Mode(follows_place=True),
    "auto": Mode(follows_place=True, follows_host=True),
    "none": Mode(follows_place=True, follows_host=True, is_exclusive=True),
}


def of(settings: Settings) -> Mode:
    return _MODES[settings.share]


def has_own_process(settings: Settings, caller: Caller) -> bool:
    """Whether the caller's connection gets a process that no other can reach."""
    return of(settings).is_exclusive and not caller.session


class Setup(Struct, frozen=True):
    """What a start is given. The fields are those of `Recipe`."""

    settings: Settings
    inherited: dict[str, str] | None
    variables: dict[str, str] | None
    directory: str | None


def profile_for(definition: Definition, caller: Caller) -> Profile:
    """The process that this caller would have started, as far as that is known at connection."""
    key = ProcessKey(
        command=command_part(definition.settings),
        cwd=_directory_part(definition, caller),
        env=tuple(sorted(_variables_part(definition, caller).items())),
        session=caller.session,
        connection=caller.connection,
    )
    profile = Profile(key=key, definition=definition, caller=replace(caller, definition=definition))
    return profile.greeted_as(handshake_for(profile, caller.introduction))


def settings_for(definition: Definition, caller: Caller) -> Settings:
    return environment.with_values(definition.settings, _entry_values(definition, caller))


def setup_for(profile: Profile, starter: Caller) -> Setup:
    """`starter` gives what the daemon lacks, where the mode takes no variables from clients."""
    definition, caller = profile.definition, profile.caller
    settings, directory = settings_for(definition, caller), _directory(definition, caller)
    if directory and of(settings).merges_twins:
        # Relative programs and env files are then the client's too.
        settings = replace(settings, cwd=literal(directory))
    if _takes_all(definition, caller):
        settings = replace(settings, pass_env=(*settings.pass_env, "*"))
    known = None if definition.inherited is not None else _known_to_saved(profile, starter)
    inherited = _inherited(definition, caller)
    readable = environment.variables_from(inherited, known)
    if definition.is_of_project:
        settings = environment.starting_at(definition.project, settings, readable)
    setup = Setup(settings, inherited, known, directory)
    if not of(settings).follows_host or not profile.key.cwd:
        return setup
    own = (caller.environment or {}) if profile.key.cwd == caller.cwd else {}
    place = profile.key.cwd
    if not directory:  # The key has the `cwd` as it is written, with its variables.
        with suppress(McpdError):  # The start reports a variable that is missing.
            place = os.path.normpath(environment.expanded_directory(settings, readable))
    return _with_pwd(setup, own.get("PWD", place))


def _with_pwd(setup: Setup, directory: str) -> Setup:
    """A server that reads PWD must not be sent to wherever another client happened to be."""
    if "PWD" in references.variables_used(setup.settings):
        return setup
    inherited, known = (
        each | {"PWD": directory} if each and "PWD" in each else each
        for each in (setup.inherited, setup.variables)
    )
    return replace(setup, inherited=inherited, variables=known)


# The directory


def _directory(definition: Definition, caller: Caller) -> str | None:
    """Where the process runs, or None if the settings say that."""
    mode = of(definition.settings)
    if not mode.follows_host:
        return caller.cwd if mode.follows_place else None
    if caller.chosen_cwd and _takes_all(definition, caller):
        return caller.chosen_cwd
    if definition.cwd_is_set:
        return None
    if mode.is_exclusive:
        return caller.cwd
    if definition.names_relative_path:
        return None
    if caller.is_host:
        return caller.cwd
    is_at_home = definition.origin is Origin.NEW and definition.project == caller.project
    return None if is_at_home else caller.project


def _directory_part(definition: Definition, caller: Caller) -> str:
    settings = definition.settings
    if of(settings).merges_twins and not references.has_directory(settings):
        return ""
    return _directory(definition, caller) or references.directory_of(settings)


def is_fixed(definition: Definition) -> bool:
    """Whether a saved server's directory and variables are the same for every client."""
    settings = definition.settings
    if references.has_directory(settings) and not definition.cwd_is_set:
        return False
    return not (settings.pass_env or references.variables_used(settings))


# The variables


def _inherited(definition: Definition, caller: Caller) -> dict[str, str] | None:
    """The variables that the process gets whether its settings name them or not."""
    if not of(definition.settings).is_exclusive or caller.environment is None:
        return definition.inherited
    if caller.has_command and definition.origin is Origin.CONNECT:
        return definition.inherited
    # The command was named by its definer, so it is looked up on the definer's PATH.
    own = {name: value for name, value in caller.environment.items() if name != "PATH"}
    return (definition.inherited or {}) | own


def _takes_all(definition: Definition, caller: Caller) -> bool:
    """A host that brings the command of a saved server would have passed it every variable."""
    is_saved = definition.origin is Origin.SAVED
    return is_saved and caller.has_command and of(definition.settings).merges_twins


def _taken_by_saved(definition: Definition, caller: Caller) -> dict[str, str]:
    """The variables that a saved server takes from this caller. The daemon's own come beneath."""
    settings, own = definition.settings, caller.environment or {}
    used = references.variables_used(settings)
    lacking = {name for name in environment.BASE_VARIABLES if name not in os.environ}
    if not references.has_directory(settings):
        lacking.intersection_update(environment.NETWORK_VARIABLES)
    elif definition.cwd_is_set:
        lacking.discard(PROJECT_VARIABLE)
    else:
        lacking.add(PROJECT_VARIABLE)
    if definition.is_of_project:
        lacking.add("PATH")  # A file that a team shares cannot hold this machine's.
    globs = ("*",) if _takes_all(definition, caller) else settings.pass_env
    passed = (environment.matching(own, globs) | lacking) - settings.env.keys()
    daemons = {} if definition.is_of_project else dict(os.environ)
    taken = {name: daemons[name] for name in used if name in daemons}
    return taken | {name: own[name] for name in used | passed if name in own}


def _known_to_saved(profile: Profile, starter: Caller) -> dict[str, str]:
    names = (name for name in environment.BASE_VARIABLES if name != PROJECT_VARIABLE)
    base = {name: os.environ[name] for name in names if name in os.environ}
    if of(profile.settings).merges_twins and profile.caller.environment is not None:
        # The daemon's other variables are those of whoever started it, and no glob may take them.
        return base | _taken_by_saved(profile.definition, profile.caller)
    if profile.definition.is_of_project:  # Another checkout's shell may have started the daemon.
        return base | (starter.environment or {})
    return {**(starter.environment or {}), **os.environ}


def _entry_values(definition: Definition, caller: Caller) -> dict[str, str]:
    """What a host's entry sets in place of a saved server's `env`, where that differs."""
    settings = definition.settings
    if not of(settings).follows_host:
        return {}
    values = environment.entry_values(settings, caller.environment or {}, caller.entry_variables)
    if _takes_all(definition, caller):
        values |= caller.chosen_env
    return {
        name: value
        for name, value in values.items()
        if settings.env.get(name) != literal(value) or name in settings.env_command
    }


def _variables_part(definition: Definition, caller: Caller) -> dict[str, str]:
    settings = definition.settings
    used = references.variables_used(settings)
    taken = _inherited(definition, caller)
    if taken is None:
        taken = _taken_by_saved(definition, caller) if of(settings).merges_twins else {}
    elif not references.has_directory(settings):
        read = used.union(environment.NETWORK_VARIABLES)
        taken = {name: value for name, value in taken.items() if name in read}
    part = counted(taken, settings.ignore_env)
    if "PWD" not in used:
        part.pop("PWD", None)  # The directory is a part of its own.
    return part | settings.env | _entry_values(definition, caller)


def has_same_named_values(profile: Profile, wanted: Profile) -> bool:
    """Whether a shell may use that process, as far as a saved server's `${NAME}` are concerned."""
    if profile.definition.origin is not Origin.SAVED:
        return True
    theirs, own = dict(profile.key.env), dict(wanted.key.env)
    used = references.variables_used(profile.settings)
    return all(theirs.get(name) == own.get(name) for name in used)


# The handshake and the roots


def handshake_for(profile: Profile, own: Introduction | None) -> Introduction | None:
    """How the process is greeted for the profile's caller, who has introduced itself as `own`."""
    settings, caller = profile.settings, profile.caller
    mode = of(settings)
    is_own_process = mode.is_exclusive or (mode.follows_host and caller.is_host)
    if own and is_own_process and not caller.session:
        return own
    if mode.merges_twins:
        # A shell's capabilities vary from one command to the next, so it names only an era. One
        # that makes no handshake can take either, and gets the server's present one.
        is_modern = own.modern if own else not caller.is_host
        return MODERN_ERA if is_modern else LEGACY_ERA
    # A second session of a remote server costs no process.
    has_choice = settings.url and settings.protocol == "auto" and not caller.session
    return MODERN_ERA if has_choice and caller.is_host and own and own.modern else None


def is_second_session(profile: Profile) -> bool:
    """Whether it is the modern session that `handshake_for` has given a shared remote server."""
    is_shared = bool(profile.settings.url) and not of(profile.settings).follows_host
    return is_shared and profile.introduction == MODERN_ERA


def needs_placement(settings: Settings, caller: Caller) -> bool:
    """Whether the client's messages can make a difference to its process."""
    return of(settings).follows_place or (bool(settings.url) and caller.is_host)


def is_visitor(caller: Caller, settings: Settings, own: Introduction | None) -> bool:
    """Whether the client takes a process as it is, with no say in its handshake and its roots."""
    is_introduced_host = caller.is_host and own is not None
    return not is_introduced_host and (of(settings).merges_twins or bool(caller.session))


def follows_roots(profile: Profile) -> bool:
    """Whether the process is told that its client has roots, and gets those of its clients."""
    settings, caller, introduction = profile.settings, profile.caller, profile.introduction
    mode = of(settings)
    if settings.roots or not mode.follows_place:
        return False
    if introduction and introduction.capabilities:
        return "roots" in members(introduction.capabilities)
    if profile.key.roots == NO_ROOTS:
        return False
    return caller.is_host if caller.session else not mode.follows_host
