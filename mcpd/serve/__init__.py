"""`mcpd serve`: Streamable HTTP in front of the daemon's sockets.

A request passes the `guard`, is read into a `Post`, and the `gateway` hands it to its client's
session, `legacy` or `modern`. Each session has one `link` to the daemon, which does all the routing
and bridging. What comes back is sorted into `streams`, one for each open HTTP response.
"""
