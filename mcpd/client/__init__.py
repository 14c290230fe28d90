"""The blocking side of the daemon's sockets, for the command line and the Python API."""
