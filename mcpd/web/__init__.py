"""Reaching remote servers and their logins over HTTP. Only `client` loads an HTTP library."""
