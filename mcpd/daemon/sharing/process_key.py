"""All that a process gets from its clients. Clients with equal keys share one process."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import astuple, replace

from mcpd.config.environment import matching
from mcpd.config.settings import Settings
from mcpd.core.state import NO_ROOTS, Introduction
from mcpd.wire import jsonrpc
from mcpd.wire.digest import hex_digest
from mcpd.wire.jsonrpc import members

# Besides a JSON list of URIs and `NO_ROOTS`, a key's roots are one of these three.
UNASKED = b"unasked"  # The server has not asked, so its clients' roots are no part of the key.
PENDING = b"pending"  # The server has asked, and no client has told its roots yet.
REFUSED = b"refused"  # The server could not wait for the answer, and runs without one.

# Terminals, shells, desktops and editors set these to tell their windows and sessions apart.
_OF_TERMINALS = """
    _ SHLVL OLDPWD PS1 COLUMNS LINES LC_CTYPE LC_TERMINAL* __CF* XPC_* SECURITYSESSIONID
    TERM TERM_* TERMINFO* TERMINAL_EMULATOR COLORTERM COLORFGBG VTE_VERSION GPG_TTY
    TMUX TMUX_* STY WINDOW WINDOWID ZELLIJ* SSH_TTY SSH_CLIENT SSH_CONNECTION
    ITERM_* KITTY_* WEZTERM_* ALACRITTY_* GHOSTTY_* KONSOLE_* GNOME_TERMINAL_* TILIX_* WT_*
    TERMINATOR_UUID WARP_SESSION_ID SHELL_SESSION_ID WSL_INTEROP
    XDG_SESSION_* XDG_VTNR XDG_SEAT XDG_ACTIVATION_TOKEN DESKTOP_STARTUP_ID GNOME_KEYRING_*
    GIO_LAUNCHED_DESKTOP_FILE_PID INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MEMORY_PRESSURE_*
    STARSHIP_SESSION_KEY ATUIN_SESSION ATUIN_HISTORY_ID POSH_SESSION_ID POSH_PID MCFLY_SESSION_ID
    MCFLY_HISTORY P9K_TTY _P9K_* __MISE_SESSION KEYTIMEOUT
    VSCODE_* ELECTRON_RUN_AS_NODE CURSOR_TRACE_ID NVIM MCPD_*
"""
# MCP hosts set these for every server, to name a session or the way to reach it. A host's settings
# and keys, such as CODEX_HOME, are not among them: an entry may run that host as a server.
_OF_HOSTS = """
    CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SSE_PORT CLAUDE_CODE_*SESSION* CLAUDE_CODE_MESSAGING_*
    CLAUDE_PID CODEX_THREAD_ID CODEX_SESSION_ID COPILOT_AGENT_SESSION_ID COPILOT_LOADER_*
    GEMINI_CLI_IDE_* GEMINI_CLI_NO_RELAUNCH GEMINI_SESSION_ID OPENCODE_PID OPENCODE_RUN_ID
    QWEN_CODE_IDE_* QWEN_CODE_MESSAGING_* QWEN_CODE_NO_RELAUNCH QWEN_CODE_*SESSION* QWEN_CODE_*_PID
"""
# Each pattern has its plain beginning, since compiling them all would slow the daemon's start.
_OF_WINDOWS = {each: each.partition("*")[0] for each in (_OF_TERMINALS + _OF_HOSTS).split()}
# Codex puts folders with its own helper programs first on PATH, and one is new at each start.
_FOLDER_OF_CODEX = re.compile(r"/codex-arg0|/codex-path$|/\.codex/tmp/|/@openai/codex")


class ProcessKey(Struct, frozen=True, kw_only=True):
    command: str  # A digest of the definition's settings, but for `cwd` and `env`.
    cwd: str = ""
    env: tuple[tuple[str, str], ...] = ()  # Sorted by name.
    # The era and the capabilities, or None for the handshake that the settings give.
    handshake: Introduction | None = None
    roots: bytes = UNASKED
    session: str | None = None
    connection: int = 0  # Under `share = "none"`, the one connection that it is for.

    @property
    def has_roots(self) -> bool:
        """Whether the process knows of some client's folders."""
        return self.roots not in (UNASKED, PENDING, REFUSED, NO_ROOTS)

    @property
    def place(self) -> str:
        """A digest of what may make its lists differ, besides the command and the handshake."""
        return digest((self.cwd, self.env, self.roots if self.has_roots else b""))

    def with_roots(self, roots: bytes) -> "ProcessKey":
        return replace(self, roots=roots)

    def at_connection(self) -> "ProcessKey":
        """The parts that are known before a client has said anything."""
        return replace(self, handshake=None, roots=UNASKED)


def digest(value: object) -> str:
    """A stand-in for plain data that may hold secrets."""
    return hex_digest(ascii(value).encode(), 24)


def command_part(settings: Settings) -> str:
    """Equal settings have equal digests, whether a number is written as 600 or as 600.0."""
    values = astuple(replace(settings, cwd="", env={}))
    return digest([float(each) if type(each) is int else each for each in values])


def counted(variables: Mapping[str, str], ignore_env: Iterable[str]) -> dict[str, str]:
    """All variables but those that say where a client sits, in the form in which they compare."""
    ignored = matching(variables, ignore_env)
    kept = {
        name: value
        for name, value in variables.items()
        if name not in ignored and not _tells_windows_apart(name)
    }
    if "PATH" in kept:
        folders = kept["PATH"].split(os.pathsep)
        kept["PATH"] = os.pathsep.join(f for f in folders if not _FOLDER_OF_CODEX.search(f))
    return kept


@lru_cache(maxsize=1024)
def _tells_windows_apart(name: str) -> bool:
    near = (pattern for pattern, beginning in _OF_WINDOWS.items() if name.startswith(beginning))
    return any(fnmatchcase(name, pattern) for pattern in near)


def handshake_part(introduction: Introduction | None) -> Introduction | None:
    """A client's name and version are left out, so that an updated host finds its twins."""
    return introduction and Introduction(introduction.modern, introduction.capabilities)


def roots_part(answer: bytes) -> bytes:
    """The URIs in a client's answer to `roots/list`. What it calls them makes no difference."""
    if answer == NO_ROOTS:
        return NO_ROOTS
    roots = jsonrpc.elements(members(answer).get("roots"))
    return jsonrpc.build_array([members(root).get("uri", b"null") for root in roots])


def differences(first: ProcessKey, second: ProcessKey) -> set[str]:
    """The names of the parts that differ. A value may be a secret, so none is given."""
    parts = ("command", "cwd", "handshake")
    names = {part for part in parts if getattr(first, part) != getattr(second, part)}
    names.update(f"env.{name}" for name, _ in set(first.env) ^ set(second.env))
    # Having no roots and not having been given any count only if nothing else does.
    if first.roots != second.roots and (first.has_roots or second.has_roots or not names):
        names.add("roots")
    return names
