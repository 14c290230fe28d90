"""What travels on a socket or a pipe. Light enough for every shell call."""
