"""What a server's settings refer to outside themselves: a directory, paths in it, and variables."""

import glob
import os
from collections.abc import Iterator

from mcpd.config.settings import Settings
from mcpd.config.variables import is_relative, names_in, without_escapes

_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")


def relative_words(settings: Settings) -> Iterator[str]:
    """The words of the command, and the values of its options, that could be relative paths."""
    words = list(settings.argv)
    if words and "/" not in words[0]:
        del words[0]  # Such a program is looked up on PATH.
    words += [root for root in settings.roots if not root.startswith("file://")]
    if grants := settings.grants:
        words += [*grants.read, *grants.write]
    for word in words:
        if word.startswith("-"):
            word = word.partition("=")[2]
        if word and is_relative(word):
            yield word


def names_relative_path(settings: Settings) -> bool:
    """Whether the command cannot well be run in another directory than that of the settings.

    This never decides who shares a process. It only keeps mcpd from starting the command somewhere
    where no client has asked for it.
    """
    if any(map(is_relative, settings.env_file)):
        return True
    directory = directory_of(settings)
    for word in relative_words(settings):
        is_script = word.endswith(_SCRIPT_ENDINGS) and "://" not in word
        if is_script or word.partition("/")[0] in (".", ".."):
            return True
        if os.path.exists(os.path.join(directory, word)):
            return True
    return False


def other_file(first: Settings, second: Settings) -> str | None:
    """A word of the one command that is a different file in the two directories, if any."""
    for word in relative_words(first):
        paths = {
            os.path.realpath(os.path.join(directory_of(each), word)) for each in (first, second)
        }
        if len(paths) > 1 and any(map(os.path.exists, paths)):
            return word
    return None


def directory_of(settings: Settings) -> str:
    """Where the settings say to run, as far as that is known without the variables."""
    written = os.path.expanduser(without_escapes(settings.cwd))
    return os.path.normpath(os.path.join(os.path.expanduser("~"), written))


def has_directory(settings: Settings) -> bool:
    """A remote server has none, unless its keys come from a file or a command there."""
    return (
        not settings.url or bool(settings.env_command) or any(map(is_relative, settings.env_file))
    )


def is_same_command(first: Settings, second: Settings) -> bool:
    return (first.argv, first.url, first.headers) == (second.argv, second.url, second.headers)


def variables_used(settings: Settings) -> set[str]:
    """The names that the settings read from the environment."""
    before_env = [settings.cwd, *settings.env_file, *settings.env.values()]
    after_env = [
        *settings.argv,
        settings.url,
        *settings.roots,
        *settings.headers.values(),
        *map(str, settings.oauth.values()),
    ]
    if grants := settings.grants:
        after_env += [*grants.read, *grants.write]
    # What `env` sets hides the environment's value from the keys that are expanded after it.
    names = names_in(*before_env) | names_in(*after_env).difference(settings.env)
    return names.union(name for name in settings.pass_env if not glob.has_magic(name))
