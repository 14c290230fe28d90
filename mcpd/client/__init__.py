"""The client's side of the daemon's sockets, for the command line, `serve` and the Python API."""
