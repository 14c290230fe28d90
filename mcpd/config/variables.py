"""`${NAME}` and `${NAME:-default}` in a setting. `$${` stands for a plain `${`."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from mcpd.wire.errors import McpdError

_OPENING = r"\$\$\{|\$\{([A-Za-z_]\w*)"
# A default may hold variables of its own, one level deep.
_VARIABLE = re.compile(_OPENING + r"(?::-((?:\$\{[^}]*\}|[^}])*+))?\}")


class UnsetVariable(McpdError):
    pass


def literal(text: str) -> str:
    """`text` as a setting that expands to itself."""
    return text.replace("${", "$${")


def without_escapes(setting: str) -> str:
    """Undoes `literal`, and expands no variable."""
    return setting.replace("$${", "${")


def names_in(*settings: str) -> set[str]:
    """The variables that these settings read, also in their defaults."""
    return {name for text in settings for name in re.findall(_OPENING, text) if name}


def filled(setting: str, name: str, value: str) -> str:
    """The setting with this one variable expanded."""
    return _VARIABLE.sub(lambda match: literal(value) if match[1] == name else match[0], setting)


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A setting, or a table of them, with every text in it changed."""
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(each_text(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def is_relative(path: str) -> bool:
    """Whether a path is known to be relative before it is expanded."""
    return not path.startswith(("/", "~", "${"))


def expand(text: str, variables: Mapping[str, str], key: str) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if name not in variables and default is None:
            raise UnsetVariable(
                f"{key} needs the variable {name}, which is not set and has no default"
            )
        if re.search(r"\$\{[^}]*\$\{", default or ""):
            raise McpdError(f"{key}: the default of {name} nests variables too deeply")
        return variables.get(name) or expand(default or "", variables, key)

    return _VARIABLE.sub(value, text)


def expand_path(text: str, variables: Mapping[str, str], key: str) -> str:
    return os.path.expanduser(expand(text, variables, key))
