"""`import`: saves the servers of an MCP host's config, and points the host at them."""

from __future__ import annotations

import os

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command, Option
from mcpd.cli.ui.tables import print_table
from mcpd.client.connection import Connection
from mcpd.wire.errors import McpdError, suggest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcpd.hosts.formats.sources import Entry, Source
    from mcpd.hosts.importer.importer import Importer, Outcome

_SHARE_MODES = ("auto", "all", "cwd", "none")
_MAX_STDERR_LINES = 10
_SHARING_NOTE = (
    "Clients whose roots differ get processes of their own too. A browser wants --share none, and\n"
    "a server that uses its directory without naming it in its command wants --share cwd."
)


def run(arguments: Arguments) -> None:
    flags = ["--undo", "--rewrite", "--share", "--only", "--remote"]
    flags = [flag for flag in flags if arguments.has(flag)]
    share = arguments.get("--share")
    if share not in (None, *_SHARE_MODES):
        raise McpdError(f"--share takes all, cwd or none, or the default auto, not '{share}'")
    for flag in ("--rewrite", "--share", "--only"):
        if "--undo" in flags and flag in flags:
            raise McpdError(f"--undo does not go with {flag}")
    if not arguments.words:
        if flags not in ([], ["--remote"]):
            raise McpdError(f"{flags[0]} needs a FILE or a CLIENT; `mcpd import` lists them")
        return _list(arguments.has("--remote"))
    from mcpd.hosts.formats import sources

    found = sources.find(arguments.words[0])
    if "--undo" in flags:
        return _undo(found)
    return _import(found, arguments)


def _list(takes_remote: bool) -> None:
    from mcpd.hosts.formats import known, sources
    from mcpd.hosts.formats.document import Document

    rows: list[list[object]] = []
    for host in known.HOSTS:
        for path, project in sources.places(host).items():
            if not os.path.lexists(path):
                continue
            try:
                entries = sources.Source(host, Document(path), project).entries()
            except McpdError as error:
                output.complain(str(error))
                continue
            if entries:
                names = ", ".join(_listed(entry, takes_remote) for entry in entries)
                rows.append([host.name, path, names])
    if rows:
        print_table(["CLIENT", "FILE", "SERVERS"], rows)
        output.note("To save a host's servers, run: mcpd import CLIENT")
    else:
        output.note("No host's config has servers. For another file, run: mcpd import FILE")


def _listed(entry: Entry, takes_remote: bool) -> str:
    from mcpd.hosts.translate.entries import connected_to
    from mcpd.hosts.translate.translation import Translation

    try:
        Translation(entry, takes_remote=takes_remote)
    except McpdError:
        return f"{entry.name} (would be skipped)"
    return f"{entry.name} (through mcpd)" if connected_to(entry.value) else entry.name


def _import(found: list[Source], arguments: Arguments) -> None:
    from mcpd.config import folders
    from mcpd.hosts.importer import rewrites
    from mcpd.hosts.importer.importer import Importer, Options

    only = arguments.all("--only")
    _check_entries(found, only)
    options = Options(
        arguments.get("--share"), arguments.has("--remote"), arguments.has("--rewrite")
    )
    daemon = Connection.existing()
    running = set()
    if daemon:
        running = {server["name"] for server in daemon.ask("servers/list")["servers"]}
    importer = Importer(folders.config_folder(), running, options)
    by_source = []
    for source in found:
        originals = rewrites.originals(source, folders.state_folder())
        chosen = [entry for entry in source.entries() if not only or entry.name in only]
        by_source.append([importer.take(entry, originals.get(entry.keys)) for entry in chosen])
    outcomes = [outcome for group in by_source for outcome in group]
    _report(outcomes, importer)
    if not options.share and any(outcome.result == "saved" for outcome in outcomes):
        output.note(_SHARING_NOTE)
    try:
        if options.rewrite:
            for source, group in zip(found, by_source, strict=True):
                _rewrite(source, group)
    finally:
        names = {outcome.server for outcome in outcomes if outcome.server}
        if daemon and (importer.has_changed_settings or names - running):
            _reload(daemon)


