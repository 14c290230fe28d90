"""`mcpd serve`: Streamable HTTP in front of the daemon's sockets.

A request passes the `guard`, is read into a `Post`, and the `gateway` hands it to its client's
session, `legacy` or `modern`. Each session is one client of the daemon, which does all the routing
and bridging, and tags each message with the request that it belongs to. The tag chooses the
`Stream`, of which each open HTTP response has one.

mcpd may be upgraded while this runs, so all of mcpd that it can need is imported at its start.
"""
