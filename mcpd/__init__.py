"""tmux for MCP servers. The names in `__all__` are public; every submodule is private."""

from mcpd.core.errors import McpdError

__all__ = ["McpdError", "__version__"]
__version__ = "0.1.0"
