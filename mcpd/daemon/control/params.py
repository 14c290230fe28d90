"""Params that several methods take. Unknown fields are ignored, so a newer CLI can send more."""

from msgspec import Struct

from mcpd.daemon.projects import project_of_request
from mcpd.daemon.sharing.profile import Caller


class Nothing(Struct):
    pass


class Located(Struct, kw_only=True):
    cwd: str | None = None  # The caller's directory picks the project, and may pick the process.
    session: str | None = None
    environment: dict[str, str] | None = None
    entry_variables: list[str] | None = None

    def caller(self) -> Caller:
        return Caller(
            cwd=self.cwd,
            project=project_of_request(self.cwd) if self.cwd else None,
            session=self.session,
            environment=self.environment,
            entry_variables=frozenset(self.entry_variables or ()),
        )


class Named(Located, kw_only=True):
    name: str
