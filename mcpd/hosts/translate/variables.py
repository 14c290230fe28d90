"""A host's variables, rewritten as mcpd's."""

import os
import re
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mcpd.config.variables import literal
from mcpd.hosts.formats.known import IfUnset
from mcpd.hosts.formats.sources import Entry
from mcpd.wire.errors import McpdError

CLAUDE_PROJECT_DIR = "CLAUDE_PROJECT_DIR"


class Variable(NamedTuple):
    name: str
    default: str | None
    reference: str | None = None  # What the host replaces with this variable's value.


# A value is a row of parts. A path stands for that file's text.
Part = str | Variable | Path


def callers_path() -> str:
    return os.environ.get("PATH", os.defpath)


def split(text: str, entry: Entry, if_unset: IfUnset, path: str | None) -> list[Part]:
    """Takes a value apart. What the host does not expand is plain text, as is a given `path`."""
    patterns = [re.compile(pattern, re.ASCII) for pattern in entry.host.variables]
    matches: list[re.Match[str]] = []
    for pattern in patterns:
        # Past the last closing brace, each opening one would cost a search to the end.
        end = text.rfind("}") + 1 if pattern.pattern.endswith(r"\}") else len(text)
        matches += pattern.finditer(text, 0, end)
    parts: list[Part] = []
    done = 0
    # The sort is stable, so at the same place the host's earlier pattern wins.
    for match in sorted(matches, key=re.Match.start):
        if match.start() >= done:
            parts += text[done : match.start()], _meaning(match, entry, if_unset, path)
            done = match.end()
    return [part for part in (*parts, text[done:]) if part != ""]


def _meaning(match: re.Match[str], entry: Entry, if_unset: IfUnset, path: str | None) -> Part:
    groups = match.groupdict()
    if "unknowable" in groups:
        raise McpdError(
            f"only {entry.host.title} can fill in {match[0]}; put ${{env:NAME}} in its place"
        )
    if "file" in groups:
        return entry.file.parent / os.path.expanduser(groups["file"])
    if "builtin" in groups:
        return _builtin(groups["builtin"], entry)
    name, default = groups["variable"], groups.get("default")
    if name == "PATH" and path is not None:
        return path
    if default is None:
        defaults = {"error": None, "empty": "", "as written": match[0]}
        return Variable(name, defaults[if_unset], match[0])
    if "${" in default:
        raise McpdError(f"the default of {name} holds another variable")
    return Variable(name, default, f"${{{name}:-}}")


def _builtin(name: str, entry: Entry) -> Part:
    if name in ("userHome", "~"):
        return str(Path.home())
    if name in ("pathSeparator", "/"):
        return "/"
    if entry.project:
        return entry.project.name if name.endswith("Basename") else str(entry.project)
    if name == CLAUDE_PROJECT_DIR:
        return Variable(name, ".")  # Claude Code sets it for each command that it starts.
    raise McpdError(f"${{{name}}} differs for each project; move it to a project's file")


def as_setting(parts: list[Part]) -> str:
    """The value as mcpd's config writes it."""
    setting = ""
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
        if is_text:
            setting += literal("".join(map(str, run)))
            continue
        for part in run:
            if not isinstance(part, Variable):
                raise McpdError("mcpd can put a file's text into env, but not into a command line")
            if setting.endswith("$"):  # A final $ would escape the variable.
                setting = setting[:-1] + "${MCPD_DOLLAR:-$}"
            default = "" if part.default is None else f":-{literal(part.default)}"
            setting += f"${{{part.name}{default}}}"
    return setting


def as_command(parts: list[Part]) -> str:
    """A shell command that prints the value, for `env_command`. Hosts trim a file's text."""
    steps, words = [], []
    for number, part in enumerate(parts):
        if isinstance(part, Path):
            steps.append(f"part{number}=$(tr -d '\\r' < {shlex.quote(str(part))})")
            words.append(f'"$part{number}"')
        elif isinstance(part, Variable):
            fallback = "?" if part.default is None else f":-{shlex.quote(part.default)}"
            steps.append(f"part{number}=${{{part.name}{fallback}}}")
            words.append(f'"$part{number}"')
        else:
            words.append(shlex.quote(part))
    return " && ".join([*steps, f"printf %s {' '.join(words)}"])
