"""Private. Other programs' files: MCP hosts' configs, systemd and launchd."""
