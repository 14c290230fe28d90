"""A login that the last release has stored."""

from web_support import Issuer, WebPuppet, log_in


def test_a_stored_login_works_and_refreshes_both_ways(mcpd, install):
    with Issuer() as issuer, WebPuppet(issuer=issuer) as server:
        # That release sent the id beside Basic authentication, as this provider demands.
        issuer.registration = {
            "client_secret": "a-secret",
            "token_endpoint_auth_method": "client_secret_basic",
        }
        refusal = 401, {"error": "invalid_client", "error_description": "Missing client_id"}
        issuer.quirks["/token"] = lambda asked: None if "client_id" in asked else refusal
        install("0.2.0")
        mcpd("add", "r", "--url", server.url)
        log_in(mcpd)
        for version in ("current", "0.2.0"):
            mcpd("daemon", "stop")
            install(version)
            grants = len(issuer.grants)
            assert mcpd("call", "r", "read").stdout == "read done\n"
            assert (mcpd.status("r")["login"], len(issuer.grants)) == ("active", grants)
            issuer.access_tokens.clear()
            assert mcpd("call", "r", "read").stdout == "read done\n"
        assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]
