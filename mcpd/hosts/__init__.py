"""MCP hosts' config files: reading them, importing their servers, and rewriting them."""
