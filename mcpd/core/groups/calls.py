"""Lists, and the requests that name a tool, a prompt or a task."""

from mcpd.core.groups import names, search
from mcpd.core.groups.directory import PROMPTS, TOOLS
from mcpd.core.groups.member import Member
from mcpd.core.groups.names import Route
from mcpd.core.groups.state import Hub, Steps
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INVALID_PARAMS, METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTS

MAX_TASKS = 10_000
MISSING_KEY = "mcpd/missing"  # In a list's `_meta`: the members that it lacks, and why.

_NO_COMPLETIONS = b'{"completion":{"values":[]}}'


def renamed(fields: Members, key: str, value: str) -> bytes:
    """The new value comes last, since some servers read keys without regard to their case."""
    fields.pop(key, None)
    fields[key] = encode(value)
    return build(fields)


class Calls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.searches: list[search.Search] = []  # Those that the index has yet to be given.
        self._task_owners: dict[str, set[str]] = {}

    def list_all(self, call: Call) -> Steps[None]:
        hub, method = self._hub, call.method
        key = LISTS[method][1]
        if not jsonrpc.is_null(call.fields.get("cursor")):
            hub.fail(call, INVALID_PARAMS, "a group's list has one page, and takes no cursor")
        elif method == TOOLS and hub.view.search:
            hub.succeed(call, build({key: jsonrpc.build_array(search.TOOLS.values())}))
        else:
            missing = yield from self._gather(call, method)
            result: Members = {key: hub.directory(method).array}
            if missing:
                result["_meta"] = encode({MISSING_KEY: missing})
            hub.succeed(call, build(result))

    def _gather(self, call: Call, method: str) -> Steps[dict[str, str]]:
        """Asks every member anew, since not every server announces its changes."""
        hub = self._hub
        hub.fetch([each for each in hub.members.values() if each.is_due(method)], method, call)
        yield from hub.wait_for(hub.members.values(), method)
        return hub.leave_out(method)

    def _find(self, call: Call, method: str, name: str) -> Steps[Route | None]:
        """Only a member that may own the name is asked. If it has failed, so has the call."""
        hub = self._hub
        owners = [member for member in hub.members.values() if names.may_own(member.name, name)]

        def is_settled() -> bool:
            # A call waits for its own server as long as it would alone, but not for another.
            if name in hub.directory(method).routes:
                return not any(member.is_awaited(method) for member in owners)
            return not any(method in member.slow_at for member in owners)

        if name not in hub.directory(method).routes:
            hub.fetch(owners, method, call)
            yield is_settled
        route = hub.directory(method).routes.get(name)
        errors = [member.errors[method] for member in owners if method in member.errors]
        if not route and errors:
            hub.answer(call, False, errors[0])
        return route

    def _forward(self, call: Call, route: Route) -> None:
        params = renamed(call.fields, "name", route.key)
        self._hub.forward(self._hub.members[route.server], call.id, call.method, params)

    # Tools

    def call_tool(self, call: Call) -> Steps[None]:
        hub = self._hub
        name = string(call.fields.get("name"))
        if name is None:
            hub.fail(call, INVALID_PARAMS, "tools/call needs the name of a tool")
        elif hub.view.search and name == search.FIND_TOOLS:
            yield from self._find_tools(call)
        elif hub.view.search and name == search.CALL_TOOL:
            yield from self._call_found_tool(call)
        elif route := (yield from self._find(call, TOOLS, name)):
            hub.shortcuts.add(name, hub.members[route.server], route.key)
            self._forward(call, route)
        else:
            hub.fail(call, INVALID_PARAMS, f"Unknown tool: {name}")

    def _find_tools(self, call: Call) -> Steps[None]:
        hub = self._hub
        try:
            query, limit = search.read_query(members(call.fields.get("arguments")))
        except ValueError as error:
            hub.succeed(call, search.error_result(str(error)))
            return
        missing = yield from self._gather(call, TOOLS)
        wanted = search.Search(query, limit, hub.directory(TOOLS))
        self.searches.append(wanted)
        yield lambda: wanted.found is not None
        hub.succeed(call, search.found_result(wanted, missing))

    def _call_found_tool(self, call: Call) -> Steps[None]:
        hub = self._hub
        try:
            name, call.fields["arguments"] = search.read_call(members(call.fields.get("arguments")))
        except ValueError as error:
            hub.succeed(call, search.error_result(str(error)))
            return
        route = yield from self._find(call, TOOLS, name)
        if route:
            self._forward(call, route)
        else:
            advice = f"Unknown tool: {name}. Look for one with {search.FIND_TOOLS}."
            hub.succeed(call, search.error_result(advice))

    # Prompts

    def get_prompt(self, call: Call) -> Steps[None]:
        route = yield from self.find_prompt(call, call.fields)
        if route:
            self._forward(call, route)

    def find_prompt(self, call: Call, holder: Members) -> Steps[Route | None]:
        name = string(holder.get("name")) or ""
        route = yield from self._find(call, PROMPTS, name)
        if not route:
            self._hub.fail(call, INVALID_PARAMS, f"Unknown prompt: {name}")
        return route

    def complete(self, call: Call, route: Route, key: str) -> None:
        """`key` is the member of `ref` that names the prompt or the template."""
        hub = self._hub

        def on_reply(ok: bool, body: Json) -> None:
            # The group has declared completions, even if this member has none.
            if not ok and jsonrpc.decode(members(body).get("code")) == METHOD_NOT_FOUND:
                hub.succeed(call, _NO_COMPLETIONS)
            else:
                hub.answer(call, ok, body)

        params = build(call.fields | {"ref": renamed(members(call.fields["ref"]), key, route.key)})
        hub.forward(hub.members[route.server], call.id, call.method, params, on_reply)

    # Tasks keep their ids, so the group remembers whose each is.

    def note_task(self, member: Member, result: Json) -> None:
        fields = members(result)
        task = string(fields.get("taskId") or members(fields.get("task")).get("taskId"))
        if task:
            self._task_owners.setdefault(task, set()).add(member.name)
            if len(self._task_owners) > MAX_TASKS:
                del self._task_owners[next(iter(self._task_owners))]

    def follow_task(self, call: Call) -> None:
        hub = self._hub
        task = string(call.fields.get("taskId")) or ""
        owners = sorted(self._task_owners.get(task, set()) & hub.members.keys())
        if len(owners) == 1:
            hub.forward(hub.members[owners[0]], call.id, call.method, call.params)
        elif owners:
            hub.fail(call, INVALID_PARAMS, f"{' and '.join(owners)} both have a task '{task}'")
        else:
            hub.fail(call, INVALID_PARAMS, f"no task '{task}' was made on this connection")
