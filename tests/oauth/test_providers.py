"""What providers are reported to do. Each either works, or names the command that makes it work."""

import re
import signal
import socket
from urllib.parse import urlsplit

import pytest
from support import reason_of, text_of, wait_for
from web_support import BROWSER, Issuer, log_in

REGISTERED = ("--set", "oauth.client_id=mine", "--set", "oauth.client_secret=the-secret")


def refuses(answer, when):
    return lambda asked: answer if when(asked) else None


def error(code, description="", status=400):
    return status, {"error": code, "error_description": description}


def paste_cure(mcpd, said, key):
    (command,) = [line for line in re.findall("mcpd set .*", said) if key in line]
    mcpd.shell(command)


def check_call_and_refresh(mcpd, issuer):
    assert mcpd("call", "r", "read").stdout == "read done\n"
    issuer.access_tokens.clear()
    assert mcpd("call", "r", "read").stdout == "read done\n"
    assert issuer.grants[-1] == "refresh_token"


# What is tolerated


def a_final_slash(issuer, server):
    server.metadata["authorization_servers"] = [f"{issuer.origin}/"]


def a_final_slash_in_the_metadata(issuer, server):
    issuer.metadata["issuer"] = f"{issuer.origin}/"


def a_secret_with_no_method_and_201(issuer, server):
    issuer.registration["client_secret"], issuer.token_status = "a-secret", 201
    issuer.quirks["/token"] = refuses(
        (422, {"message": "Required parameter: client_secret"}),
        lambda asked: not asked.get("basic", "").endswith(":a-secret"),
    )


def one_method_at_a_time(issuer, server):
    issuer.registration["client_secret"] = "a-secret"
    issuer.quirks["/token"] = refuses(
        error("invalid_request", "multiple authentication methods"),
        lambda asked: ("basic" in asked) == ("client_id" in asked),
    )


def the_id_beside_basic(issuer, server):
    issuer.registration["client_secret"] = "a-secret"
    issuer.quirks["/token"] = refuses(
        error("invalid_client", "Missing client_id", 401),
        lambda asked: "basic" not in asked or "client_id" not in asked,
    )


def scope_in_a_refresh(issuer, server):
    issuer.quirks["/token"] = refuses(
        error("invalid_request", "The application is requesting a token for itself"),
        lambda asked: "refresh_token" in asked and asked.get("scope") != "read",
    )


def no_scope_in_a_refresh(issuer, server):
    issuer.quirks["/token"] = refuses(
        error("invalid_request", "scope parameter not supported"), lambda asked: "scope" in asked
    )


def a_scope_in_a_refresh_as_a_dead_grant(issuer, server):
    issuer.quirks["/token"] = refuses(
        error("invalid_grant", "The 'scope' parameter is invalid."), lambda asked: "scope" in asked
    )


def only_the_granted_scope_in_a_refresh(issuer, server):
    issuer.tokens["scope"] = "less"
    issuer.quirks["/token"] = refuses(
        error("invalid_grant"), lambda asked: asked.get("scope", "less") != "less"
    )


def a_token_type_of_its_own(issuer, server):
    issuer.tokens["token_type"] = "user"


def a_failing_first_address(issuer, server):
    issuer.quirks["/.well-known/oauth-authorization-server"] = lambda asked: (502, b"")


def other_json_at_the_first_address(issuer, server):
    issuer.quirks["/.well-known/oauth-authorization-server"] = lambda asked: (200, {"ok": False})


@pytest.mark.parametrize(
    "quirk",
    [
        *(a_final_slash, a_final_slash_in_the_metadata, a_token_type_of_its_own),
        *(a_secret_with_no_method_and_201, one_method_at_a_time, the_id_beside_basic),
        *(scope_in_a_refresh, no_scope_in_a_refresh, only_the_granted_scope_in_a_refresh),
        a_scope_in_a_refresh_as_a_dead_grant,
        *(a_failing_first_address, other_json_at_the_first_address),
    ],
)
def test_a_harmless_quirk_needs_no_setting(mcpd, issuer, server, quirk):
    quirk(issuer, server)
    mcpd("new", "r", "--url", server.url)
    assert "will not last" not in log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)


def test_an_outage_of_the_metadata_leads_to_no_guess(mcpd, issuer, server):
    mcpd("new", "r", "--url", server.url)
    issuer.is_down = True
    assert "answered HTTP 503; try again later" in log_in(mcpd, status=3)
    assert all(asked[1].startswith("/.well-known/") for asked in issuer.requests)


# What takes a setting. Each function returns its key, and the options that the server is made with.


def another_issuer(issuer, server):
    issuer.metadata["issuer"] = "https://login.example/{tenant}/$(touch${IFS}ran)/it's"
    return "oauth.issuer", ()


