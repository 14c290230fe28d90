"""One server's settings: a table of keys in, frozen values out, every error named."""

import json
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, get_args

import msgspec

from mcpd.config import remote
from mcpd.config.sandbox import Grants, check_sandbox
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError, suggest
from mcpd.wire.protocol import LEGACY_REVISIONS, MODERN_REVISION
from mcpd.wire.units import parse_duration, parse_size

Table = dict[str, Any]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Strings still hold their `${VAR}` and `~`: those are expanded at each start."""

    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    url: str = ""
    headers: dict[str, str] = {}
    oauth: dict[str, Any] = {}  # The keys are those of `remote.OAuth`.
    cwd: str = ""  # Unset, it is the home folder, or the client's where `share` says so.
    env: dict[str, str] = {}
    env_file: tuple[str, ...] = ()
    env_command: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    ignore_env: tuple[str, ...] = ()
    entry_env: tuple[str, ...] = ()
    autostart: bool = True
    idle_timeout: float = 0
    restart: bool = True
    restart_on: tuple[str, ...] = ()
    start_timeout: float = 60
    timeout: float = 600
    probe_interval: float = 60
    protocol: str = "auto"
    client_capabilities: dict[str, dict[str, Any]] = msgspec.field(
        default_factory=lambda: {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
    )
    forward_cancel: bool = True
    share: Literal["all", "auto", "cwd", "none"] = "all"
    max_processes: Annotated[int, msgspec.Meta(ge=1)] = 64
    serialize: bool = False
    roots: tuple[str, ...] = ()
    allow_tools: tuple[str, ...] = ("*",)
    deny_tools: tuple[str, ...] = ()
    pin: bool = False
    record: bool = False
    max_request: int = 10_000_000
    max_reply: int = 64 << 20
    capture_size: int = 16 << 20
    max_memory: int = 0
    sandbox: bool | dict[str, tuple[str, ...]] = False  # If set, the keys are those of `Grants`.

    @property
    def argv(self) -> tuple[str, ...]:
        return self.command + self.args

    @property
    def grants(self) -> Grants | None:
        """What the server's sandbox lets through, if it has one."""
        return Grants(**self.sandbox) if isinstance(self.sandbox, dict) else None

    @property
    def may_sleep(self) -> bool:
        return bool(self.idle_timeout) or not self.autostart


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_DURATIONS = ("idle_timeout", "start_timeout", "timeout", "probe_interval")
_SIZES = ("max_request", "max_reply", "capture_size", "max_memory")
_ONE_OR_MANY = (
    "command",
    "env_file",
    "pass_env",
    "ignore_env",
    "entry_env",
    "restart_on",
    "roots",
    "allow_tools",
    "deny_tools",
)
_MERGED = ("env", "env_command")
_TABLES_OF_TEXTS = (*_MERGED, "headers", "oauth.params")
_REMOTE = ("url", "headers", "oauth")
_OAUTH_TEXTS = ("client_id", "client_secret", "client_metadata_url", "issuer", "redirect_uri")
_CHOICES = {
    "protocol": ("auto", *LEGACY_REVISIONS, MODERN_REVISION),
    "share": get_args(_TYPES["share"]),
}


class _Written(float):
    """A number that keeps its spelling: as an argument, 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def parse_toml(text: str, parse_float: Callable[[str], object] = _Written) -> Table:
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except tomllib.TOMLDecodeError as error:
        cause = _explain(str(error), text)
    except ValueError:
        cause = "a number has too many digits"
    except RecursionError:
        cause = "nested too deeply"
    raise McpdError(f"invalid TOML: {cause}")


def _explain(cause: str, text: str) -> str:
    """Adds what the parser leaves out: the last line's number, or a character that deceives."""
    if place := re.search(r"line (\d+), column (\d+)\)$", cause):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f"{cause}: there is a {unicodedata.name(found, ascii(found)).lower()}"
    last_line = text.rstrip().count("\n") + 1
    return cause.replace("at end of document", f"at the end, line {last_line}")


