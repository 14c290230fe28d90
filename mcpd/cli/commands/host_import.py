"""`import`: saves the servers of an MCP host's config, and points the host at them."""

import shlex

from mcpd.cli import TIMEOUT, Arguments, Command, Option, output
from mcpd.cli.servers.removal import undo_rewrites
from mcpd.cli.ui.tables import print_table
from mcpd.client.connection import Connection
from mcpd.config import folders
from mcpd.config.settings import Settings
from mcpd.hosts.formats import known, sources
from mcpd.hosts.formats.sources import Entry, Source
from mcpd.hosts.importer import rewrites
from mcpd.hosts.importer.importer import Importer, Options, Outcome
from mcpd.hosts.translate.connect_entry import Target
from mcpd.hosts.translate.entries import connected_to
from mcpd.hosts.translate.translation import Translation
from mcpd.wire.errors import EXIT_USAGE, McpdError, suggest

_SHARE_MODES = ("auto", "all", "cwd", "none")
_MAX_STDERR_LINES = 10
_BROWSERS = ("playwright", "puppeteer", "chrome-devtools")

# The key holds for all of Codex's servers, so it is for the user to set.
_CODEX_WAIT = "mcp_optional_startup_grace_ms"


def run(arguments: Arguments) -> int:
    flags = list(filter(arguments.has, ("--undo", "--rewrite", "--share", "--only", "--remote")))
    share = arguments.get("--share")
    if share not in (None, *_SHARE_MODES):
        raise McpdError(f"--share takes all, cwd or none, or the default auto, not '{share}'")
    for flag in ("--rewrite", "--share", "--only"):
        if "--undo" in flags and flag in flags:
            raise McpdError(f"--undo does not go with {flag}")
    if "--undo" in flags:
        return _undo(sources.find(arguments.words[0]) if arguments.words else None)
    if arguments.words:
        _import(sources.find(arguments.words[0]), arguments)
    elif flags in ([], ["--remote"]):
        _list(arguments.has("--remote"))
    else:
        raise McpdError(f"{flags[0]} needs a FILE or a CLIENT; `mcpd import` lists them")
    return 0


def _list(takes_remote: bool) -> None:
    rows: list[list[object]] = []
    for source in sources.present(lambda error: output.complain(str(error))):
        names = ", ".join(_listed(entry, takes_remote) for entry in source.entries())
        if names:
            rows.append([source.host.name, source.document.path, names])
    if rows:
        print_table(["CLIENT", "FILE", "SERVERS"], rows)
        output.note(
            "To save a host's servers and have the host use them through mcpd, run: "
            f"mcpd import {rows[0][0]} --rewrite"
        )
    else:
        output.note("No host's config has servers. For another file, run: mcpd import FILE")


def _listed(entry: Entry, takes_remote: bool) -> str:
    try:
        Translation(entry, takes_remote=takes_remote)
    except McpdError:
        return f"{entry.name} (would be skipped)"
    return f"{entry.name} (through mcpd)" if connected_to(entry.value) else entry.name


def _import(found: list[Source], arguments: Arguments) -> None:
    only = arguments.all("--only")
    _check_entries(found, only)
    options = Options(
        arguments.get("--share"), arguments.has("--remote"), arguments.has("--rewrite")
    )
    daemon = Connection.existing()
    running = set()
    if daemon:
        running = {server["name"] for server in daemon.ask("servers/list", cwd=None)["servers"]}
    importer = Importer(folders.config_folder(), running, options)
    by_source = []
    for source in found:
        originals = rewrites.originals(source, folders.state_folder())
        chosen = [entry for entry in source.entries() if not only or entry.name in only]
        by_source.append([importer.take(entry, originals.get(entry.keys)) for entry in chosen])
    outcomes = [outcome for group in by_source for outcome in group]
    _report(outcomes, importer)
    try:
        if options.rewrite:
            for source, group in zip(found, by_source, strict=True):
                _rewrite(source, group)
    finally:
        names = {outcome.server for outcome in outcomes if outcome.server}
        if daemon and (importer.has_changed_settings or names - running):
            _reload(daemon)
    _suggest_next_step(outcomes, arguments)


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
    rows: list[list[object]] = []
    advice = []
    for outcome in outcomes:
        details = list(outcome.details)
        if outcome.server:
            settings = importer.servers[outcome.server].settings
            details.append(_where_it_runs(settings))
            if outcome.result == "saved":
                advice += _advice(outcome, settings)
        rows.append([outcome.entry.name, outcome.server, f"{outcome.result}: {'; '.join(details)}"])
    print_table(["ENTRY", "SERVER", "RESULT"], rows)
    for line in advice:
        output.note(line)


