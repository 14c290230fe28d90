"""`completion`. Each shell's script only hands the line back here, so it never goes out of date."""

import os

from mcpd.cli import (
    Arguments,
    Command,
    Option,
    all_commands,
    candidates,
    named_by,
    output,
    read_line,
)
from mcpd.cli.candidates import Candidates, Typed
from mcpd.cli.help import TOPICS
from mcpd.cli.ui import tables
from mcpd.client.connection import SESSION_VARIABLE
from mcpd.wire.errors import McpdError, suggest

# bash and zsh are given what to append to the word, since each has its own idea of where a word
# begins. A space ends a word that is whole.
_SCRIPTS = {
    "bash": r"""_mcpd() {
    local rest
    COMPREPLY=()
    while IFS= read -r rest; do
        COMPREPLY+=("$2$rest")
    done < <(command mcpd completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o nospace -F _mcpd mcpd""",
    "zsh": r"""#compdef mcpd
_mcpd() {
    local line="${words[1,CURRENT-1]} $QIPREFIX$IPREFIX$PREFIX" entry rest
    local -a whole whole_shown open open_shown
    for entry in ${(f)"$(command mcpd completion zsh --line="$line" 2>/dev/null)"}; do
        rest=${entry%%$'\t'*}
        if [[ $rest == *' ' ]]; then
            whole+=("$PREFIX${rest% }") whole_shown+=("${entry#*$'\t'}")
        else
            open+=("$PREFIX$rest") open_shown+=("${entry#*$'\t'}")
        fi
    done
    compadd -Q -l -d whole_shown -a whole
    compadd -Q -l -d open_shown -S '' -a open
    (( compstate[nmatches] ))
}
if [[ $funcstack[1] == _mcpd ]]; then _mcpd "$@"; else compdef _mcpd mcpd; fi""",
    "fish": r"""function __mcpd_complete
    command mcpd completion fish --line=(commandline -cp | string collect) 2>/dev/null
end
complete -c mcpd -e
complete -c mcpd -f -a '(__mcpd_complete)'""",
}
_NAMES_A_NEW_SERVER = ("new", "add", "new-session")
_TAKES_A_GROUP = (
    *("connect", "call", "send", "socket", "serve", "start", "stop", "restart", "wait"),
    *("info", "watch", "tools", "resources", "prompts", "read", "prompt", "check", "diff"),
)


def _commands(earlier: list[str]) -> Candidates:
    """The next word of each command's name that begins with those."""
    found: Candidates = {}
    for name, command in all_commands().items():
        words = name.split()
        if words[:-1] == earlier:
            found[words[-1]] = command.summary
        elif not earlier:
            found[words[0]] = ", ".join(filter(None, [found.get(words[0]), words[1]]))
    return found


def _setting_keys(word: str) -> list[str]:
    from mcpd.config.remote import OAuth
    from mcpd.config.sandbox import Grants
    from mcpd.config.settings import Settings

    for start, table in (("oauth.", OAuth), ("sandbox.", Grants)):
        if word.startswith(start):
            return [start + key for key in table.__struct_fields__]
    return list(Settings.__struct_fields__)


def _is_a_groups_tool(word: str) -> bool:
    return "__" in word and word not in candidates.servers()


def _values(name: str, placeholder: str, positionals: list[str], word: str) -> Candidates:
    match placeholder.strip("[.]"):
        case "@GROUP":
            return candidates.groups()
        case "NAME" if word.startswith("@") and name in _TAKES_A_GROUP:
            return candidates.groups()
        case "NAME" if "__" in word and name in ("call", "tools"):
            return candidates.tools("@all") | candidates.servers()
        case "NAME" if name not in _NAMES_A_NEW_SERVER:
            return candidates.servers()
        case "TOOL" | "ARG" if name == "call" and _is_a_groups_tool(positionals[0]):
            return candidates.tool_arguments("@all", positionals[0], positionals[1:], word)
        case "TOOL":
            return candidates.tools(positionals[0])
        case "ARG" if name == "call":
            return candidates.tool_arguments(positionals[0], positionals[1], positionals[2:], word)
        case "PROMPT":
            return candidates.prompts(positionals[0])
        case "ARG" if name == "prompt":
            server, prompt, *earlier = positionals
            return candidates.prompt_arguments(server, prompt, earlier, word)
        case "URI":
            return candidates.uris(positionals[0])
        case "ID" if name.startswith("job "):
            return candidates.jobs()
        case "JSON" if word.startswith("@"):
            return {f"@{path}": "" for path in candidates.files(word[1:])}
        case "KEY=FILE":
            key, equals, start = word.partition("=")
            return {f"{key}={path}": "" for path in candidates.files(start) if equals}
        case "SHELL":
            return dict.fromkeys(_SCRIPTS, "")
        case "KEY=VALUE":
            return {f"{key}=": "" for key in _setting_keys(word)}
        case "KEY" if name == "set":
            return dict.fromkeys(_setting_keys(word), "")
        case "DIR":
            return candidates.files(word, folders_only=True)
        case kind if "FILE" in kind:
            return candidates.files(word)
    return {}


