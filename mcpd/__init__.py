"""tmux for MCP servers. The names in `__all__` are public; every submodule is private."""

from mcpd.core.errors import McpdError

__all__ = ["Client", "McpdError", "__version__"]
__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.client import Client
else:

    def __getattr__(name: str) -> object:
        """`Client` loads at first use, since every shell call imports this file."""
        if name != "Client":
            raise AttributeError(f"module 'mcpd' has no attribute '{name}'")
        from mcpd.client import Client

        return Client
