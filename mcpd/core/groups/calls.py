"""Lists, and the requests that name a tool, a prompt or a task."""

from mcpd.core.groups import resources
from mcpd.core.groups.lists import names, search
from mcpd.core.groups.lists.directory import PROMPTS, TOOLS
from mcpd.core.groups.lists.names import Route
from mcpd.core.groups.member import Member
from mcpd.core.groups.record import GroupSessionRecord
from mcpd.core.groups.state import GroupState, Steps, renamed
from mcpd.core.router import pin
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.errors import METHOD_NOT_FOUND, own_error
from mcpd.wire.jsonrpc import Json, Members, build, members, string
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTS

MAX_TASKS = 10_000
MISSING_KEY = "mcpd/missing"  # In a list's `_meta`: the members that it lacks, and why.

_NO_COMPLETIONS = b'{"completion":{"values":[]}}'


class Calls:
    def __init__(self, group: GroupState) -> None:
        self._group = group
        self._task_owners: dict[str, set[str]] = {}

    def save(self, record: GroupSessionRecord) -> None:
        record.task_owners = self._task_owners

    def load(self, record: GroupSessionRecord) -> None:
        self._task_owners = record.task_owners

    def list_all(self, call: Call) -> Steps[None]:
        group, method = self._group, call.method
        key = LISTS[method][1]
        if not jsonrpc.is_null(call.fields.get("cursor")):
            group.port.refuse(call, "a group's list has one page, and takes no cursor")
        elif method == TOOLS and group.view.search:
            group.port.succeed(call, build({key: jsonrpc.build_array(search.TOOLS.values())}))
        else:
            missing = yield from self._gather(call, method)
            result: Members = {key: group.directory(method).array}
            if missing:
                result["_meta"] = encode({MISSING_KEY: missing})
            group.port.succeed(call, build(result))

    def _gather(self, call: Call, method: str) -> Steps[dict[str, str]]:
        """Asks every member anew, since not every server announces its changes."""
        group = self._group
        group.fetch([each for each in group.members.values() if each.is_due(method)], method, call)
        yield from group.wait_for(group.members.values(), method)
        return group.leave_out(method)

    def _find(self, call: Call, method: str, name: str) -> Steps[Route | None]:
        """Only a member that may own the name is asked. If it has failed, so has the call."""
        group = self._group
        owners = [member for member in group.members.values() if names.may_own(member.name, name)]

        def is_settled() -> bool:
            # A call waits for its own server as long as it would alone, but not for another.
            if name in group.directory(method).routes:
                return not any(member.is_awaited(method) for member in owners)
            return not any(method in member.slow_at for member in owners)

        if name not in group.directory(method).routes:
            group.fetch(owners, method, call)
            yield is_settled
        route = group.directory(method).routes.get(name)
        errors = [member.errors[method] for member in owners if method in member.errors]
        if not route and errors:
            group.port.answer(call, False, errors[0])
        return route

    def _forward(self, call: Call, route: Route) -> None:
        self._group.forward(call, route.server, renamed(call.fields, "name", route.key))

    # Tools

    def call_tool(self, call: Call) -> Steps[None] | None:
        group = self._group
        name = string(call.tool)
        if name is None:
            group.port.refuse(call, "tools/call needs the name of a tool")
        elif route := group.directory(TOOLS).routes.get(name):
            group.forward(call, route.server, renamed(call.fields, "name", route.key))
        elif group.view.search and name == search.FIND_TOOLS:
            return self._find_tools(call)
        elif group.view.search and name == search.CALL_TOOL:
            return self._call_found_tool(call)
        else:
            return self._call_unlisted_tool(call, name)
        return None

    def _call_unlisted_tool(self, call: Call, name: str) -> Steps[None]:
        route = yield from self._find(call, TOOLS, name)
        if not route and call.is_open:
            route = yield from self._find_for_app(call, name)
        if route:
            self._forward(call, route)
        elif refusal := self._refusal_by_pin(name):
            self._group.port.answer(call, False, encode(own_error("not_accepted", refusal)))
        else:
            self._group.port.refuse(call, f"Unknown tool: {name}")

    def _refusal_by_pin(self, name: str) -> str | None:
        """A tool that the group's own filter hides stays unknown."""
        group = self._group
        withheld = [Route(each, tool) for each in group.members for tool in group.withheld(each)]
        route = names.name_all(withheld, group.members).get(name)
        if route and group.view.tool_filter.shows(name, route):
            return pin.refusal(*route)
        return None

    def _find_for_app(self, call: Call, name: str) -> Steps[Route | None]:
        """An MCP App calls its own server's tools, by the names that they have there."""
        group = self._group
        shown = [member for member in group.members.values() if member.has_shown_a_page]
        unlisted = [member for member in shown if TOOLS not in member.lists]
        group.fetch(unlisted, TOOLS, call)
        yield from group.wait_for(unlisted, TOOLS)
        directory = group.directory(TOOLS)
        apps = {route.server for route in directory.pages} | {member.name for member in shown}
        routes = [Route(app, name) for app in sorted(apps) if Route(app, name) in directory.names]
        # A host shows a page only after a call, so that tells which Apps can be open.
        routes = [each for each in routes if group.members[each.server].has_been_called] or routes
        if len(routes) > 1:
            choices = " or ".join(directory.names[route] for route in routes)
            message = f"several servers with an App have a tool {name}; call {choices}"
            group.port.refuse(call, message)
        return routes[0] if len(routes) == 1 else None

    def _find_tools(self, call: Call) -> Steps[None]:
        group = self._group
        try:
            query, limit = search.read_query(members(call.fields.get("arguments")))
        except ValueError as error:
            group.port.succeed(call, search.error_result(str(error)))
            return
        missing = yield from self._gather(call, TOOLS)
        wanted = search.Search(query, limit, group.directory(TOOLS))
        group.notices.append(wanted)
        yield lambda: wanted.found is not None
        group.port.succeed(call, search.found_result(wanted, missing))

    def _call_found_tool(self, call: Call) -> Steps[None]:
        group = self._group
        try:
            name, call.fields["arguments"] = search.read_call(members(call.fields.get("arguments")))
        except ValueError as error:
            group.port.succeed(call, search.error_result(str(error)))
            return
        route = yield from self._find(call, TOOLS, name)
        if route:
            self._forward(call, route)
        else:
            advice = f"Unknown tool: {name}. Look for one with {search.FIND_TOOLS}."
            group.port.succeed(call, search.error_result(self._refusal_by_pin(name) or advice))

    # Prompts

    def get_prompt(self, call: Call) -> Steps[None]:
        route = yield from self._find_prompt(call, call.fields)
        if route:
            self._forward(call, route)

    def _find_prompt(self, call: Call, holder: Members) -> Steps[Route | None]:
        name = string(holder.get("name")) or ""
        route = yield from self._find(call, PROMPTS, name)
        if not route:
            self._group.port.refuse(call, f"Unknown prompt: {name}")
        return route

    def complete(self, call: Call) -> Steps[None]:
        group = self._group
        reference = members(call.fields.get("ref"))
        if string(reference.get("type")) == "ref/prompt":
            key = "name"
            route = yield from self._find_prompt(call, reference)
        else:
            key = "uri"
            route = yield from resources.find_owner(group, call, string(reference.get(key)))

        def on_reply(ok: bool, body: Json) -> None:
            # The group has declared completions, even if this member has none.
            if not ok and jsonrpc.error_code(body) == METHOD_NOT_FOUND:
                group.port.succeed(call, _NO_COMPLETIONS)
            else:
                group.port.answer(call, ok, body)

        if route:
            params = build(call.fields | {"ref": renamed(reference, key, route.key)})
            group.forward(call, route.server, params, on_reply)

    # Tasks keep their ids, so the group remembers whose each is.

    def note_task(self, member: Member, ok: bool, result: Json) -> None:
        fields = members(result)
        task = string(fields.get("taskId") or members(fields.get("task")).get("taskId"))
        if ok and task:
            self._task_owners.setdefault(task, set()).add(member.name)
            if len(self._task_owners) > MAX_TASKS:
                del self._task_owners[next(iter(self._task_owners))]

    def follow_task(self, call: Call) -> None:
        group = self._group
        task = string(call.fields.get("taskId")) or ""
        owners = sorted(self._task_owners.get(task, set()) & group.members.keys())
        if len(owners) == 1:
            group.forward(call, owners[0], call.params)
        elif owners:
            group.port.refuse(call, f"{' and '.join(owners)} both have a task '{task}'")
        else:
            group.port.refuse(call, f"no task '{task}' was made on this connection")
