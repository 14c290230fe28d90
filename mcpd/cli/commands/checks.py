"""`check`, `diff` and `doctor`, which look for faults and exit 1 if they find one."""

from pathlib import Path
from typing import Any

from mcpd import inputs
from mcpd.cli import JSON, SESSION, TIMEOUT, Arguments, Command, Option, lists, output, requests
from mcpd.cli.servers.reports import one_server, server_state
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection, caller
from mcpd.schemas import changes
from mcpd.schemas.changes import Change
from mcpd.wire import jsontext, pager
from mcpd.wire.errors import EXIT_ERROR, METHOD_NOT_FOUND, McpdError
from mcpd.wire.protocol import LISTS
from mcpd.wire.text import printable

BYTES_PER_TOKEN = 4  # This estimate is about right for English and JSON, with most models.

Report = dict[str, Any]


def _print_escaped(text: str) -> None:
    """What a server has written must not pass for a line of mcpd's, nor hide in one."""
    output.line_if_read(printable(text))


def _withheld_tools(name: str) -> list[jsontext.Verbatim]:
    """What a pin keeps out of the list is just what the user has to judge."""
    with Connection.open() as connection:
        if connection.ask("daemon/info")["api"] < 3:  # An earlier daemon has no pins.
            return []
        result = connection.ask_text("tools/withheld", {"name": name, **caller()})
    return jsontext.elements(jsontext.member(result, "tools"))


def check(arguments: Arguments) -> int:
    name = arguments.words[0]
    reports = [_examine(server, is_member=server != name) for server in lists.servers_of(name)]
    faults = [f"{each['name']}: {fault}" for each in reports for fault in each["faults"]]
    if arguments.has("--json"):
        output.line_if_read(jsontext.dumps({"servers": reports}))
    else:
        for fault in faults:
            _print_escaped(f"FAULT  {fault}")
        for report in reports:
            for hint in report["hints"]:
                _print_escaped(f"hint   {report['name']}: {hint}")
        _print_costs(reports)
        output.note(f"{len(faults) or 'no'} fault{'s' * (len(faults) != 1)} found")
    return EXIT_ERROR if faults else 0


def _examine(name: str, *, is_member: bool) -> Report:
    report: Report = {"name": name, "faults": [], "hints": [], "costs": {}}
    try:
        with Connection.open() as connection:
            _examine_offer(lists.attach_to_process(connection, name), report)
        _examine_log(name, report)
    except RecursionError:
        report["faults"].append("a list is nested too deeply to be read")
    except McpdError as error:
        if not is_member or error.reason in ("timeout", "daemon_exited"):
            raise
        report["faults"].append(str(error).partition("\n")[0])
    return report


def _examine_offer(connection: Connection, report: Report) -> None:
    from mcpd.cli.servers import offer_faults

    faults = report["faults"]

    def ask(method: str, params: dict[str, object]) -> str:
        page = requests.request(connection, method, params)
        faults.extend(offer_faults.in_page(method, page))
        return page

    handshake = lists.handshake(connection)
    faults += offer_faults.in_handshake(handshake)
    if isinstance(instructions := handshake.get("instructions"), str):
        report["costs"]["instructions"] = _cost([instructions])
    offered = handshake.get("capabilities")
    for method, (capability, key) in LISTS.items():
        if not isinstance(offered, dict) or capability not in offered:
            continue
        try:
            items = pager.list_all(method, ask)
        except McpdError as error:
            if error.reason != "server_error":
                raise
            # Many servers that have resources have no templates, and hosts expect that.
            if key != "resourceTemplates" or f"(error {METHOD_NOT_FOUND}" not in str(error):
                faults.append(f"{method}: {error}")
            continue
        if method == "tools/list":
            items += _withheld_tools(report["name"])
            report["hints"] += offer_faults.doubts(items)
        faults += offer_faults.in_list(method, items)
        report["costs"][key] = _cost([jsontext.dumps(jsontext.loads(item)) for item in items])


def _examine_log(name: str, report: Report) -> None:
    from mcpd.cli.servers import offer_faults
    from mcpd.config import folders

    parts = folders.with_rotated(Path(one_server(name)["log"]))
    log = b"".join(part.read_bytes() for part in parts).decode("utf-8", "replace")
    report["faults"] += offer_faults.in_log(log)


def _cost(texts: list[str]) -> Report:
    size = sum(len(text.encode("utf-8", "replace")) for text in texts)
    return {"count": len(texts), "bytes": size, "tokens": round(size / BYTES_PER_TOKEN)}