def _text(value: object) -> object:
    """People write `PORT = 8080` and `DEBUG = true`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) or type(value) is date else value


def _texts(value: object) -> object:
    if isinstance(value, dict):
        return {name: _text(item) for name, item in value.items()}
    return list(map(_text, value)) if isinstance(value, list) else value


def _plain_json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise McpdError("holds a value that JSON cannot express") from None


def _check(key: str, value: Any) -> object:
    amount = str(float(value) if isinstance(value, float) else value)
    if key in _DURATIONS:
        return parse_duration(amount)
    if key in _SIZES:
        if not (size := parse_size(amount)) and key not in ("capture_size", "max_memory"):
            raise McpdError("must be more than 0")
        return size
    if key == "sandbox":
        return check_sandbox(value)
    if key == "client_capabilities":
        value = _plain_json(value)
    if key in _CHOICES:
        if str(value) not in _CHOICES[key]:  # str, since TOML reads a bare revision as a date
            raise McpdError(f"must be one of {', '.join(_CHOICES[key])}, not '{value}'")
        return str(value)
    if key in _ONE_OR_MANY and isinstance(value, str):
        value = [value]
    if key in ("command", "args", *_TABLES_OF_TEXTS):
        value = _texts(value)
    if key in _MERGED and isinstance(value, dict):
        for name in value:
            if not name or "=" in name:
                raise McpdError(f"'{name.partition('=')[0]}=...' is no variable name")
    if key == "oauth" and isinstance(value, dict):
        texts = {name: _text(item) for name, item in value.items() if name in _OAUTH_TEXTS}
        if "params" in value:
            texts["params"] = _texts(value["params"])
        return remote.check_oauth(value | texts)
    checked = msgspec.convert(value, _TYPES[key])
    if key == "headers":
        remote.check_headers(checked)
    if key == "url" and "${" not in checked:  # With variables, it is checked at each start.
        remote.check_url(checked)
    holds_patterns = key in ("allow_tools", "deny_tools", "restart_on", "ignore_env")
    if holds_patterns and any("," in pattern for pattern in checked):
        raise McpdError('several patterns make a list, like ["a", "b"]')
    if key == "restart_on":
        for pattern in checked:
            if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
                raise McpdError(f"'{pattern}' must be relative to the server's cwd, and inside it")
    if "\\u0000" in jsontext.dumps(checked).replace("\\\\", ""):
        raise McpdError("holds a NUL character")
    return checked


def check_table(table: object, place: str) -> Table:
    """The table with its values in their final form. `place` leads each error message."""
    if not isinstance(table, Mapping):
        raise McpdError(f"{place.rstrip('.')}: must be a table of settings")
    checked = {}
    for key, value in table.items():
        if key not in _TYPES:
            hint = suggest(key, list(_TYPES))
            if isinstance(value, dict) and ("command" in value or "url" in value):
                name = f"{place.rpartition('servers.')[2]}{key}"
                hint = f'; a name with a dot needs quotes: "{name}"'
            raise McpdError(f"{place}{key}: unknown key{hint}")
        try:
            checked[key] = _check(key, value)
        except (McpdError, msgspec.ValidationError, TypeError) as error:
            cause = re.sub(r" - at `.*`", " inside it", str(error))
            cause = cause.replace("`object`", "table").replace("`", "")
            raise McpdError(f"{place}{key}: {cause[0].lower()}{cause[1:]}") from None
    return checked


def settle(table: object, defaults: Table, place: str = "") -> Settings:
    own = check_table(table, place)
    merged = {key: defaults.get(key, {}) | own.get(key, {}) for key in _MERGED}
    for name in own.get("env", {}).keys() - own.get("env_command", {}).keys():
        merged["env_command"].pop(name, None)  # a server's own value beats a default command
    settings = Settings(**(_applicable(defaults, own) | own | merged))
    if settings.url:
        if settings.argv:
            raise McpdError(f"{place}url: a server has a command or a url, never both")
        if settings.sandbox:
            raise McpdError(f"{place}sandbox: is for a server with a command")
        return settings
    for key in _REMOTE:
        if key in own:
            raise McpdError(f"{place}{key}: is for a server with a url")
    if not settings.command or not settings.command[0]:
        raise McpdError(f"{place}command: is missing")
    return settings


def _applicable(defaults: Table, own: Table) -> Table:
    """A remote server takes no default command, and a local one no default url."""
    foreign: tuple[str, ...] = ()
    if own.get("url"):
        foreign = ("command", "args", "sandbox")
    elif own.get("command"):
        foreign = _REMOTE
    return {key: value for key, value in defaults.items() if key not in foreign}


def _split_key(key: str) -> list[str]:
    """`a.b.c` in parts. The name of a variable, a header or a parameter may have dots itself."""
    for table in _TABLES_OF_TEXTS:
        if key.startswith(f"{table}."):
            return [*table.split("."), key.removeprefix(f"{table}.")]
    return key.split(".")


def assign(table: Table, assignment: str) -> None:
    """Applies `KEY=VALUE` or `KEY.PART=VALUE`. The value is TOML or JSON, or else plain text."""
    key, separator, text = assignment.partition("=")
    if not separator:
        raise McpdError(f"a setting is written KEY=VALUE, not '{key}'")
    key = key.strip()
    *parents, name = _split_key(key)
    value: object
    if key in ("cwd", "protocol", "url") or (parents == ["oauth"] and name in _OAUTH_TEXTS):
        value = _read_value(text) if text[:1] in ("'", '"') else text
    elif ".".join(parents) in _TABLES_OF_TEXTS:
        value = text
    else:
        value = _read_value(text)
    if key in _MERGED and isinstance(value, dict) and isinstance(table.get(key), dict):
        value = table[key] | value
    for parent in parents:
        inner = table.get(parent)
        table[parent] = dict(inner) if isinstance(inner, dict) else {}
        table = table[parent]
    table[name] = value


def unassign(table: Table, key: str) -> None:
    """Takes `KEY` or `KEY.PART` out, if it is there."""
    *parents, name = parts = _split_key(key)
    if parts[0] not in _TYPES:
        raise McpdError(f"{parts[0]}: unknown key{suggest(parts[0], list(_TYPES))}")
    for parent in parents:
        if not isinstance(table.get(parent), dict):
            return
        table = table[parent]
    table.pop(name, None)


def _read_value(text: str) -> object:
    try:
        value = parse_toml(f"value = {text}")["value"]
    except McpdError:
        try:
            value = jsontext.loads(text)
        except ValueError:
            if text.startswith(("[", "{")):
                raise McpdError(
                    "a list or table is TOML or JSON, and needs the shell's quotes: "
                    """'KEY=["a","b"]'"""
                ) from None
            return text
    return text if isinstance(value, float) and not math.isfinite(value) else value
