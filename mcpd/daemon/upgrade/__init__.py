"""`daemon upgrade`: the daemon replaces its own program, and keeps its children and descriptors.

    old daemon                               examiner (the new version, as a child)
    ----------                               --------------------------------------
    starts the examiner, and serves on       loads all that a daemon needs
    holds new requests, awaits the others
    stops its loop, sends the snapshot  ───▶ rehearses its restoring, and accepts it or exits
    exec
    new daemon, with the same pid       ◀─── hands the snapshot back
    restores it, and lifts the hold

Each owner of state offers a record of it, and takes that back. Whatever cannot be recorded just
now, such as a call in flight, its owner names as an *obstacle*, and the upgrade waits for that.

What must stay true:

- Until the exec, nothing is changed but the hold. So the old daemon can always go on.
- The loop does not run between the snapshot and the exec, so the snapshot misses nothing.
- The snapshot holds variables and tokens, and passes only through pipes.
- The old daemon imports nothing here on the way, since its files have been replaced.
"""
