"""The MCP hosts that mcpd knows: where their files are, and how they start a server."""

import os
import sys
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mcpd.config.toml_editor import Keys

# What a host puts in place of a variable that is not set.
IfUnset = Literal["error", "empty", "as written"]

# The forms of a variable. `variables.split` tells them apart by the names of their groups.
_NAME = r"[A-Za-z_]\w*"
_BRACED = rf"\$\{{(?P<variable>{_NAME})(?::-(?P<default>[^}}]*))?\}}"
_BRACED_WITHOUT_DEFAULT = rf"\$\{{(?P<variable>{_NAME})\}}"
_BARE = rf"\$(?P<variable>{_NAME})"
_ENV = rf"\$\{{env:(?P<variable>{_NAME})\}}"
_FILE = r"\$\{file:(?P<file>[^}]+)\}"
_CLAUDE = r"\$\{(?P<builtin>CLAUDE_PROJECT_DIR)(?::-[^}]*)?\}"
_EDITOR = (
    r"\$\{(?P<builtin>userHome|workspace(?:Folder|Root)(?:Basename)?|pathSeparator|/)\}",
    r"\$\{(?P<unknowable>(?:input|config|command|workspaceFolder):[^}]*)\}",
    _ENV,
)
_EDITOR_STATE = r"\$\{(?P<unknowable>cwd|execPath|(?:file|relativeFile)[A-Za-z]*)\}"
_TILDE = r"^(?P<builtin>~)(?=/|$)"

_TIMEOUT_IN_MILLISECONDS = (("timeout", "timeout", "ms"),)


class Host(Struct, frozen=True):
    name: str
    title: str
    sections: tuple[Keys, ...] = (("mcpServers",),)
    user_files: tuple[str, ...] = ()  # Each starts with a key of `_user_folders`.
    project_files: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    if_unset: IfUnset = "error"
    if_unset_in_env: IfUnset | None = None  # Where `env` has a rule of its own.
    timeouts: tuple[tuple[str, str, str], ...] = ()  # The host's key, mcpd's key, and the unit.
    env_key: str = "env"
    aliases: tuple[str, ...] = ()
    hands_on_environment: bool = True  # Otherwise its servers get only a few basic variables.
    has_projects: bool = True

    def user_paths(self) -> list[Path]:
        return [Path(file.format_map(_user_folders())) for file in self.user_files]


def _user_folders() -> dict[str, object]:
    home = Path.home()
    xdg = os.environ.get("XDG_CONFIG_HOME") or home / ".config"
    is_mac = sys.platform == "darwin"
    return {
        "home": home,
        "xdg": xdg,
        "apps": home / "Library/Application Support" if is_mac else xdg,
        "zed": home / ".config" if is_mac else xdg,
        "claude": os.environ.get("CLAUDE_CONFIG_DIR") or home,
        "codex": os.environ.get("CODEX_HOME") or home / ".codex",
        "gemini": os.environ.get("GEMINI_CLI_HOME") or home,
        "copilot": os.environ.get("COPILOT_HOME") or home / ".copilot",
        "qwen": os.environ.get("QWEN_HOME") or home / ".qwen",
    }


CLAUDE_DESKTOP = Host(
    "claude-desktop",
    "Claude Desktop",
    user_files=("{apps}/Claude/claude_desktop_config.json",),
    hands_on_environment=False,
    has_projects=False,
)
CLAUDE_CODE = Host(
    "claude-code",
    "Claude Code",
    user_files=("{claude}/.claude.json",),
    project_files=(".mcp.json",),
    variables=(_CLAUDE, _BRACED),
)
CURSOR = Host(
    "cursor",
    "Cursor",
    user_files=("{home}/.cursor/mcp.json",),
    project_files=(".cursor/mcp.json",),
    variables=_EDITOR,
)
VS_CODE = Host(
    "vscode",
    "VS Code",
    sections=(("servers",), ("mcp", "servers")),
    user_files=("{apps}/Code/User/mcp.json", "{apps}/Code/User/settings.json"),
    project_files=(".vscode/mcp.json", ".vscode/settings.json"),
    variables=(*_EDITOR, _EDITOR_STATE, _TILDE),
    if_unset="empty",
)
CODEX = Host(
    "codex",
    "Codex",
    sections=(("mcp_servers",),),
    user_files=("{codex}/config.toml",),
    project_files=(".codex/config.toml",),
    timeouts=(
        ("startup_timeout_ms", "start_timeout", "ms"),
        ("startup_timeout_sec", "start_timeout", "s"),
        ("tool_timeout_sec", "timeout", "s"),
    ),
    hands_on_environment=False,
)
GEMINI = Host(
    "gemini",
    "Gemini CLI",
    user_files=("{gemini}/.gemini/settings.json",),
    project_files=(".gemini/settings.json",),
    variables=(_BRACED, _BARE),
    if_unset="as written",
    if_unset_in_env="empty",
    timeouts=_TIMEOUT_IN_MILLISECONDS,
)
QWEN = Host(
    "qwen",
    "Qwen Code",
    user_files=("{qwen}/settings.json",),
    project_files=(".qwen/settings.json",),
    variables=(_BRACED_WITHOUT_DEFAULT, _BARE),
    if_unset="as written",
    timeouts=_TIMEOUT_IN_MILLISECONDS,
)
COPILOT = Host(
    "copilot",
    "Copilot CLI",
    user_files=("{copilot}/mcp-config.json",),
    project_files=(".github/mcp.json",),
    variables=(_BRACED, _BARE),
    if_unset="as written",
    timeouts=_TIMEOUT_IN_MILLISECONDS,
)
WINDSURF = Host(
    "windsurf",
    "Windsurf",
    # Windsurf is now Devin Desktop, whose first versions had the servers in `config.json`.
    user_files=(
        "{home}/.codeium/windsurf/mcp_config.json",
        "{xdg}/devin/mcp_config.json",
        "{xdg}/devin/config.json",
    ),
    project_files=(
        ".devin/mcp_config.json",
        ".devin/mcp_config.local.json",
        ".devin/config.json",
        ".devin/config.local.json",
    ),
    variables=(_ENV, _FILE),
    if_unset="empty",
    aliases=("devin", "devin-desktop"),
)
ZED = Host(
    "zed",
    "Zed",
    sections=(("context_servers",),),
    user_files=("{zed}/zed/settings.json",),
    project_files=(".zed/settings.json",),
)
OPENCODE = Host(
    "opencode",
    "opencode",
    sections=(("mcp",), ("mcp", "servers")),
    user_files=("{xdg}/opencode/opencode.json", "{xdg}/opencode/opencode.jsonc"),
    project_files=(
        *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        *("opencode.json", "opencode.jsonc"),
    ),
    variables=(rf"\{{env:(?P<variable>{_NAME})\}}", r"\{file:(?P<file>[^}]+)\}"),
    if_unset="empty",
    env_key="environment",
)
HOSTS = (
    CLAUDE_DESKTOP,
    CLAUDE_CODE,
    CURSOR,
    VS_CODE,
    CODEX,
    GEMINI,
    QWEN,
    COPILOT,
    WINDSURF,
    ZED,
    OPENCODE,
)

# A file with `mcpServers` whose name gives no host away.
UNKNOWN = Host("imported", "the host", variables=(*_EDITOR, _FILE, _CLAUDE, _BRACED))


def named(word: str) -> Host | None:
    """By its name, or by its title as in `gemini-cli`."""
    spelling = word.lower().replace(" ", "-")
    for host in HOSTS:
        if spelling in (host.name, host.title.lower().replace(" ", "-"), *host.aliases):
            return host
    return None