def _within(name: str, command: Command, earlier: list[str], word: str) -> Candidates:
    try:
        typed = read_line(name, command, earlier)
    except McpdError:
        return {}
    if label := typed.get("--session"):
        os.environ[SESSION_VARIABLE] = label
    if typed.awaited:
        return _values(name, typed.awaited.value or "", typed.words, word)
    if typed.command:
        return candidates.files(word)
    if typed.takes_options and word.startswith("-"):
        return _options(name, command, typed.words, word)
    places, place = command.positionals, len(typed.words)
    if command.takes_command and not typed.takes_options:
        return candidates.programs(word)
    if command.takes_command and place == len(places):
        return {"--": "the server's command follows"}
    if place >= len(places) and not (places and "..." in places[-1]):
        return {}
    return _values(name, places[min(place, len(places) - 1)], typed.words, word)


def _options(name: str, command: Command, positionals: list[str], word: str) -> Candidates:
    flag, equals, start = word.partition("=")
    if equals and (option := command.option(flag)):
        values = _values(name, option.value or "", positionals, start)
        return {f"{flag}={value}": meaning for value, meaning in values.items()}
    public = {
        flag: option.help
        for option in command.options
        for flag in option.flags
        if not option.help.startswith("private")
    }
    return public | {"--help": "show the options and an example"}


def _complete(earlier: list[str], word: str) -> Candidates:
    if not earlier and word.startswith("-"):
        return {"--help": "list the commands", "--version": "print the version"}
    if earlier == ["help"]:
        return _commands([]) | TOPICS
    if not earlier or earlier[0] == "help":
        return _commands(earlier[1:])
    name, command = named_by(earlier)
    if command:
        return _within(name, command, earlier[name.count(" ") + 1 :], word)
    return _commands(earlier)


def _entry(shell: str, typed: Typed, word: str, meaning: str) -> str:
    if shell == "fish":
        return f"{word}\t{meaning}"
    rest = typed.rest_of(word)
    if not candidates.is_unfinished(word) and not (typed.quote and shell == "bash"):
        rest += " "
    if shell == "bash":
        return rest
    return f"{rest}\t{word}  -- {meaning}" if meaning else f"{rest}\t{word}"


def completion(arguments: Arguments) -> None:
    shell = arguments.words[0]
    if shell not in _SCRIPTS:
        raise McpdError(f"there is no completion for '{shell}'{suggest(shell, list(_SCRIPTS))}")
    if (line := arguments.get("--line")) is None:
        output.line(_SCRIPTS[shell])
        return
    typed = candidates.split(line)
    found = candidates.matching(_complete(typed.words[1:], typed.last), typed.last)
    entries = [_entry(shell, typed, word, tables.cell(meaning)) for word, meaning in found.items()]
    output.write("".join(f"{entry}\n" for entry in entries))


COMMANDS = {
    "completion": Command(
        completion,
        "SHELL",
        "print the completion script for bash, zsh or fish",
        'eval "$(mcpd completion bash)"',
        (Option("--line TEXT", "private: how the script asks what completes TEXT"),),
        'In ~/.bashrc:   eval "$(mcpd completion bash)"\n'
        'In ~/.zshrc:    eval "$(mcpd completion zsh)"    (after compinit)\n'
        "In config.fish: mcpd completion fish | source",
    )
}
