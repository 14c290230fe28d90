"""Picks the kind of upstream that a server's settings call for."""

from pathlib import Path

from mcpd.daemon.upstream.base import Recipe, Upstream, UpstreamEvents, UpstreamFactory
from mcpd.daemon.upstream.http.upstream import RemoteUpstream
from mcpd.daemon.upstream.stdio.upstream import StdioUpstream


def upstream_factory(state: Path) -> UpstreamFactory:
    """`state` is the folder that holds remote servers' logins and sandboxed servers' homes."""

    def make_upstream(recipe: Recipe, events: UpstreamEvents) -> Upstream:
        if recipe.settings.url:
            return RemoteUpstream(recipe, events, state)
        return StdioUpstream(recipe, events, state)

    return make_upstream