def a_slash_after_a_path(issuer, server):
    server.metadata["authorization_servers"] = [f"{issuer.origin}/tenant/"]
    issuer.metadata["issuer"] = f"{issuer.origin}/tenant"
    return "oauth.issuer", ()


def no_pkce_listed(issuer, server):
    issuer.metadata["code_challenge_methods_supported"] = None
    return "oauth.assume_pkce", REGISTERED


def only_localhost_at_registration(issuer, server):
    issuer.quirks["/registration"] = refuses(
        error("invalid_redirect_uri"), lambda asked: "localhost" not in asked["redirect_uris"][0]
    )
    return "oauth.redirect_uri", ()


def only_the_ip_at_registration(issuer, server):
    issuer.quirks["/registration"] = refuses(
        error("invalid_redirect_uri"), lambda asked: "localhost" in asked["redirect_uris"][0]
    )
    return "oauth.redirect_uri", ("--set", "oauth.redirect_uri=http://localhost/back")


def no_resource_in_the_browser(issuer, server):
    refusal = error("invalid_target", status=302)
    issuer.quirks["/authorization"] = refuses(refusal, lambda asked: "resource" in asked)
    issuer.quirks["/token"] = refuses(error("server_error"), lambda asked: "resource" in asked)
    return "oauth.resource", REGISTERED


def no_resource_for_a_token(issuer, server):
    refusal = error("invalid_request", "The 'resource' request parameter is not supported")
    issuer.quirks["/token"] = refuses(refusal, lambda asked: "resource" in asked)
    return "oauth.resource", ()


def metadata_for_another_resource(issuer, server):
    server.metadata["resource"] = "api://tracker"
    issuer.quirks["/token"] = refuses(
        error("invalid_target"), lambda asked: asked["resource"] != "api://tracker"
    )
    return "oauth.resource", ()


def the_secret_only_in_the_body(issuer, server):
    issuer.quirks["/token"] = refuses(
        error("invalid_client", status=401),
        lambda asked: "basic" in asked or asked.get("client_secret") != "the-secret",
    )
    return "oauth.auth_method", REGISTERED


def a_secret_that_it_calls_none(issuer, server):
    issuer.registration |= {"client_secret": "a-secret", "token_endpoint_auth_method": "none"}
    issuer.quirks["/token"] = refuses(
        (422, {"message": "Required parameter: client_secret"}),
        lambda asked: "client_secret" not in asked,
    )
    return "oauth.auth_method", ()


@pytest.mark.parametrize(
    "quirk",
    [
        *(another_issuer, a_slash_after_a_path, no_pkce_listed, metadata_for_another_resource),
        *(only_localhost_at_registration, only_the_ip_at_registration),
        *(no_resource_in_the_browser, no_resource_for_a_token),
        *(the_secret_only_in_the_body, a_secret_that_it_calls_none),
    ],
)
def test_the_command_in_a_refusal_leads_to_a_login(mcpd, issuer, server, quirk):
    key, options = quirk(issuer, server)
    mcpd("add", "r", "--url", server.url, *options)
    paste_cure(mcpd, log_in(mcpd, status=3), key)
    log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)
    assert issuer.asked("/authorization")[-1]["code_challenge_method"] == "S256"
    assert not (mcpd.folder / "ran").exists()


def test_a_refusal_that_only_the_browser_sees_has_its_command_too(mcpd, issuer, server):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        uri = f"http://localhost:{free.getsockname()[1]}/callback"
    issuer.quirks["/authorization"] = refuses(
        (400, b"redirect_uri did not match"), lambda asked: asked["redirect_uri"] != uri
    )
    port = ("--set", f"oauth.callback_port={urlsplit(uri).port}")
    mcpd("new", "r", "--url", server.url, *REGISTERED, *port)
    login = mcpd.spawn("login", "r", env={"BROWSER": BROWSER}, text=True)
    wait_for(lambda: issuer.asked("/authorization"))
    login.send_signal(signal.SIGINT)
    paste_cure(mcpd, login.communicate()[1], "oauth.redirect_uri")
    log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)


