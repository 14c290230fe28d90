"""`mcpd connect`, which stands in for a server on stdin and stdout, and outlives the daemon."""
