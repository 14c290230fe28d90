"""tmux for MCP servers. The names in `__all__` are public; every submodule is private."""

from mcpd.wire.errors import McpdError

__all__ = ["AsyncClient", "Client", "McpdError", "__version__"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.client.api import Client
    from mcpd.client.async_api import AsyncClient
    from mcpd.version import VERSION as __version__
else:

    def __getattr__(name: str) -> object:
        """The clients load at first use, since every shell call imports this file."""
        if name == "Client":
            from mcpd.client.api import Client

            return Client
        if name == "AsyncClient":
            from mcpd.client.async_api import AsyncClient

            return AsyncClient
        if name == "__version__":
            from mcpd.version import VERSION

            return VERSION
        raise AttributeError(f"module 'mcpd' has no attribute '{name}'")
