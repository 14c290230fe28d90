"""What the catalog fetches by itself, and what it fetches for somebody."""

from rig import started
from support import request

from mcpd.core.router.events import ListWanted

METHOD = "resources/list"


def serve_pages(rig, total):
    """Answers for as long as the router asks, and returns how many pages that was."""
    pages = 0
    while rig.sent(METHOD):
        asked = rig.sent(METHOD)[-1]
        rig.to_server.remove(asked)
        number = int(asked.get("params", {}).get("cursor", 0)) + 1
        more = {"nextCursor": str(number)} if number < total else {}
        rig.server_says({"id": asked["id"], "result": {"resources": [{"uri": "a:"}], **more}})
        pages += 1
    return pages


def test_a_list_that_nobody_has_asked_for_is_given_up_and_is_never_served_in_part():
    rig, client = started({"resources": {}}, keep_lists=True)
    catalog = rig.router.catalog
    assert serve_pages(rig, total=3) == 3 and catalog.fresh(METHOD)

    rig.server_says({"method": "notifications/resources/list_changed"})
    rig.wait(1)
    assert serve_pages(rig, total=2000) == 20
    assert METHOD not in catalog.snapshot.lists and METHOD not in catalog.fetching
    rig.wait(30)
    assert not rig.sent(METHOD)
    rig.client_says(client, request(1, METHOD))
    assert serve_pages(rig, total=2000) == 1


def test_a_list_that_somebody_comes_to_want_is_fetched_to_its_end():
    rig, _ = started({"resources": {}}, keep_lists=True)
    rig.feed(ListWanted(METHOD))
    assert serve_pages(rig, total=50) == 50
    assert rig.router.catalog.fresh(METHOD)[1].count(b'"uri"') == 50
