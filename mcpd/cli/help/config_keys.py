"""`mcpd help config`.

The keys and their defaults come from the classes that the config is read into, so no key can be
left out. Only the meanings are written here, and a test fails for a key that has none.
"""

import textwrap
from collections.abc import Iterator

import msgspec

from mcpd.config import folders, toml_editor
from mcpd.config.groups import GroupSettings
from mcpd.config.remote import OAuth
from mcpd.config.sandbox import Grants
from mcpd.config.settings import Settings

_TABLES: dict[str, type[msgspec.Struct]] = {"oauth": OAuth, "sandbox": Grants}

MEANINGS = {
    "command": "The program, or the whole command as a list. No shell runs it.",
    "args": "Arguments that follow the command.",
    "url": "The address of a remote server, in place of a command.",
    "headers": "HTTP headers for a remote server.",
    "oauth": "How mcpd logs in to a remote server. With no key set, it registers by itself.",
    "oauth.client_id": "The id of a client that you have registered.",
    "oauth.client_secret": "That client's secret.",
    "oauth.client_metadata_url": "The address of a client's metadata, to serve as its id.",
    "oauth.scopes": "The scopes to ask for.",
    "oauth.callback_port": "The loopback port to which the browser returns. 0 is any.",
    "oauth.grant": "Or client_credentials, which needs no browser.",
    "oauth.issuer": "The issuer that the provider's metadata may name.",
    "oauth.redirect_uri": "The whole loopback address to which the browser returns.",
    "oauth.auth_method": "client_secret_basic, client_secret_post or none.",
    "oauth.params": "More parameters for the authorization request.",
    "oauth.resource": "Another value for the resource parameter, or false for none.",
    "oauth.assume_pkce": "Go on with S256 where the metadata does not list it.",
    "cwd": "The working directory. Unset, it is your home, or the client's where share says so.",
    "env": "Variables for the process.",
    "env_file": "Files of NAME=VALUE lines.",
    "env_command": "For each variable, a shell command that prints its value.",
    "pass_env": "Names or globs of the client's variables to hand on.",
    "ignore_env": "Globs of variables in which clients may differ and still share a process.",
    "entry_env": "Names of variables for which a value in the host's entry beats env.",
    "autostart": "Start with the daemon. false waits for the first use.",
    "idle_timeout": "Stop after this long unused, and start again on demand. 0 is never.",
    "restart": "Restart after an exit, with backoff.",
    "restart_on": "Globs of files whose change restarts the server.",
    "start_timeout": "The time allowed from a start to the end of the handshake. 0 is no limit.",
    "timeout": "The time allowed for a request. Progress restarts the clock. 0 is no limit.",
    "probe_interval": "How long the server may be silent before it is probed. 0 is never.",
    "protocol": "Or one revision of MCP, such as 2025-11-25.",
    "client_capabilities": "What mcpd declares in its own handshake.",
    "forward_cancel": "false never tells the server of a cancellation.",
    "share": "Which clients share a process: all; auto, those that would have started the same "
    "one; cwd, those in one directory; or none.",
    "max_processes": "The most processes without a connection. The longest idle one ends first.",
    "serialize": "Run one client's calls at a time.",
    "roots": "The folders that answer roots/list.",
    "allow_tools": "Globs of the tools that clients get.",
    "deny_tools": "Globs of tools to hide even so.",
    "pin": "Hide a new or changed tool until `mcpd diff NAME --accept`.",
    "sandbox": "Confine the server with bubblewrap. true grants nothing.",
    "sandbox.read": "Paths that the server may read.",
    "sandbox.write": "Paths that the server may read and write.",
    "sandbox.hosts": "Hosts that the server may reach by HTTP and HTTPS.",
    "max_memory": "Restart a process that has stayed above this size. 0 is no limit.",
    "record": "Also append the traffic to a file.",
    "max_request": "The largest message to the server.",
    "max_reply": "The largest message from the server.",
    "capture_size": "How much traffic `mcpd capture` keeps in memory.",
    # A group's own keys
    "servers": "Names or globs of the members.",
    "search": "Offer only find_tools and call_tool.",
}


def keys_of(table: type[msgspec.Struct], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each key with its default, which is None if it has none."""
    for field in msgspec.structs.fields(table):
        if field.default_factory is not msgspec.NODEFAULT:
            yield prefix + field.name, field.default_factory()
        else:
            yield prefix + field.name, None if field.required else field.default
        if field.name in _TABLES:
            yield from keys_of(_TABLES[field.name], f"{field.name}.")


def _entries(table: type[msgspec.Struct]) -> str:
    lines = []
    for key, default in keys_of(table):
        is_unset = default in (None, "", (), {})
        lines.append(f"  {key}" if is_unset else f"  {key} = {toml_editor.inline(default)}")
        lines += (f"      {line}" for line in textwrap.wrap(MEANINGS.get(key, ""), 90))
    return "\n".join(lines)


def listing() -> str:
    return f"""The config is {folders.config_folder() / "config.toml"}. After an edit: mcpd reload

A server's keys, with their defaults, go under [servers.NAME] or [defaults], in --set KEY=VALUE,
or in `mcpd set NAME KEY=VALUE`. A time is seconds, or like "500ms" or "10m". A size is bytes, or
like "10MB" or "64MiB".

{_entries(Settings)}

A group's keys, under [groups.NAME]:

{_entries(GroupSettings)}
"""
