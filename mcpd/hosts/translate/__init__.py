"""Turns one entry of a host's config into a server's settings, and into `mcpd connect`."""
