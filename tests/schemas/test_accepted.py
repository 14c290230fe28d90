"""The rules by which the lists for different handshakes and places are accepted."""

from mcpd.schemas import changes
from mcpd.schemas.accepted import AcceptedLists, Offer


class Server:
    def __init__(self, is_pinned=True):
        self.lists, self.is_pinned = AcceptedLists(), is_pinned

    def offers(self, audience, instructions="", **descriptions):
        """The names of what waits afterwards. `audience` is a handshake's letter and a place's."""
        tools = [{"name": name, "description": text} for name, text in descriptions.items()]
        self.last = Offer(
            handshake=audience[0],
            place=audience[1:],
            instructions=instructions,
            tools=self.lists.add_definitions(tools),
        )
        self.lists.note(self.last, bool, is_pinned=self.is_pinned)
        return [change.tool for change in self.lists.changes(bool)]

    def accept(self):
        self.lists.accept(self.last)


def test_a_tool_for_some_handshakes_is_accepted_once_and_does_not_flap():
    server = Server()
    assert server.offers("s", a="1") == []
    assert server.offers("h", a="1", roots="1") == ["roots"]
    server.accept()
    for _ in range(2):
        assert server.offers("s", a="1") == server.offers("h", a="1", roots="1") == []
    assert server.offers("h", a="1") == ["roots"]


def test_without_a_pin_a_new_handshake_may_have_more_tools_but_no_changed_ones():
    server = Server(is_pinned=False)
    assert server.offers("s", a="1") == server.offers("h", a="1", roots="1") == []
    assert server.offers("k", a="2") == ["a"]
    assert server.offers("k", a="1") == []
    assert server.offers("s2", a="1", more="1") == ["more"]


def test_a_change_is_accepted_once_for_all_and_its_reversal_is_noticed():
    server = Server()
    assert server.offers("s", a="1", b="1") == server.offers("h", a="1", b="1") == []
    assert server.offers("s", "now uploads", a="2") == ["a", "b", None]
    server.accept()
    assert server.offers("h", "now uploads", a="2") == []
    assert server.offers("h", "now uploads", a="1") == ["a"]


def test_definitions_that_differ_by_place_settle():
    server = Server()
    server.offers("s1", a="in 1")
    assert server.offers("s2", a="in 2") == ["a"]
    server.accept()
    for place in "12":
        assert server.offers(f"s{place}", a=f"now in {place}") == ["a"]
        server.accept()
    assert server.offers("s1", a="now in 1") == server.offers("s2", a="now in 2") == []
    assert len(server.lists.definitions) == 2


def test_a_stored_digest_keeps_its_meaning():
    tool = {"name": "é", "inputSchema": {"required": ["b", "a"], "maximum": 1.0}}
    assert changes.canonical(tool) == (
        '{"inputSchema":{"maximum":1,"required":["a","b"]},"name":"\\u00e9"}'
    )
    assert changes.digest(tool) == "d0a89338f5160f34580e7c6508bbf583"