@pytest.mark.parametrize("param", [("prompt", "consent"), ("access_type", "offline")])
def test_a_login_that_will_not_last_says_so(mcpd, issuer, server, param):
    issuer.offline_param = param
    mcpd("add", "r", "--url", server.url)
    assert "will not last: it ends in 60 min" in log_in(mcpd)
    status = mcpd.status("r")
    assert status["login"] == "active" and status["login_ends"]
    assert f"no refresh token, and ends {status['login_ends']}" in mcpd("doctor").stdout
    issuer.access_tokens.clear()
    assert "run: mcpd login r" in mcpd("call", "r", "read", status=3).stderr
    assert mcpd.status("r")["login"] == "refused"

    issuer.expires_in = 0.001
    said = log_in(mcpd)
    assert mcpd.status("r")["login"] == "expired"
    assert "its login has ended" in mcpd("doctor", status=1).stdout

    issuer.expires_in = 3600
    paste_cure(mcpd, said, "oauth.params")
    assert "will not last" not in log_in(mcpd)
    assert (mcpd.status("r")["login"], mcpd.status("r")["login_ends"]) == ("active", None)
    check_call_and_refresh(mcpd, issuer)


def test_a_secret_does_not_follow_an_issuers_name_to_another_address(mcpd, issuer, server):
    issuer.metadata["issuer"] = name = "https://login.example"
    mcpd("new", "r", "--url", server.url, *REGISTERED, "--set", f"oauth.issuer={name}")
    log_in(mcpd)
    with Issuer() as other:
        other.metadata["issuer"] = name
        server.metadata["authorization_servers"] = [other.origin]
        assert "first run: mcpd logout r" in log_in(mcpd, status=3)
        assert other.asked("/token") == []


# What a failed refresh means


def test_only_a_refusal_of_the_grant_erases_a_login(mcpd, issuer, server):
    mcpd("new", "r", "--url", server.url)
    log_in(mcpd)
    wire = mcpd.wire("r")
    for answer, is_verdict, names_login in (
        (error("internal_error", status=200), False, False),
        (error("temporarily_unavailable"), False, False),
        (error("invalid_grant", status=503), False, False),
        ((429, b""), False, False),
        (error("ratelimited", status=200), False, True),
        ((200, {"access_token": None, "error": "ratelimited"}), False, True),
        ((403, b"<title>Blocked</title>", "text/html"), False, True),
        ((400, {"message": "No such refresh token"}), True, True),
        ((401, b""), True, True),
        (error("invalid_request", "refresh_token is invalid"), True, True),
    ):
        issuer.access_tokens.clear()
        issuer.quirks["/token"] = lambda asked, answer=answer: answer
        failed = wire.call("read")
        assert failed["error"]["message"].endswith("run: mcpd login r") == names_login, failed
        assert reason_of(failed) == ("login_required" if is_verdict else "server_unavailable")
        assert mcpd.status("r")["login"] == ("refused" if is_verdict else "active")
        issuer.quirks.clear()
        assert text_of(wire.call("read")) == "read done"
    assert mcpd.status("r")["login"] == "active"
    assert issuer.grants.count("authorization_code") == 1


# A cure can be the wrong one, and its refusal then names the way back.


@pytest.mark.parametrize("path", ["/authorization", "/token"])
def test_a_resource_that_was_turned_off_in_vain(mcpd, issuer, server, path):
    refusal = error("invalid_target", status=302 if path == "/authorization" else 400)
    issuer.quirks[path] = refuses(refusal, lambda asked: "resource" not in asked)
    mcpd("add", "r", "--url", server.url, "--set", "oauth.resource=false")
    paste_cure(mcpd, log_in(mcpd, status=3), "--unset oauth.resource")
    log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)


@pytest.mark.parametrize("status", [302, 400], ids=["in the redirect", "on its page"])
def test_a_provider_that_blocks_the_prompt_for_consent(mcpd, issuer, server, status):
    issuer.offline_param = ("access_type", "offline")
    issuer.quirks["/authorization"] = refuses(
        error("access_denied", "Ask your admin", status), lambda asked: "prompt" in asked
    )
    mcpd("add", "r", "--url", server.url)
    paste_cure(mcpd, log_in(mcpd), "oauth.params")
    login = mcpd.spawn("login", "r", env={"BROWSER": BROWSER}, text=True)
    if status == 400:
        wait_for(lambda: len(issuer.asked("/authorization")) == 2)
        login.send_signal(signal.SIGINT)
    paste_cure(mcpd, login.communicate()[1], "--unset oauth.params.prompt")
    assert "will not last" not in log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)


def test_a_wider_scope_that_the_provider_refuses_can_be_given_up(mcpd, issuer, server):
    issuer.quirks["/authorization"] = refuses(
        error("invalid_scope", status=302), lambda asked: "write" in asked["scope"]
    )
    mcpd("add", "r", "--url", server.url, *REGISTERED)
    log_in(mcpd)
    assert reason_of(mcpd.wire("r").call("write")) == "login_required"
    paste_cure(mcpd, log_in(mcpd, status=3).replace("SCOPES", "read"), "oauth.scopes")
    log_in(mcpd)
    check_call_and_refresh(mcpd, issuer)
