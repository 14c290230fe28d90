"""Makes the requests of one session, with the login's token and the session's cookies."""

from collections.abc import Mapping

from mcpd.config.secrets import Secrets
from mcpd.daemon.upstream.http import failures
from mcpd.daemon.upstream.http.messages import RemoteSession
from mcpd.oauth.account import LoginAccount
from mcpd.oauth.discovery import Challenge, bearer_challenge
from mcpd.web.client import POST_HEADERS, HttpClient, Response
from mcpd.web.sse import EVENT_STREAM


class Channel:
    def __init__(
        self,
        http: HttpClient,
        account: LoginAccount | None,
        secrets: Secrets,
        session: RemoteSession,
    ) -> None:
        """A server that has an Authorization header of its own has no account."""
        self.url = http.endpoint.url
        self.session = session
        self._http = http
        self._account = account
        self._secrets = secrets

    def for_session(self, session: RemoteSession) -> "Channel":
        return Channel(self._http, self._account, self._secrets, session)

    async def post(self, body: bytes, headers: Mapping[str, str], url: str = "") -> Response:
        return await self._request("POST", url or self.url, {**POST_HEADERS, **headers}, body)

    async def get_stream(self, headers: Mapping[str, str]) -> Response:
        response = await self._request("GET", self.url, {"Accept": EVENT_STREAM, **headers})
        if response.content_type != EVENT_STREAM:
            raise await failures.http_error(response, self._secrets)
        return response

    async def delete(self, headers: Mapping[str, str]) -> None:
        """Ending a session is not worth a refresh, which would hold up the daemon's exit."""
        token = self._account.token if self._account else ""
        (await self._send("DELETE", self.url, headers, None, token)).release()

    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        """Returns a successful response, or raises."""
        account = self._account
        token = await account.fresh_token() if account else ""
        response = await self._send(method, url, headers, body, token)
        if account and response.status == 401 and (challenge := self._challenge(response)):
            # The request was refused before it ran, so it can be sent again.
            response.release()
            await account.on_rejected(token, challenge)
            response = await self._send(method, url, headers, body, account.token)
            if response.status == 401:
                response.release()
                raise account.login_required()
        if account and response.status == 403:
            challenge = self._challenge(response)
            if challenge and challenge.error == "insufficient_scope":
                response.release()
                raise account.wider_login_required(challenge)
        if response.status >= 300:
            raise await failures.http_error(response, self._secrets)
        if account:
            account.on_accepted()
        return response

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, token: str
    ) -> Response:
        if token:
            headers = {**headers, "Authorization": f"Bearer {token}"}
        return await self._http.request(method, url, headers, body, self.session.cookies)

    def _challenge(self, response: Response) -> Challenge | None:
        """None if a login would not help, as with a wrong API key in a header."""
        offered = response.headers.getall("WWW-Authenticate", ())
        # In revision 2025-03-26 a bare 401 asks for a login.
        has_token = self._account and self._account.token
        if not offered and (has_token or not self._http.endpoint.headers):
            return Challenge()
        return bearer_challenge(offered)
