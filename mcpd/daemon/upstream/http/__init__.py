"""A remote server as an upstream.

`upstream` is the way in, and loads the rest when it is first opened. `transport` gives each message
from the router a task, and hands it to the carrier of the server's era: `modern` or `legacy` for
Streamable HTTP, `http_sse` for its forerunner. `session_keeper` chooses that carrier, and replaces
it when its session is lost. A carrier makes its requests through a `channel`, and has `responses`
take the `messages` out of what comes back.

A failure is an McpdError whose message follows the server's name. A failure ends only its own
request, unless it shows that the network is lost or that no session can be had.
"""
