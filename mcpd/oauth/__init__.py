"""OAuth for remote servers, as MCP's authorization specification has it.

The daemon makes every request and is the only writer of the tokens, so no two processes can race
to refresh one. `mcpd login` does only what needs a person, in `browser`.

A login goes through `flow`: `discovery` finds the provider, `registration` makes mcpd known to it,
and `grants` gets the tokens. Afterwards each session takes its token from an `account`. The tokens
are in `live` while the daemon runs, and in the `store` on disk.

Providers depart from the specification in many ways. A departure that costs no safety is simply
tolerated. Any other is refused, with a message that ends in the `mcpd set` command that allows it.
The commands that several messages share are in `cures`.
"""
