"""What a group calls its members' tools and resources."""

import re

from hypothesis import given
from hypothesis import strategies as st

from mcpd.core.groups.lists import names
from mcpd.core.groups.lists.names import Route, ToolFilter

LONG = "list_all_the_open_pull_requests_of_a_repository_and_their_"
SERVERS = st.sampled_from(["a", "a_", "a__b", "a.b", "a_b", "b", "s" * 63, "s" * 64])
TOOLS = st.sampled_from(["b", "_b", ".b", "b__b", "éb", "\ud800b", LONG + "a", LONG + "b"])


def name_all(routes):
    return names.name_all(routes, {route.server for route in routes})


@given(st.lists(st.builds(Route, SERVERS, TOOLS), unique=True, max_size=30))
def test_every_tool_has_a_valid_name_of_its_own_whatever_the_order(routes):
    named = name_all(routes)
    assert list(named.values()) == routes
    assert name_all(routes[::-1]) == named
    for name, route in named.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,53}", name)
        assert names.may_own(route.server, name)


@given(st.lists(st.builds(Route, SERVERS, TOOLS), unique=True, max_size=30), SERVERS)
def test_no_name_changes_while_another_member_lists_nothing(routes, down):
    servers = {route.server for route in routes}
    others = [route for route in routes if route.server != down]
    assert names.name_all(others, servers).items() <= names.name_all(routes, servers).items()


def test_names_stay_as_hosts_have_stored_them():
    routes = [Route("git", "x" * 48), Route("git", LONG + "reviews"), Route("my.db", "a/b")]
    assert list(name_all(routes)) == [
        "git__" + "x" * 48,
        "git__list_all_the_open_pull_requests_of_a_re_2b9ffc1c",
        "my_db__a_b",
    ]


def test_a_name_that_is_already_valid_wins_a_clash():
    named = name_all([Route("s", "a.b"), Route("s", "a_b")])
    assert named["s__a_b"] == Route("s", "a_b")
    (shortened,) = name_all([Route("s", LONG)])
    named = name_all([Route("s", LONG), Route("s", shortened.removeprefix("s__"))])
    assert named[shortened].key != LONG and len(named) == 2


def test_shortening_reveals_no_hidden_tool():
    route = Route("my.db", LONG + "delete")
    (name,) = name_all([route])
    assert ToolFilter(deny=("*_read",)).shows(name, route)
    for pattern in ("*_delete", "my.db__*", "my_db__*", name):
        assert not ToolFilter(deny=(pattern,)).shows(name, route)
        assert ToolFilter(allow=(pattern,)).shows(name, route)


def test_only_uris_that_clash_are_qualified():
    routes = [Route("a", "x://1"), Route("a", "x://2"), Route("b", "x://2")]
    nested = Route("c", "mcpd://a/x://2")
    addressed = names.address_all([*routes, nested])
    assert list(addressed) == [
        "x://1",
        "mcpd://a/x://2",
        "mcpd://b/x://2",
        f"mcpd://c/{nested.key}",
    ]
    assert names.unqualified("mcpd://b/x://2") == Route("b", "x://2")
