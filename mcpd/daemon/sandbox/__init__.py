"""Confines a server with bubblewrap. The package loads only for a server that has `sandbox`.

A sandboxed server has namespaces of its own, so it sees no other process and has no network.
`view` decides which files it sees, with `installation` for its own program. `bubblewrap` starts it,
with the options from `mounts` and the variables from `surroundings`. Its only way out is a port on
its own loopback, which `listener` binds and `proxy` serves from the daemon, by the rule in
`destinations`.

What must stay true:

- A server whose sandbox cannot be made does not start.
- Nothing that a server can write decides what it is shown at its next start, beyond an installed
  interpreter.
- The server's variables reach only the inside. `LD_PRELOAD` would otherwise act on bubblewrap.
"""
