"""Error codes, their reasons, and the exit status that each one means."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_UNAVAILABLE = 3
EXIT_NO_DAEMON = 4
EXIT_QUESTION = 5
EXIT_TIMEOUT = 124
EXIT_INTERRUPTED = 130

# mcpd's own codes lie outside the range that JSON-RPC and MCP reserve.
_CODE_AND_EXIT = {
    "server_unavailable": (-31001, EXIT_UNAVAILABLE),
    "server_exited": (-31002, EXIT_UNAVAILABLE),
    "timeout": (-31003, EXIT_TIMEOUT),
    "too_large": (-31004, EXIT_USAGE),
    "overloaded": (-31005, EXIT_UNAVAILABLE),
    "daemon_exited": (-31006, EXIT_NO_DAEMON),
    "login_required": (-31007, EXIT_UNAVAILABLE),
    "not_accepted": (-31008, EXIT_USAGE),
    "unknown_server": (INVALID_PARAMS, EXIT_USAGE),
    "bad_input": (INVALID_PARAMS, EXIT_USAGE),
}
_EXIT_BY_OWN_CODE = {code: status for code, status in _CODE_AND_EXIT.values() if code > -32000}

OUT_OF_DESCRIPTORS = (
    "the daemon has run out of file descriptors; close some clients, or raise `ulimit -Hn`"
)


class McpdError(Exception):
    """A failure with a message for people and a `reason` for programs.

    `exit_code` is the status with which the command line reports it.
    """

    def __init__(self, message: str, reason: str = "bad_input") -> None:
        super().__init__(message)
        self.reason = reason
        self.exit_code = _CODE_AND_EXIT.get(reason, (0, EXIT_ERROR))[1]


def own_error(reason: str, message: str) -> dict[str, object]:
    code = _CODE_AND_EXIT.get(reason, (INTERNAL_ERROR, 0))[0]
    return {"code": code, "message": message, "data": {"reason": reason}}


def from_reply(error: object) -> McpdError:
    """What the `error` of an MCP reply means: mcpd's own failure, or the server's."""
    if not isinstance(error, dict):
        return McpdError(f"the server answered with an error: {error}", "server_error")
    code, message, data = error.get("code"), str(error.get("message")), error.get("data")
    if isinstance(code, int) and code in _EXIT_BY_OWN_CODE and isinstance(data, dict):
        return McpdError(message, str(data.get("reason")))
    from mcpd.wire.jsontext import dumps

    detail = "" if data is None else f", data {dumps(data)[:1000]}"
    return McpdError(f"{message} (error {code}{detail})", "server_error")


def unknown_server(name: str, known: list[str]) -> McpdError:
    return McpdError(f"no server is named '{name}'{suggest(name, known)}", "unknown_server")


def suggest(word: str, known: list[str]) -> str:
    """The end of a message about an unknown name."""
    from difflib import get_close_matches

    if nearest := get_close_matches(word, known, n=1, cutoff=0.5):
        return f"; did you mean '{nearest[0]}'?"
    if not known:
        return ""
    return f"; known: {', '.join(sorted(known)[:12])}{', ...' if len(known) > 12 else ''}"
