"""Measurements of mcpd. They are no part of the installed package."""
