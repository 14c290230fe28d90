"""Which variables are a reason for another process: all but those that say where a client sits."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import translate

from mcpd.config.environment import matching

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
_TELLS_WINDOWS_APART = re.compile("|".join(map(translate, (_OF_TERMINALS + _OF_HOSTS).split())))
# Codex puts folders with its own helper programs first on PATH, and one is new at each start.
_FOLDER_OF_CODEX = re.compile(r"/codex-arg0|/codex-path$|/\.codex/tmp/|/@openai/codex")


def counted(variables: Mapping[str, str], ignore_env: Iterable[str]) -> dict[str, str]:
    """The variables that are part of a key, in the form in which they are compared."""
    ignored = matching(variables, ignore_env)
    kept = {
        name: value
        for name, value in variables.items()
        if name not in ignored and not _TELLS_WINDOWS_APART.match(name)
    }
    if "PATH" in kept:
        folders = kept["PATH"].split(os.pathsep)
        kept["PATH"] = os.pathsep.join(f for f in folders if not _FOLDER_OF_CODEX.search(f))
    return kept
