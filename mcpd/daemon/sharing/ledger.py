"""Turns definitions, callers and profiles into the records of an upgrade, and back.

A definition is known by its identity, and many callers share one environment. So the ledger holds
each of those once, and a record names it by its number. No key is carried: a new version may form
keys in another way, so each is computed afresh from the definition and the caller.
"""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mcpd.core.state import Introduction
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.profile import Caller, Definition, Profile

T = TypeVar("T")


class CallerRecord(Struct):
    rest: Caller  # The rest lacks the two fields that are named by number.
    definition: int
    environment: int


class ProfileRecord(Struct):
    caller: CallerRecord
    introduction: Introduction | None
    roots_part: bytes
    roots: bytes


class Ledger(Struct):
    """The number 0 stands for None."""

    definitions: dict[int, Definition] = {}
    environments: dict[int, dict[str, str]] = {}

    def enter(self, definition: Definition) -> int:
        return _enter(self.definitions, definition)

    def record_caller(self, caller: Caller) -> CallerRecord:
        return CallerRecord(
            replace(caller, definition=None, environment=None),
            _enter(self.definitions, caller.definition),
            _enter(self.environments, caller.environment),
        )

    def record_profile(self, profile: Profile) -> ProfileRecord:
        return ProfileRecord(
            self.record_caller(profile.caller),
            profile.introduction,
            profile.key.roots,
            profile.roots,
        )

    def caller(self, record: CallerRecord) -> Caller:
        return replace(
            record.rest,
            definition=self.definitions.get(record.definition),
            environment=self.environments.get(record.environment),
        )

    def profile(self, record: ProfileRecord) -> Profile:
        caller = self.caller(record.caller)
        profile = modes.profile_for(self.definitions[record.caller.definition], caller)
        return profile.greeted_as(record.introduction).with_roots(record.roots_part, record.roots)


def _enter(table: dict[int, T], value: T | None) -> int:
    if value is None:
        return 0
    table[id(value)] = value
    return id(value)
