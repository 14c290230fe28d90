"""The person's half of `mcpd login`: the authorization request, and its redirect."""

import os
import queue
import shlex
import shutil
import socket
import subprocess
import threading
import webbrowser
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec
from authlib.common.security import generate_token
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from mcpd.oauth import cures
from mcpd.wire.errors import McpdError

LOGIN_TIMEOUT = 900.0
_HINT_DELAY = 10.0
# A new registration may cure these, since a provider may hold a client to its first scopes.
_CLIENT_ERRORS = ("invalid_client", "unauthorized_client", "invalid_scope")


class UnfitClient(McpdError):
    """The login has failed in a way that one with a newly registered client may not."""


class Authorization(msgspec.Struct, frozen=True):
    """What the daemon's `login/begin` has found out."""

    authorization_endpoint: str
    client_id: str
    redirect_uri: str
    scopes: list[str]
    resource: str | None
    issuer: str
    iss_required: bool
    is_earlier_client: bool = False
    is_port_fixed: bool = False
    added_params: list[str] = []


class Attempt:
    """One authorization request, whose redirect may come from any thread."""

    def __init__(self, name: str, authorization: Authorization) -> None:
        self._name = name
        self.authorization = authorization
        self._state = generate_token(32)
        self._redirects: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self.verifier = generate_token(64)
        self.url = prepare_grant_uri(
            authorization.authorization_endpoint,
            authorization.client_id,
            "code",
            authorization.redirect_uri,
            authorization.scopes,
            self._state,
            code_challenge=create_s256_code_challenge(self.verifier),
            code_challenge_method="S256",
            resource=authorization.resource,
        )

    def is_answered_by(self, address: str) -> bool:
        """The request's own address has the state too, and is easily pasted by mistake."""
        query = _query(address)
        return query.get("state") == self._state and "code_challenge" not in query

    def take(self, address: str) -> None:
        self._redirects.put(_query(address))

    def wait_for_code(self, say: Callable[[str], None]) -> str:
        answer = self._wait_for_redirect(say)
        # The issuer comes first, since not even the error text of another one may be shown.
        issuer = self.authorization.issuer
        if "iss" not in answer and self.authorization.iss_required:
            raise _failure(f"the redirect does not name its issuer, though {issuer} always does")
        if answer.get("iss", issuer) != issuer:
            raise _failure(f"the redirect comes from another issuer than {issuer}")
        if "error" not in answer and answer.get("code"):
            return answer["code"]
        said = ": ".join(answer[key] for key in ("error", "error_description") if answer.get(key))
        message = f"{issuer} refused the login ({' '.join(said.split()) or 'no code'})"
        message += self._advice(said.lower())
        if answer.get("error") in _CLIENT_ERRORS:
            raise UnfitClient(message, "login_required")
        raise _failure(message)

    def _wait_for_redirect(self, say: Callable[[str], None]) -> dict[str, str]:
        """A provider shows some refusals on its own page, so a silence gets the likely cures."""
        try:
            return self._redirects.get(timeout=_HINT_DELAY)
        except queue.Empty:
            say(f"still waiting for the browser.\n{self._hints()}")
        except (McpdError, KeyboardInterrupt):  # The user or --timeout has ended the wait.
            say(self._hints())
            raise
        try:
            return self._redirects.get(timeout=LOGIN_TIMEOUT)
        except queue.Empty:
            message = f"the login was not finished within {LOGIN_TIMEOUT / 60:g} minutes"
            raise McpdError(message, "timeout") from None

    def _hints(self) -> str:
        other_resource = cures.other_resource(self._name, bool(self.authorization.resource))
        hints = [
            "If the provider's page shows a refusal, run the command that fits, and log in again.",
            f"For the redirect address: {self._other_redirect()}",
            f"For the resource: {other_resource}",
            *self._hints_on_params(),
        ]
        if self.authorization.is_earlier_client:
            hints.append("For the client, no command is needed: the next login registers anew.")
        return "\n  ".join(hints)

    def _advice(self, said: str) -> str:
        if advice := cures.advice_on_resource(self._name, said, bool(self.authorization.resource)):
            return f". {advice}"
        if "redirect" in said:
            return f". To try the other loopback name, run: {self._other_redirect()}"
        if "invalid_scope" in said:
            cure = cures.other_scopes(self._name)
            return f". mcpd asked for '{' '.join(self.authorization.scopes)}'; to choose: {cure}"
        if hints := self._hints_on_params():
            return "\n  ".join([". It may mind a parameter that oauth.params adds.", *hints])
        return ""

    def _hints_on_params(self) -> list[str]:
        return [
            f"For the parameter {param}: {cures.without_param(self._name, param)}"
            for param in self.authorization.added_params
        ]

    def _other_redirect(self) -> str:
        asked = self.authorization
        return cures.other_redirect(self._name, asked.redirect_uri, asked.is_port_fixed)


def _failure(message: str) -> McpdError:
    return McpdError(message, "login_required")


def _query(address: str) -> dict[str, str]:
    query = address.strip().strip("'\"").partition("#")[0].partition("?")[2]
    return dict(parse_qsl(query, keep_blank_values=True))


def _address_of(redirect_uri: str) -> tuple[str, int]:
    parts = urlsplit(redirect_uri)
    return (parts.hostname or "").replace("localhost", "127.0.0.1"), parts.port or 0


class Callback(ThreadingTCPServer):
    """Listens on loopback for the browser's redirect."""

    allow_reuse_address = True
    daemon_threads = True
    attempt: Attempt

    def __init__(self, redirect_uri: str) -> None:
        """An address without a port gets a free one."""
        host, port = _address_of(redirect_uri)
        if ":" in host:
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Page)
        except OSError as error:
            message = f"cannot listen for the redirect on port {port} of {host}: {error.strerror}"
            raise UnfitClient(message) from None
        self.port = self.server_address[1]

    def listens_at(self, redirect_uri: str) -> bool:
        return _address_of(redirect_uri) == self.server_address[:2]

    def serve(self, attempt: Attempt) -> None:
        self.attempt = attempt
        in_background(self.serve_forever)

    def handle_error(self, *request: object) -> None:
        """Browsers open spare connections and drop them, which is nothing to report."""


class _Page(BaseHTTPRequestHandler):
    server: Callback

    def do_GET(self) -> None:
        attempt = self.server.attempt
        if not attempt.is_answered_by(self.path):
            self._show(400, b"This is not the login that mcpd is waiting for.\n")
            return
        try:
            self._show(200, b"You can close this page, and go back to the terminal.\n")
        finally:
            attempt.take(self.path)

    def _show(self, status: int, text: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, format: str, *arguments: object) -> None:
        """The request line holds the authorization code, so it is not printed."""


def open_browser(url: str) -> bool:
    """Returns whether one was started. A browser in the terminal makes it wait until that ends."""
    try:
        words = shlex.split(os.environ.get("BROWSER", ""))
    except ValueError:
        words = []
    # People write a command with options there, which `webbrowser` takes for a file's name.
    if len(words) < 2 or not shutil.which(words[0]):
        return webbrowser.open(url)
    if not any("%s" in word for word in words):
        words.append("%s")
    return subprocess.call([word.replace("%s", url) for word in words]) == 0


def in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()
