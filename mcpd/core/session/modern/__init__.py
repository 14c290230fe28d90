"""A session with a server that takes self-contained requests (2026-07-28)."""
