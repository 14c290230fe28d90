"""Seals each `requestState` that goes to a modern client.

The daemon's own states can be guessed, which is harmless on a socket, where each counts for one
connection alone. Over HTTP a retry may come on any connection. So the sealed state names the
session that it belongs to, and is signed with a random key that lasts as long as this process.
"""

import hmac
import secrets

_KEY = secrets.token_bytes(32)


def seal(name: str, session_id: str, state: str) -> str:
    return f"{_signature(name, session_id, state)}.{session_id}.{state}"


def unseal(name: str, sealed: str) -> tuple[str, str] | None:
    """The session's id and the state, unless `seal` never made that text for this server."""
    signature, _, rest = sealed.partition(".")
    session_id, _, state = rest.partition(".")
    if signature.isascii() and hmac.compare_digest(signature, _signature(name, session_id, state)):
        return session_id, state
    return None


def _signature(name: str, session_id: str, state: str) -> str:
    text = f"{name}/{session_id}/{state}".encode("utf-8", "surrogatepass")
    return hmac.digest(_KEY, text, "sha256")[:16].hex()
