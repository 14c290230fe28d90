"""A client's state is written only by its owners, and a call's state only through the table."""

import ast

from support import ROOT

from mcpd.core.state import ClientState

OPEN = "input_closed calls parked lingering by_id questions questions_asked last_asked_at retained"
OWNERS = {
    **dict.fromkeys(ClientState.__struct_fields__, "core/state.py"),
    **dict.fromkeys(OPEN.split(), "core/client_port.py"),
    **dict.fromkeys(["held", "queued"], "core/router/call_table.py"),
    **dict.fromkeys(["uris", "listens", "listens_by_id"], "core/subscriptions.py"),
}
CHANGING = {"add", "append", "clear", "discard", "pop", "popitem", "remove", "setdefault", "update"}


def written(tree):
    """Each attribute that is assigned, or whose container is changed."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in CHANGING:
            node = node.func.value
        elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue
        elif isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node.value), node.attr


def test_only_its_owner_writes_a_field():
    writers = {}
    for folder in ("core", "daemon"):
        for path in (ROOT / "mcpd" / folder).rglob("*.py"):
            if path.name == "client_record.py":
                continue  # That module builds a new client, which has no owners yet.
            for holder, field in written(ast.parse(path.read_text())):
                is_clients = holder.endswith("client") and field in OWNERS
                if is_clients or (holder.endswith("call") and field == "state"):
                    writers.setdefault(field, set()).add(str(path.relative_to(ROOT / "mcpd")))
    assert "calls" in writers
    assert writers == {field: {OWNERS.get(field)} for field in writers}


def test_nothing_writes_the_fields_of_a_port_from_outside():
    for path in (ROOT / "mcpd" / "core").rglob("*.py"):
        for holder, field in written(ast.parse(path.read_text())):
            if holder.endswith(("table", "port")):
                # A capture has a method named `add`, and is written only by that.
                assert field in ("tap", "capture"), f"{path.name} writes {holder}.{field}"