def _check_entries(found: list[Source], only: list[str]) -> None:
    names = [entry.name for source in found for entry in source.entries()]
    files = " or ".join(str(source.document.path) for source in found)
    if not names:
        sections = " or ".join(".".join(keys) for keys in found[0].host.sections)
        raise McpdError(f"no MCP servers in {files}: nothing is under {sections}")
    for name in only:
        if name not in names:
            raise McpdError(f"no entry '{name}' in {files}{suggest(name, names)}")


def _report(outcomes: list[Outcome], importer: Importer) -> None:
    from mcpd.hosts.importer import review

    rows: list[list[object]] = []
    notes = []
    for outcome in outcomes:
        details = list(outcome.details)
        if outcome.server:
            server = importer.servers[outcome.server]
            details.append(review.describe_sharing(server.settings, outcome.needs))
            if outcome.needs and not server.settings.env_file:
                notes.append(
                    f"{outcome.server} takes {', '.join(outcome.needs)} from the daemon's "
                    f"environment where its client has none; or set env_file in {server.file}"
                )
        rows.append([outcome.entry.name, outcome.server, f"{outcome.result}: {'; '.join(details)}"])
    print_table(["ENTRY", "SERVER", "RESULT"], rows)
    for note in dict.fromkeys(notes):
        output.note(note)


def _reload(daemon: Connection) -> None:
    for name, reason in daemon.ask("config/reload")["failed"].items():
        stderr = daemon.ask("servers/status", name=name)["last_stderr"][-_MAX_STDERR_LINES:]
        lines = [f"{name} is saved, but {reason}"]
        lines += [f"  {line}" for line in stderr if line not in reason]
        output.complain("\n".join(lines))


def _rewrite(source: Source, outcomes: list[Outcome]) -> None:
    from mcpd.config import folders
    from mcpd.hosts.importer import rewrites
    from mcpd.hosts.translate.connect_entry import Target

    targets = {
        outcome.entry.keys: Target(outcome.server, outcome.needs)
        for outcome in outcomes
        if outcome.server
    }
    backup = rewrites.rewrite(source, targets, folders.state_folder())
    if backup:
        output.note(f"Rewrote {source.document.path}; restart {source.host.title} to use mcpd.")
        output.note(f"The backup is {backup}; --undo takes the change back.")


def _undo(found: list[Source]) -> None:
    from mcpd.config import folders
    from mcpd.hosts.importer import rewrites

    results = [(source, rewrites.undo(source.document, folders.state_folder())) for source in found]
    if not any(undone for _, undone in results):
        files = " or ".join(str(source.document.path) for source in found)
        raise McpdError(f"nothing to undo: this mcpd has no record of rewriting {files}")
    for source, undone in results:
        if not undone:
            continue
        if undone.restored:
            names = ", ".join(dict.fromkeys(undone.restored))
            output.note(f"Restored {names} in {source.document.path}.")
        for name, backup in undone.left.items():
            output.note(f"{name} was changed or removed since, and stays so; see {backup}")
    output.note("The saved servers stay; `mcpd rm NAME` removes one.")


COMMANDS = {
    "import": Command(
        run,
        "[FILE|CLIENT]",
        "save the servers of an MCP host's config",
        "mcpd import cursor --rewrite",
        (
            Option("--rewrite", "also point the host at `mcpd connect`, keeping a backup"),
            Option("--undo", "take --rewrite back, keeping later edits"),
            Option("--only NAME", "take just this entry; may be repeated"),
            Option("--remote", "take remote entries and mcp-remote commands too"),
            Option("--share MODE", "auto (the default), all, cwd or none"),
            TIMEOUT,
        ),
        "CLIENT is claude-desktop, claude-code, cursor, vscode, codex, gemini, qwen, copilot,\n"
        "windsurf, zed or opencode: that host's files for this user and the current directory.\n"
        "With no argument, it lists what it finds.",
    )
}
