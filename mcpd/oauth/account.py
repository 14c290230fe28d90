"""A login in the daemon. All of a server's sessions share it, and so share each refresh.

Tokens are erased only when the provider says that their grant is dead. After any other refusal
they are kept and tried again by the next call, and the login is marked as refused meanwhile.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from mcpd.config.secrets import Secrets
from mcpd.oauth import cures, grants, live, registration, store
from mcpd.oauth.discovery import Challenge
from mcpd.oauth.store import Login, LoginOwner
from mcpd.web.client import HttpClient, Transient
from mcpd.web.endpoint import Endpoint
from mcpd.wire.errors import McpdError

_RETRY_INTERVAL = 10.0
_MASKED_LOGINS = 4


def _secrets_of(logins: list[Login]) -> Iterator[str]:
    for login in logins:
        yield from (login.access_token, login.refresh_token, login.registration.client_secret)


class LoginAccount:
    """One session's view of the login: its own settings and log, and the tokens of all."""

    def __init__(
        self,
        state: Path,
        endpoint: Endpoint,
        secrets: Secrets,
        note: Callable[[str], None],
    ) -> None:
        self._endpoint = endpoint
        self._secrets = secrets
        self._note = note
        self._login_command = cures.login(endpoint.name)
        self._masked: list[Login] = []  # The last ones, whose tokens a message may still quote.
        self._shared = live.shared(store.login_file(state, endpoint.name), LoginOwner.of(endpoint))
        self._logouts_before = self._shared.logouts

    @property
    def login(self) -> Login | None:
        login = self._shared.login
        if login and not (self._masked and login is self._masked[-1]):
            # Tokens come and go for as long as the daemon runs, so the list must not just grow.
            self._secrets.discard(_secrets_of(self._masked))
            self._masked = [*self._masked[1 - _MASKED_LOGINS :], login]
            self._secrets.add(_secrets_of(self._masked))
        return login

    @property
    def challenge(self) -> Challenge | None:
        return self._shared.challenge

    @property
    def token(self) -> str:
        """The access token as it is now, or nothing."""
        login = self.login
        return login.access_token if login else ""

    # Requests to the server

    async def fresh_token(self) -> str:
        """The token for a new request. One that is about to expire is renewed first."""
        self._shared.save_if_due()
        login, now = self.login, time.time()
        is_due = login and login.renew_at is not None and now >= login.renew_at
        if not login or not is_due or not self._can_renew():
            return self.token
        has_expired = now >= (login.expires_at or 0)
        if has_expired or now >= self._shared.failed_at + _RETRY_INTERVAL:
            error = await self._renew_once()
            if error and has_expired:
                raise self._unusable(error)
        return self.token

    def on_accepted(self) -> None:
        self._mark_refused(False)

    async def on_rejected(self, token: str, challenge: Challenge) -> None:
        """The server has answered 401. Returns if there is another token to try."""
        self._shared.challenge = challenge
        if token == self.token:  # Otherwise another call has had it renewed already.
            if not self._can_renew():
                raise self.login_required()
            if error := await self._renew_once():
                raise self._unusable(error)
        if not self.token:
            raise self.login_required()

    def login_required(self) -> McpdError:
        """Notes that the server takes no token that mcpd has or can get."""
        message = f"needs a login; run: {self._login_command}"
        return self._unusable(McpdError(message, "login_required"))

    def wider_login_required(self, challenge: Challenge) -> McpdError:
        """Notes the scopes for the next login. A refresh could not widen them."""
        self._shared.challenge = challenge
        if (login := self.login) and not set(challenge.scopes) <= set(login.wanted_scopes):
            wanted = tuple(dict.fromkeys((*login.wanted_scopes, *challenge.scopes)))
            self._keep(replace(login, wanted_scopes=wanted))
        scopes = f" (scope {' '.join(challenge.scopes)})" if challenge.scopes else ""
        message = f"needs a wider login{scopes}; run: {self._login_command}"
        return McpdError(message, "login_required")

    def _unusable(self, error: McpdError) -> McpdError:
        if error.reason == "login_required":
            self._mark_refused(True)
        return error

    def _mark_refused(self, is_refused: bool) -> None:
        login = self._shared.login
        if login and login.is_refused != is_refused:
            self._keep(replace(login, is_refused=is_refused))

    # A person's login

    def may_try_earlier_client(self) -> bool:
        """The stored client gets one try. If that login is never finished, it may be the cause."""
        was_on_trial, self._shared.is_client_on_trial = self._shared.is_client_on_trial, True
        return not was_on_trial

    def adopt(self, login: Login) -> None:
        """Takes a login that has just been made. A logout since its start has the last word."""
        if self._shared.logouts != self._logouts_before:
            raise McpdError("it was logged out or removed in the meantime", "login_required")
        self._keep(login)
        self._shared.challenge, self._shared.is_client_on_trial = None, False

    # Renewal

    async def renewal_ended(self) -> None:
        if self._shared.renewal:
            await asyncio.wait([self._shared.renewal])

    def _can_renew(self) -> bool:
        if self._endpoint.oauth.grant == "client_credentials":
            return True
        return bool(self.login and self.login.refresh_token)

    async def _renew_once(self) -> McpdError | None:
        shared = self._shared
        if not shared.renewal or shared.renewal.done():
            shared.renewal = asyncio.create_task(self._renew())
        # A refresh token may work only once, so the answer is stored even if all callers leave.
        return await asyncio.shield(shared.renewal)

    async def _renew(self) -> McpdError | None:
        shared, endpoint = self._shared, self._endpoint
        before, logouts = self.token, shared.logouts
        login, failure = self.login, None
        is_personal = endpoint.oauth.grant == "authorization_code"
        try:
            async with aclosing(await HttpClient.open(endpoint)) as http:
                if not login or not (before or is_personal):
                    login, _ = await registration.prepare(http, shared.challenge, login)
                login = await grants.renew(http, login)
        except McpdError as error:
            self._note(f"no new token: {error}")
            shared.failed_at = time.time()
            is_dead = isinstance(error, grants.TokenRefusal) and error.is_grant_dead
            if login and is_dead and is_personal:
                login = login.without_tokens()
            else:
                failure = self._explain(error, is_personal)
        if self.token != before or shared.logouts != logouts:
            return None  # A login or a logout in the meantime has the last word.
        if login and not failure:
            if before and shared.login:  # A call may have needed a wider scope in the meantime.
                login = replace(login, wanted_scopes=shared.login.wanted_scopes)
            self._keep(login)
        return failure

    def _explain(self, error: McpdError, is_personal: bool) -> McpdError:
        """What a failed renewal means for the calls that wait for it."""
        if isinstance(error, Transient):
            return Transient(f"cannot get a token for now: {error}")
        # A login cures neither a machine's grant, nor a client that the settings name.
        if (
            not isinstance(error, grants.TokenRefusal)
            or not is_personal
            or (error.is_about_client and self._endpoint.oauth.client_id)
        ):
            return McpdError(f"cannot get a token: {error}", "server_unavailable")
        run = f"run: {self._login_command}"
        if error.is_verdict:
            return McpdError(f"needs a login, since {error.cause}; {run}", "login_required")
        return Transient(f"cannot get a token for now: {error.cause}; if this lasts, {run}")

    def _keep(self, login: Login) -> None:
        if error := self._shared.keep(login):
            self._note(f"the login is only in memory until it can be saved: {error}")
