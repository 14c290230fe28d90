"""Running the daemon at login, under systemd or launchd."""
