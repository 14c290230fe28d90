"""`login` and `logout`."""

import os

from mcpd.cli import TIMEOUT, Arguments, Command, Option, output
from mcpd.client.connection import Connection, caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.oauth.browser import Attempt

_MAX_PASTED = 64 << 10


def login(arguments: Arguments) -> None:
    from mcpd.oauth import browser

    name = arguments.words[0]
    connection = Connection.open()
    attempts: list[Attempt] = []
    if arguments.has("--no-browser"):
        browser.in_background(lambda: _read_pasted(attempts))
    try:
        warning = _log_in(connection, arguments, attempts)
    except browser.UnfitClient:
        if not attempts[-1].authorization.is_earlier_client:
            raise
        output.note("the client of the last login cannot serve this one, so mcpd registers anew")
        warning = _log_in(connection, arguments, attempts)
    output.note(f"logged in to {name}")
    if warning:
        output.note(warning)


def _log_in(connection: Connection, arguments: Arguments, attempts: "list[Attempt]") -> str:
    """Makes one attempt, and adds it to `attempts`. Returns the daemon's warning, if any."""
    import msgspec

    from mcpd.oauth import browser

    name = arguments.words[0]
    callback = browser.Callback("http://127.0.0.1")
    needed = connection.ask("login/begin", name=name, port=callback.port, **caller())
    if not needed["authorization"]:
        return ""
    authorization = msgspec.convert(needed["authorization"], browser.Authorization)
    attempts.append(attempt := browser.Attempt(name, authorization))
    if not callback.listens_at(authorization.redirect_uri):
        callback.server_close()
        callback = browser.Callback(authorization.redirect_uri)
    callback.serve(attempt)
    if arguments.has("--no-browser"):
        output.note(
            "Open this address in a browser. If that is on another machine, it ends on a page\n"
            "that does not load: paste that page's address here."
        )
        output.line(attempt.url)
    else:
        output.note(f"opening a browser to log in to {name}; if none opens, go to:")
        output.note(attempt.url)
        browser.in_background(lambda: browser.open_browser(attempt.url))
    code = attempt.wait_for_code(output.note)
    result = connection.ask("login/finish", code=code, verifier=attempt.verifier)
    return str(result.get("warning") or "")


def _read_pasted(attempts: "list[Attempt]") -> None:
    # Python aborts at its exit if a thread still waits in the buffered `sys.stdin`.
    try:
        with os.fdopen(0, "rb", buffering=0, closefd=False) as stdin:
            while line := stdin.readline(_MAX_PASTED).decode("utf-8", "replace"):
                if attempts and attempts[-1].is_answered_by(line):
                    attempts[-1].take(line)
                elif line.strip():
                    output.complain("that is not this login's redirect; paste the whole address")
    except OSError:
        return  # Without a stdin, the browser's own redirect can still come.


def logout(arguments: Arguments) -> None:
    name = arguments.words[0]
    if Connection.open().ask("login/forget", name=name)["forgotten"]:
        output.note(f"logged out of {name}")
    else:
        output.note(f"{name} had no login")


COMMANDS = {
    "login": Command(
        login,
        "NAME",
        "log in to a remote server, for all of its clients",
        "mcpd login tracker",
        (Option("--no-browser", "print the address, and also take the pasted redirect"), TIMEOUT),
        "The variable BROWSER chooses the browser.",
    ),
    "logout": Command(
        logout, "NAME", "forget a remote server's tokens", "mcpd logout tracker", (TIMEOUT,)
    ),
}
