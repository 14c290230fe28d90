"""The parts of `connect`, which stands in for a server and outlives the daemon."""
