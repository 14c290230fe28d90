"""`check`, which judges what a server offers, and says what that costs a model."""

from pathlib import Path
from typing import Any

from mcpd.cli import output
from mcpd.cli.calls import lists, requests
from mcpd.cli.options import JSON, SESSION, TIMEOUT, Arguments, Command
from mcpd.cli.ui import tables
from mcpd.client.connection import Connection
from mcpd.wire import jsontext, pager
from mcpd.wire.errors import EXIT_ERROR, METHOD_NOT_FOUND, McpdError
from mcpd.wire.protocol import LEGACY_REVISIONS, LISTS

BYTES_PER_TOKEN = 4  # This estimate is about right for English and JSON, with most models.

Report = dict[str, Any]


def check(arguments: Arguments) -> int:
    name = arguments.words[0]
    reports = [_examine(server, is_member=server != name) for server in lists.servers_of(name)]
    faults = [f"{each['name']}: {fault}" for each in reports for fault in each["faults"]]
    if arguments.has("--json"):
        output.line_if_read(jsontext.dumps({"servers": reports}))
    else:
        for fault in faults:
            tables.print_escaped(f"FAULT  {fault}")
        _print_costs(reports)
        output.note(f"{len(faults) or 'no'} fault{'s' * (len(faults) != 1)} found")
    return EXIT_ERROR if faults else 0


def _examine(name: str, *, is_member: bool) -> Report:
    report: Report = {"name": name, "faults": [], "costs": {}}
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

    params: dict[str, object] = {"protocolVersion": LEGACY_REVISIONS[-1], "capabilities": {}}
    handshake = jsontext.loads(requests.request(connection, "initialize", params))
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
        faults += offer_faults.in_list(method, items)
        report["costs"][key] = _cost([jsontext.dumps(jsontext.loads(item)) for item in items])


def _examine_log(name: str, report: Report) -> None:
    from mcpd.cli.servers import offer_faults
    from mcpd.cli.servers.reports import one_server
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
}
