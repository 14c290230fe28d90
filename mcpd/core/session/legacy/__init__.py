"""A session with a server that is greeted with `initialize` (2024-11-05 to 2025-11-25)."""