def _where_it_runs(settings: Settings) -> str:
    if settings.url:
        return "runs remotely"
    if settings.share == "cwd" or (settings.share != "all" and not settings.cwd):
        place = "runs in its host's directory"
    elif settings.cwd in ("", "~"):
        place = "runs in your home directory"
    else:
        place = f"runs in {settings.cwd}"
    if settings.share == "all":
        return f"{place}, as one process for all clients"
    if settings.share == "none":
        return f"{place}, with a process for each client"
    return place


def _advice(outcome: Outcome, settings: Settings) -> list[str]:
    name, lines = outcome.server, []
    if outcome.needs and not settings.env_file:
        lines.append(
            f"{name} takes {', '.join(outcome.needs)} from its client. For clients such as cron, "
            f"write NAME=VALUE lines into a file, and run: mcpd set {name} env_file=FILE"
        )
    is_browser = any(browser in word for word in settings.argv for browser in _BROWSERS)
    if is_browser and settings.share == "auto":
        lines.append(
            f"Windows of one host in one project will share the browser of {name}. "
            f"To give each its own, run: mcpd set {name} share=none"
        )
    return lines


def _suggest_next_step(outcomes: list[Outcome], arguments: Arguments) -> None:
    saved = [outcome for outcome in outcomes if outcome.result == "saved"]
    if not saved:
        return
    output.note(f"To see a server's tools, run: mcpd tools {saved[0].server}")
    if arguments.has("--rewrite"):
        output.note("To start mcpd at every login, run: mcpd service install")
    elif saved[0].entry.file.is_file():
        only = [f"--only={name}" for name in arguments.all("--only")]
        remote = ["--remote"] if arguments.has("--remote") else []
        command = shlex.join(["mcpd", "import", *arguments.words, *only, *remote, "--rewrite"])
        output.note(f"To have {saved[0].entry.host.title} use them through mcpd, run: {command}")


def _reload(daemon: Connection) -> None:
    for name, reason in daemon.ask("config/reload")["failed"].items():
        status = daemon.ask("servers/status", name=name, cwd=None)
        stderr = status["last_stderr"][-_MAX_STDERR_LINES:]
        lines = [f"{name} is saved, but {reason}"]
        lines += [f"  {line}" for line in stderr if line not in reason]
        output.complain("\n".join(lines))


def _rewrite(source: Source, outcomes: list[Outcome]) -> None:
    targets = {
        outcome.entry.keys: Target(outcome.server, outcome.needs)
        for outcome in outcomes
        if outcome.server
    }
    path = source.document.path
    if targets and rewrites.is_committed(source):
        output.note(
            f"{path} stays as it is: git tracks it, and a rewrite would hold this machine's paths."
        )
        if path.name == ".mcp.json":
            output.note("To give each checkout its own servers from that file, run: mcpd trust")
        return
    backup = rewrites.rewrite(source, targets, folders.state_folder())
    if backup:
        output.note(f"Rewrote {path}; restart {source.host.title} to use mcpd.")
        output.note(f"The backup is {backup}; `mcpd import --undo` takes the change back.")
        if source.project:
            output.note("The file now holds this machine's paths, so do not commit it.")
        elif source.host is known.CODEX and _CODEX_WAIT not in source.document.data:
            output.note(
                "Codex waits one second for its servers, and a first start through mcpd can take "
                f"longer. To have it wait, put this at the top of that file: {_CODEX_WAIT} = 3000"
            )


def _undo(found: list[Source] | None) -> int:
    """Without `found`, every rewrite is taken back."""
    state = folders.state_folder()
    if found is None:
        records, files = rewrites.records(state), "a host's config"
    else:
        own = (rewrites.record_of(source.document.path, state) for source in found)
        records = [record for record in own if record.exists()]
        files = " or ".join(str(source.document.path) for source in found)
    if not records:
        raise McpdError(f"nothing to undo: this mcpd has no record of rewriting {files}")
    has_worked = undo_rewrites(records)
    output.note("The saved servers stay; `mcpd rm NAME` removes one.")
    return 0 if has_worked else EXIT_USAGE


COMMANDS = {
    "import": Command(
        run,
        "[FILE|CLIENT]",
        "take over the servers of an MCP host, such as Cursor or Codex",
        "mcpd import cursor --rewrite",
        (
            Option("--rewrite", "also point the host at `mcpd connect`, keeping a backup"),
            Option("--undo", "take --rewrite back, keeping later edits; alone, for every host"),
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
