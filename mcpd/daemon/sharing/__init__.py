"""Which of a server's processes serves which client.

One rule decides: two clients share a process if, and only if, their `ProcessKey`s are equal.

    caller ──definitions──▶ its definition ──modes──▶ its profile and key ──pool──▶ a process

`definitions` says whose command a caller runs. `modes` is the one place that knows what each
`share` mode takes from a client. `pool` holds the processes, and `lifetime` says how long each
is kept.

Two parts of a key show only in a client's messages: its handshake and its roots. So a client's
calls are held until those are known. `placement` then carries out what the pure `decision` says:
stay, tell your roots, or move. After that, sharing costs a message one test of a flag.
"""
