"""The control methods, one module for each noun. Importing a module registers its methods."""

from mcpd.daemon.methods import capture, daemon, panes, servers, tools

__all__ = ["capture", "daemon", "panes", "servers", "tools"]