def _print_costs(reports: list[Report]) -> None:
    costs = [(each["name"], *entry) for each in reports for entry in each["costs"].items()]
    rows = [[name, kind, *cost.values()] for name, kind, cost in costs if cost["count"]]
    if len(rows) > 1:
        rows.append(["total", None, None, *(sum(row[n] for row in rows) for n in (3, 4))])
    tables.print_table(["SERVER", "LIST", "ENTRIES", "BYTES", "ESTIMATED TOKENS"], rows)


def diff(arguments: Arguments) -> int:
    name, *file = arguments.words
    accept = arguments.has("--accept")
    if accept and (file or arguments.has("--breaking")):
        raise McpdError("--accept takes all the present tools, so it takes no FILE or --breaking")
    if file:
        found = {name: changes.of_tools(_read_tools(file[0]), _present_tools(name))}
    else:
        found = {server: _since_accepted(server, accept) for server in lists.servers_of(name)}
    entries = [(server, change) for server in found for change in found[server]]
    if arguments.has("--json"):
        output.line_if_read(jsontext.dumps([_as_json(*entry) for entry in entries]))
    else:
        for server, change in entries:
            mark = "BREAKING" if change.is_breaking else "changed "
            _print_escaped(f"{mark}  {change}" if server == name else f"{mark}  {server}: {change}")
    breaking = sum(change.is_breaking for _, change in entries)
    summary = f"{len(entries) or 'no'} change{'s' * (len(entries) != 1)}"
    if entries:
        summary += " accepted" if accept else f", {breaking or 'none'} breaking"
    if entries and not accept and not file:
        summary += f"; to accept them: mcpd diff {name} --accept"
    output.note(summary)
    is_fault = breaking if arguments.has("--breaking") else entries
    return EXIT_ERROR if is_fault and not accept else 0


def _as_json(server: str, change: Change) -> dict[str, object]:
    tool, what, is_breaking = change
    return {"server": server, "tool": tool, "what": what, "breaking": is_breaking}


def _since_accepted(name: str, accept: bool) -> list[Change]:
    with Connection.open() as connection:
        server_state(connection, name)
        result = connection.ask("tools/diff", name=name, accept=accept, **caller())
    if result["first"] and not accept:
        output.complain(f"this is the first list of {name}, and it is now the accepted one")
    return [Change(each["tool"], each["what"], each["breaking"]) for each in result["changes"]]


def _present_tools(name: str) -> dict[str, changes.Tool]:
    tools = lists.fetch(name, "tools/list", is_live=True) + _withheld_tools(name)
    return changes.by_name(map(jsontext.loads, tools))


def _read_tools(source: str) -> dict[str, changes.Tool]:
    tools = jsontext.loads(requests.json_value(f"@{source}", "FILE"))
    if not isinstance(tools, list) or len(changes.by_name(tools)) != len(tools):
        raise McpdError(f"{inputs.name_of(source)} is not what `mcpd tools NAME --json` prints")
    return changes.by_name(tools)


def doctor(arguments: Arguments) -> int:
    from mcpd.cli.doctor import examine

    faults = 0
    for subject, text, cure, advice in examine():
        if cure:
            faults += 1
            lines = f"FAULT  {subject}: {text}\n       fix: {cure}"
        elif advice:
            lines = f"hint   {subject}: {text}\n       try: {advice}"
        else:
            lines = f"ok     {subject}: {text}"
        output.line_if_read(output.visible(lines))
    output.note(f"{faults or 'no'} fault{'s' * (faults != 1)} found")
    return EXIT_ERROR if faults else 0


COMMANDS = {
    "check": Command(
        check,
        "NAME",
        "judge a server's handshake and lists as strict hosts do",
        "mcpd check time",
        (JSON, SESSION, TIMEOUT),
        "It finds missing or invalid schemas, repeated names, names that hosts refuse, and noise\n"
        "on stdout. It calls no tool. It also prints what the lists cost a model; for a group,\n"
        "by member. Exit 1 if there is a fault.",
    ),
    "diff": Command(
        diff,
        "NAME [FILE]",
        "show what has changed in a server's tools",
        "mcpd diff time --accept",
        (
            Option("--breaking", "exit 1 only for a change that can break a caller"),
            Option("--accept", "accept the present tools and instructions"),
            JSON,
            SESSION,
            TIMEOUT,
        ),
        "It compares the tools and the instructions with those that were last accepted, or the\n"
        "tools with FILE, the output of `mcpd tools NAME --json`. Exit 1 if anything has changed.",
    ),
    "doctor": Command(
        doctor,
        "",
        "find faults in the set-up, and say how to mend them",
        "mcpd doctor",
        (TIMEOUT,),
        "It checks the config, permissions, the service, the hosts and each server, and starts\n"
        "nothing. Exit 1 if there is a fault; a hint is none.",
    ),
}
