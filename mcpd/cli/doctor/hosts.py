"""Checks the hosts' entries against the servers that were imported from them."""

import shlex
from collections.abc import Collection, Iterator

from mcpd.cli.doctor.findings import Finding
from mcpd.config import folders, loader
from mcpd.hosts.formats import sources
from mcpd.hosts.formats.sources import Entry
from mcpd.hosts.importer import reimport, rewrites
from mcpd.hosts.translate.entries import connected_to


def check_imports(saved: dict[str, loader.Saved]) -> Iterator[Finding]:
    """An import of an earlier release may run in the wrong directory, or lack variables."""
    if not saved:
        return
    rewritten = rewrites.rewritten_entries(folders.state_folder())
    entries = [entry for users in rewritten.values() for entry in users]
    entries += [entry for source in sources.present() for entry in source.entries()]
    for name, due in reimport.overdue(saved, entries).items():
        text = f"{name} does not get its host's directory and variables as it would directly"
        if due:
            yield Finding("import", text, "; ".join(dict.fromkeys(map(_import_again, due))))
        else:
            text = f"{name} was imported by an earlier release, and may lack its host's variables"
            yield Finding("import", text, advice="mcpd import FILE, with the file that it is from")


def _import_again(entry: Entry) -> str:
    command = f"{rewrites.import_command(entry)} {shlex.quote(f'--only={entry.name}')}"
    return f"{command} --rewrite" if connected_to(entry.value) else command


def check_rewritten_entries(servers: Collection[str]) -> Iterator[Finding]:
    for name, entries in rewrites.rewritten_entries(folders.state_folder()).items():
        for entry in entries if name not in servers else ():
            text = f"the entry {entry.name} in {entry.file} needs the server {name}, which is gone"
            undo = f"{rewrites.import_command(entry)} --undo"
            yield Finding("host", text, f"delete that entry, or give it its command back: {undo}")
