"""The commands that a message about a login ends in.

mcpd can only guess which setting a provider wants, and the user may pick the wrong one. So each
cure that can itself be refused leads back to the other choice.
"""

import re
from collections.abc import Container
from urllib.parse import urlsplit

from mcpd.config.remote import set_command

# Providers have two ways to be asked for a refresh token, and ignore the one that is not theirs.
_OFFLINE_PARAMS = {"prompt": "consent", "access_type": "offline"}


def login(name: str) -> str:
    return f"mcpd login {name}"


def other_redirect(name: str, uri: str, keep_port: bool) -> str:
    """Some providers take only `localhost` in a redirect address, and some only the IP."""
    parts = urlsplit(uri)
    host = "127.0.0.1" if parts.hostname == "localhost" else "localhost"
    other = parts._replace(netloc=f"{host}:{parts.port}" if keep_port else host).geturl()
    return set_command(name, f"oauth.redirect_uri={other}")


def other_resource(name: str, was_sent: bool) -> str:
    """Some providers refuse the `resource` parameter, and some need it."""
    if was_sent:
        return set_command(name, "oauth.resource=false")
    return set_command(name, "--unset", "oauth.resource")


def advice_on_resource(name: str, refusal: str, was_sent: bool) -> str:
    """Empty unless the refusal is about that parameter. "Resource owner" is OAuth's user."""
    if "invalid_target" in refusal or (was_sent and re.search("resource(?! owner)", refusal)):
        way = "without naming a resource" if was_sent else "with the resource again"
        return f"To ask {way}, run: {other_resource(name, was_sent)}"
    return ""


def other_scopes(name: str) -> str:
    """A login also asks for each scope that a call has needed, until a logout."""
    return f"{set_command(name, 'oauth.scopes=SCOPES')} && mcpd logout {name}"


def without_param(name: str, param: str) -> str:
    return set_command(name, "--unset", f"oauth.params.{param}")


def offline_settings(given: Container[str] = ()) -> list[str]:
    """The assignments that ask for a refresh token, but for the parameters that are `given`."""
    return [
        f"oauth.params.{key}={value}" for key, value in _OFFLINE_PARAMS.items() if key not in given
    ]
